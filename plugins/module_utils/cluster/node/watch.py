"""Drain the node as a fatal Xid is logged, instead of at the next health check."""

from __future__ import annotations

import time
from pathlib import Path

from ...common.errors import GpuyardError
from ..health.check import fatal_findings
from ..health.kernel_log import follow
from .config import load_config
from .controller import Controller, ControllerAway
from .health import CONTROLLER_TIMEOUT, act, check
from .log import log

_PAUSE = 2
_TRIES = 150


def watch(node_file: Path) -> None:
    # site.yml writes the file after it has started this service.
    while not node_file.exists():
        time.sleep(_PAUSE)
    for _ in follow(load_config(node_file).root):
        for _ in range(_TRIES):
            try:
                _react(node_file)
            except ControllerAway as error:
                log(f"{error}; trying again")
                time.sleep(_PAUSE)
                continue
            except GpuyardError as error:
                log(str(error))
            break


def _react(node_file: Path) -> None:
    config = load_config(node_file)
    if not config.is_checked:
        return
    cards = {gpu.pci_address for gpu in config.hardware.gpus}
    # First without nvidia-smi, which often hangs after such a fault.
    if findings := fatal_findings(config.root, config.hardware, cards, timeout=0):
        act(config, Controller(config, CONTROLLER_TIMEOUT), findings)
    check(config)
