"""Signs that a GPU is unwell although it is there."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from pathlib import Path

from ..hardware import nvidia_smi
from ..hardware.model import Hardware
from ..hardware.nvidia import tool_trouble
from ..hardware.snapshot import PCI, Snapshot
from ..hardware.text import hexadecimal, number, pairs, pci_address
from .log import log

# The codes after which a card needs a reset. Others, such as 13, 31 and 43, are a job's own faults.
FATAL_XIDS = {
    48: "double-bit ECC error",
    62: "microcontroller halt",
    64: "memory remapping failed",
    74: "NVLink error",
    79: "fell off the bus",
    95: "uncontained ECC error",
    119: "GSP timeout",
    120: "GSP error",
    140: "unrecovered ECC error",
    143: "initialisation error",
}
_XID = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})[^)\n]*\): ([0-9]{1,4}),")
_SEEN_XIDS = "run/gpuyard/xids"


def faults(recorded: Hardware, found: Hardware, snapshot: Snapshot, kernel_log: str) -> list[str]:
    """Return a short phrase for each fault of a recorded card. Pure."""
    cards = {gpu.pci_address for gpu in recorded.gpus}
    tool = _tool_faults(recorded, snapshot)
    phrases = tool + _memory_faults(cards, snapshot) + _link_faults(recorded, found, explained=bool(tool))
    for device, code in _XID.findall(kernel_log):
        address = pci_address(f"{device}.0")
        if address in cards and int(code) in FATAL_XIDS:
            phrases.append(f"GPU {address} had Xid {code} ({FATAL_XIDS[int(code)]})")
    return list(dict.fromkeys(phrases))


def read_xids(root: Path, simulated: bool) -> str:
    """Return the fatal Xid lines of this boot."""
    if simulated:
        return _text(root / "kernel.log")
    # The kernel's buffer forgets old lines, and that must not pass for a cure. /run is emptied by a reboot.
    seen = _text(root / _SEEN_XIDS)
    matches = _XID.finditer(seen + _kernel_buffer(root / "dev/kmsg"))
    lines = "".join(dict.fromkeys(match[0] + "\n" for match in matches if int(match[2]) in FATAL_XIDS))
    if lines != seen:
        try:
            (root / _SEEN_XIDS).parent.mkdir(parents=True, exist_ok=True)
            (root / _SEEN_XIDS).write_text(lines, encoding="utf-8")
        except OSError as error:
            log(f"cannot write {root / _SEEN_XIDS}: {error.strerror}")
    return lines


def tool_is_stuck(proc: Path = Path("/proc")) -> bool:
    """Return whether an nvidia-smi that was killed is still inside the driver. Another would only join it."""
    for path in proc.glob("[0-9]*"):
        if _text(path / "comm") == "nvidia-smi\n":
            status = pairs(_text(path / "status"), ":")
            pending = (hexadecimal(status.get("ShdPnd")) or 0) | (hexadecimal(status.get("SigPnd")) or 0)
            if pending >> (signal.SIGKILL - 1) & 1 and not status.get("State", "").startswith(("Z", "X")):
                return True
    return False


def _tool_faults(recorded: Hardware, snapshot: Snapshot) -> list[str]:
    trouble = tool_trouble(snapshot)
    cards = [gpu for gpu in recorded.gpus if gpu.vendor == "nvidia"]
    hung = any(answer.code is None for answer in snapshot.answers.values())
    # Only nvidia-smi knows the memory size. A node that was accepted without the tool is not blamed for lacking it.
    worked = any(gpu.memory_mib for gpu in cards)
    return [trouble] if trouble and cards and (hung or worked) else []


def _memory_faults(cards: set[str], snapshot: Snapshot) -> list[str]:
    phrases = []
    reports = nvidia_smi.parse_report(snapshot.printed(nvidia_smi.REPORT))
    bus = snapshot.below(PCI)
    for address in sorted(cards):
        report = reports.get(address, nvidia_smi.Report())
        if report.uncorrectable_errors:
            phrases.append(f"GPU {address} has uncorrectable ECC errors ({report.uncorrectable_errors})")
        if report.remapping_failed:
            phrases.append(f"GPU {address} could not remap failed memory")
        for path, text in bus.get(address, {}).items():
            block = re.fullmatch(r"ras/(\w+)_err_count", path)
            count = number(pairs(text, ":").get("ue"))
            if block and count:
                phrases.append(f"GPU {address} has uncorrectable errors in {block[1]} ({count})")
    return phrases


def _link_faults(recorded: Hardware, found: Hardware, explained: bool) -> list[str]:
    before, now = _links(recorded), _links(found)
    present = {gpu.id for gpu in found.gpus}
    short: dict[str, int] = {}
    for gpu in (gpu for gpu in recorded.gpus if gpu.id in present):
        # Links to a GPU that is gone are that GPU's loss.
        expected = {peer: count for peer, count in before.get(gpu.id, {}).items() if peer in present}
        if expected and gpu.id not in now:
            return [] if explained else ["the links between GPUs cannot be counted"]
        lost = sum(now[gpu.id].get(peer, 0) < count for peer, count in expected.items())
        if lost:
            kind = "NVLink" if gpu.vendor == "nvidia" else "XGMI"
            short[f"GPU {gpu.pci_address} has {kind} down to {lost} of {len(expected)} peers"] = lost
    # The card at fault lacks links to the most peers, and a reason has room for only a few phrases.
    return sorted(short, key=lambda phrase: -short[phrase])


def _links(hardware: Hardware) -> dict[str, dict[str, int]]:
    return {
        gpu.id: {peer.id: count for peer, count in zip(hardware.gpus, gpu.links) if count > 0}
        for gpu in hardware.gpus
        if gpu.links is not None
    }


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _kernel_buffer(path: Path) -> str:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        log(f"Xids are not checked: cannot read {path}: {error.strerror}")
        return ""
    records = []
    try:
        # Start after the last `dmesg --clear`, which is how an admin says that a card was reset.
        with contextlib.suppress(OSError):
            os.lseek(descriptor, 0, os.SEEK_DATA)
        while True:
            try:
                record = os.read(descriptor, 8192)
            except BrokenPipeError:  # The kernel overwrote the next record. Reading goes on at the oldest.
                continue
            except OSError:
                break
            if not record:
                break
            records.append(record)
    finally:
        os.close(descriptor)
    return b"".join(records).decode("utf-8", "replace")
