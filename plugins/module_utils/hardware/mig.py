"""Turn a card in MIG mode into its slices."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from .cards import Findings
from .model import Gpu
from .names import slice_type
from .nvidia_smi import MigDevice
from .snapshot import MIG_MINORS, NVIDIA_PROC, Snapshot
from .text import number, pairs

# The "3" of 3g.40gb, by the number of multiprocessors.
_COMPUTE_SLICES = {
    "a100": {14: 1, 28: 2, 42: 3, 56: 4, 98: 7},
    "h100": {14: 1, 16: 1, 26: 1, 30: 2, 32: 2, 46: 3, 60: 3, 62: 4, 64: 4, 114: 7, 132: 7},
}


def capabilities(snapshot: Snapshot, minor: int) -> tuple[dict[str, str], list[str]]:
    """Return the device file of each possible "gi1" and "gi1/ci0" of a card, and those that procfs shows to exist."""
    listed = re.findall(rf"(?m)^gpu{minor}/(\S+)/access +([0-9]+)", snapshot.files.get(MIG_MINORS, ""))
    numbers: dict[str, object] = dict(listed)
    existing = []
    for path, text in snapshot.below(f"{NVIDIA_PROC}/capabilities").get(f"gpu{minor}", {}).items():
        match = re.fullmatch(r"mig/(gi[0-9]{1,4}(?:/ci[0-9]{1,4})?)/access", path)
        if match:
            existing.append(match[1])
            numbers.setdefault(match[1], number(pairs(text, ":").get("DeviceFileMinor")))
    return {name: f"/dev/nvidia-caps/nvidia-cap{value}" for name, value in numbers.items() if value}, existing


def shows_instances(snapshot: Snapshot, minor: int) -> bool:
    """Tell, without nvidia-smi, whether a card is divided."""
    files, existing = capabilities(snapshot, minor)
    if snapshot.below(f"{NVIDIA_PROC}/capabilities"):
        return bool(existing)
    # Device files outlive their instances, so they count only where procfs is silent.
    return not set(files.values()).isdisjoint(snapshot.devices or ())


def add_slices(
    snapshot: Snapshot,
    card: Gpu,
    minor: int,
    reported: list[MigDevice],
    listed: list[MigDevice],
    placements: dict[int, str],
    findings: Findings,
) -> None:
    """Add all of a card's slices, or a problem and none. `reported` comes from `-q -x`, and `listed` from `-L`."""
    files, existing = capabilities(snapshot, minor)
    names = {device.index: device for device in listed}
    devices = reported or _with_ids(listed, existing, card, findings)
    if not devices:
        findings.problem(
            card.pci_address,
            "is in MIG mode and shows no instances. Create some with `nvidia-smi mig -cgi PROFILE -C`, "
            f"or leave the mode with `nvidia-smi -i {card.pci_address} -mig 0`.",
        )
        return
    slices = []
    for device in sorted(devices, key=lambda device: (device.instance or 0, device.compute or 0)):
        named = names.get(device.index, device)
        placement = None if device.instance is None else placements.get(device.instance)
        alone = sum(other.instance == device.instance for other in devices) == 1
        profile = named.profile or (_guess_profile(card, device, placement) if alone else None)
        parts = [f"gi{device.instance}", f"gi{device.instance}/ci{device.compute}"]
        if not profile or not all(part in files for part in parts):
            findings.problem(
                card.pci_address,
                f"has MIG instances that cannot be identified. Check `nvidia-smi -L`, `-q -x` and /{MIG_MINORS}.",
            )
            return
        slices.append(
            replace(
                card,
                id=f"{card.id}/{parts[1]}",
                type=slice_type(card.type, profile),
                devices=card.devices + [files[part] for part in parts],
                memory_mib=device.memory_mib,
                uuid=named.uuid,
                profile=profile,
                placement=placement,
            )
        )
    findings.gpus += slices


def _with_ids(listed: list[MigDevice], existing: list[str], card: Gpu, findings: Findings) -> list[MigDevice]:
    ids = sorted(tuple(map(int, re.findall(r"[0-9]+", name))) for name in existing if "/" in name)
    if len(ids) != len(listed) or all(device.instance is not None for device in listed):
        return listed
    findings.warnings.append(f"GPU {card.pci_address}: MIG profiles were matched to instance ids by their order.")
    return [replace(device, instance=ids[index][0], compute=ids[index][1]) for index, device in enumerate(listed)]


def _guess_profile(card: Gpu, device: MigDevice, placement: str | None) -> str | None:
    """Name a slice where `nvidia-smi -L` did not."""
    if placement:
        return placement.partition(":")[0]
    compute = _COMPUTE_SLICES.get(card.type, {}).get(device.multiprocessors or 0)
    if not (compute and device.memory_mib and card.memory_mib):
        return None
    eighths = math.ceil(8 * device.memory_mib / card.memory_mib)
    return f"{compute}g.{round(eighths * math.ceil(card.memory_mib / 1024) / 8)}gb"
