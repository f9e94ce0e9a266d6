"""Take a snapshot with all that the judgement needs besides detection."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ...common.process import run
from ...hardware import nvidia_smi
from ...hardware.nvidia_smi import Report
from ...hardware.snapshot import HYPERVISOR, NVIDIA, NVIDIA_PROC, PCI, Snapshot, take_snapshot, tool_environment
from ...hardware.text import hexadecimal
from ..gpu_driver.running import fabric_manager_faults
from . import kernel_log
from .judge import BRIEF_SLOWDOWNS, FABRIC_MANAGER, KERNEL_LOG, KERNEL_LOG_UNREADABLE

# A slowdown counts if it is still there in this many more samples, each after this many seconds.
_RESAMPLES = 2
_PAUSE = 0.5
# The class "other bridge".
_NVSWITCH = 0x0680


def read_node(root: Path, timeout: float, ports: bool) -> Snapshot:
    """Like `take_snapshot`, this changes nothing, and all calls of nvidia-smi together get `timeout` seconds."""
    deadline = time.monotonic() + timeout
    snapshot = take_snapshot(root, timeout, ports)
    reports = nvidia_smi.parse_report(snapshot.printed(nvidia_smi.REPORT))
    more = {}
    if brief := _brief_slowdowns(root, reports, deadline):
        more[BRIEF_SLOWDOWNS] = brief
    if snapshot.below(f"{NVIDIA_PROC}/gpus") or snapshot.answers:
        # A container sees the switches, but not the Fabric Manager that its host runs.
        is_ours = _has_switches(snapshot, reports) and not os.path.exists(root / "run/systemd/container")
        more[FABRIC_MANAGER] = "\n".join(fabric_manager_faults(root, is_ours))
        log = kernel_log.read(root)
        more[KERNEL_LOG_UNREADABLE if log is None else KERNEL_LOG] = log or ""
    return replace(snapshot, files={**snapshot.files, **more})


def _has_switches(snapshot: Snapshot, reports: Mapping[str, Report]) -> bool:
    on_bus = any(
        hexadecimal(files.get("vendor")) == NVIDIA and (hexadecimal(files.get("class")) or 0) >> 8 == _NVSWITCH
        for files in snapshot.below(PCI).values()
    )
    # From the B200 on they are off the bus, behind an adapter whose VPD is in a snapshot only if it says so.
    behind_adapter = any(path.endswith("/device/vpd") for path in snapshot.files)
    # The switches of a GB200 are in the rack, and those of a virtual machine may be its host's.
    in_fabric = HYPERVISOR not in snapshot.files and any(
        report.fabric_state == "Completed" and not (report.c2c or report.virtual) for report in reports.values()
    )
    return on_bus or behind_adapter or in_fabric


def _brief_slowdowns(root: Path, reports: Mapping[str, Report], deadline: float) -> str:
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
