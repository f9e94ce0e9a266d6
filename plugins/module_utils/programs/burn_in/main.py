"""One node's burn-in. It exits 0 whatever the cards did, and OWN_ERROR if it could not do its own work."""

from __future__ import annotations

import argparse
import os
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

from ...cluster.host.files import NODE_FILE
from ...cluster.node.config import load_config
from ...common.errors import GpuyardError
from ..local_scheduler.gpus import ROOT_VARIABLE, claim_all
from .events import AFTER, DURING, OWN_ERROR, Journal, Progress
from .loading import Load, Program, copy_between
from .watching import Watch

# A short load is cut into this many intervals, and a long one into intervals of _LONGEST_INTERVAL_S.
_INTERVALS = 20
_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.5, 30


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="burn-in", description=__doc__)
    parser.add_argument("--load", required=True, help="the load test's zipapp")
    parser.add_argument("--node", required=True, help="the scheduler's name for this machine")
    parser.add_argument("--seconds", type=int, required=True)
    parser.add_argument("--image", default="", help="for AMD cards: an image with PyTorch")
    parser.add_argument("--lock", action="store_true", help="keep gpuyard's other local jobs off the GPUs")
    try:
        _burn_in(parser.parse_args(argv))
    except GpuyardError as error:
        print(f"gpuyard: {error}", file=sys.stderr)
        return OWN_ERROR
    except Exception:
        traceback.print_exc()
        return OWN_ERROR
    return 0


def _burn_in(asked: argparse.Namespace) -> None:
    root, journal = _hardware_root(), Journal()
    # The local backend's code, which names GPUs for us, reads it from there.
    os.environ[ROOT_VARIABLE] = str(root)
    watch, program = Watch(root, journal), Program(asked.load, root, asked.image)
    hardware = watch.begin(asked.node)
    if asked.lock:
        claim_all(hardware.gpus)
    interval = min(max(asked.seconds / _INTERVALS, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S)
    loads = [Load(program, gpu, asked.seconds, interval, journal) for gpu in hardware.gpus]
    began = time.monotonic()
    read: set[str] = set()
    for load in loads:
        load.start()
    while running := [load for load in loads if load.is_alive()]:
        # An idle card's clock says nothing, so a card is read only from its first result to its last.
        loaded = {load.gpu.pci_address for load in running if load.latest}
        due = time.monotonic() + (interval if loaded else 0.1)
        if loaded:
            at = round(time.monotonic() - began, 1)
            readings = watch.look(DURING, at)
            loaded -= read - {load.gpu.pci_address for load in loads if load.is_alive()}
            readings = [reading for reading in readings if reading.card in loaded]
            read |= loaded
            for reading in readings:
                journal.add(reading)
            hottest = max((each.temperature_c for each in readings if each.temperature_c), default=None)
            journal.add(Progress(asked.node, at, hottest, journal.faulty, hardware.simulated))
        for load in running:
            load.join(max(due - time.monotonic(), 0))
    copy_between(program, hardware.gpus, journal)
    watch.look(AFTER)
    journal.close()


def _hardware_root() -> Path:
    """It is "/" everywhere but on a simulated machine."""
    try:
        return Path(os.environ.get(ROOT_VARIABLE) or load_config(NODE_FILE).root)
    except GpuyardError:
        return Path("/")
