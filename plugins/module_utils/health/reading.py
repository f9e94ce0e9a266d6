"""Take a snapshot with all that the judgement needs besides detection."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from ..gpu_driver.running import fabric_manager_faults
from ..hardware import nvidia_smi
from ..hardware.snapshot import NVIDIA, NVIDIA_PROC, PCI, Snapshot, take_snapshot, tool_environment
from ..hardware.text import hexadecimal
from ..process import run
from . import kernel_log
from .judge import BRIEF_SLOWDOWNS, FABRIC_MANAGER, KERNEL_LOG

# A slowdown counts if it is still there in this many more samples, each after this many seconds.
_RESAMPLES = 2
_PAUSE = 0.5
# The class "other bridge".
_NVSWITCH = 0x0680


def read_node(root: Path, timeout: float, ports: bool) -> Snapshot:
    """Like `take_snapshot`, this changes nothing, and all calls of nvidia-smi together get `timeout` seconds."""
    deadline = time.monotonic() + timeout
    snapshot = take_snapshot(root, timeout, ports)
    more = {BRIEF_SLOWDOWNS: _brief_slowdowns(root, snapshot, deadline)}
    if snapshot.below(f"{NVIDIA_PROC}/gpus") or snapshot.answers:
        more[FABRIC_MANAGER] = "\n".join(fabric_manager_faults(root, _has_switches(snapshot)))
        more[KERNEL_LOG] = kernel_log.read(root) or ""
    return replace(snapshot, files={**snapshot.files, **{name: text for name, text in more.items() if text}})


def _has_switches(snapshot: Snapshot) -> bool:
    """From the B200 on, the switches are off the PCI bus, behind an adapter that manages them."""
    return any(path.endswith("/device/vpd") for path in snapshot.files) or any(
        hexadecimal(files.get("vendor")) == NVIDIA and (hexadecimal(files.get("class")) or 0) >> 8 == _NVSWITCH
        for files in snapshot.below(PCI).values()
    )


def _brief_slowdowns(root: Path, snapshot: Snapshot, deadline: float) -> str:
    reports = nvidia_smi.parse_report(snapshot.printed(nvidia_smi.REPORT))
    first = {(card, why) for card, report in reports.items() for why in report.slowdowns if why != "sw_power_cap"}
    lasting = first
    for _ in range(_RESAMPLES):
        left = deadline - time.monotonic() - _PAUSE
        if not lasting or left <= 0:
            break
        time.sleep(_PAUSE)
        again = nvidia_smi.parse_report(run(["nvidia-smi", "-q", "-x"], left, tool_environment(root)).stdout)
        lasting = {(card, why) for card, why in lasting if card not in again or why in again[card].slowdowns}
    return "".join(f"{card} {why}\n" for card, why in sorted(first - lasting))
