"""Notice that a node's cards or their driver have changed, so that it is tested before users get it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable

from ...hardware.model import Gpu
from ..health.report import Report
from ..host import files
from .config import NodeConfig
from .controller import Controller
from .log import log


def cards_digest(report: Report, gpus: Iterable[Gpu]) -> str:
    return files.digest(json.dumps([report.driver, sorted((gpu.id, report.uuids.get(gpu.id) or "") for gpu in gpus)]))


def note_fatal_fault() -> None:
    """Have the node held once it looks sound again, should a reboot hide the fault from the controller."""
    with contextlib.suppress(OSError):
        files.write(files.STATE_DIR / "cards", "fatal fault")


def hold_if_changed(config: NodeConfig, report: Report, controller: Controller) -> None:
    """A node that has no earlier digest serves already, or is held by the controller as new."""
    if any(each.drains for each in report.findings):
        # A tool that fails hides the very things that are compared.
        return
    path, now = files.STATE_DIR / "cards", cards_digest(report, config.hardware.gpus)
    before = files.read_text(path)
    if before == now:
        return
    if before:
        controller.hold()
        log(f"the GPUs or their driver have changed or had a fault, so {config.name} owes a proof")
    files.write(path, now)
