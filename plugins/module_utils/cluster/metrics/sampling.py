"""The use, memory, power, heat, clocks and errors of each card. What was not measured is None, never 0."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...hardware.model import Gpu
from ...hardware.nvidia_query import query
from ...hardware.nvidia_smi import SLOWDOWNS
from ...hardware.text import decimal, number, pairs
from ..health.background import tool_is_stuck
from ..host.files import read_text

TOOL_TIMEOUT = 10
# In percent. A card that only waits reads 1 now and then.
_IDLE_AT_MOST = 1
# What to ask nvidia-smi for each of Sample's fields.
_FIGURES = {
    "percent": "utilization.gpu",
    "used_mib": "memory.used",
    "total_mib": "memory.total",
    "watts": "power.draw",
    "limit_watts": "enforced.power.limit",
    "celsius": "temperature.gpu",
    "memory_celsius": "temperature.memory",
    "clock_mhz": "clocks.sm",
    "memory_clock_mhz": "clocks.mem",
    "correctable_errors": "ecc.errors.corrected.volatile.total",
    "uncorrectable_errors": "ecc.errors.uncorrected.volatile.total",
}
# Drivers from 535 on call these clocks_event_reasons, and take either name.
_REASONS = {reason: f"clocks_throttle_reasons.{reason}" for reason in SLOWDOWNS}


@dataclass(frozen=True)
class Sample:
    percent: float | None = None
    used_mib: float | None = None
    total_mib: float | None = None
    watts: float | None = None
    limit_watts: float | None = None
    celsius: float | None = None
    memory_celsius: float | None = None
    clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    correctable_errors: float | None = None
    uncorrectable_errors: float | None = None
    # Whether each reason for a slowdown is active.
    slowdowns: dict[str, bool] = field(default_factory=dict)


def sample(gpus: Sequence[Gpu], root: Path, timeout: float = TOOL_TIMEOUT) -> dict[str, Sample]:
    """Sample each card, by PCI address, which unlike an index stays the same when another card is lost."""
    found = {address: _amd(root, address) for address in {gpu.pci_address for gpu in gpus if gpu.vendor == "amd"}}
    if any(gpu.vendor == "nvidia" for gpu in gpus) and not tool_is_stuck():
        rows, _ = query([*_FIGURES.values(), *_REASONS.values()], timeout)
        found.update({address: nvidia_sample(row) for address, row in rows.items()})
    return {address: each for address, each in found.items() if each != Sample()}


def nvidia_sample(row: Mapping[str, str]) -> Sample:
    flags = {reason: row.get(name) for reason, name in _REASONS.items()}
    slowdowns = {reason: flag == "Active" for reason, flag in flags.items() if flag in ("Active", "Not Active")}
    return Sample(**{name: decimal(row.get(asked)) for name, asked in _FIGURES.items()}, slowdowns=slowdowns)


def idle_since(
    before: Mapping[str, float], samples: Mapping[str, Sample], now: float, gpus: Iterable[Gpu]
) -> dict[str, float]:
    """Return since when each card has been idle. A missing sample starts the count again."""
    # A divided card's figure says nothing of any one slice.
    divided = {gpu.pci_address for gpu in gpus if gpu.profile}
    return {
        address: before.get(address, now)
        for address, each in samples.items()
        if each.percent is not None and each.percent <= _IDLE_AT_MOST and address not in divided
    }


def _amd(root: Path, address: str) -> Sample:
    card = root / "sys/bus/pci/devices" / address
    used, total = (number(read_text(card / f"mem_info_vram_{which}")) for which in ("used", "total"))
    counts = [pairs(read_text(path) or "", ":") for path in card.glob("ras/*_err_count")]

    def sensor(unit: float, *names: str) -> float | None:
        paths = (path for name in names for path in card.glob(f"hwmon/hwmon*/{name}"))
        # A die without a sensor of its own reads 0.
        value = next(filter(None, (number(read_text(path)) for path in paths)), None)
        return value and value / unit

    def errors(kind: str) -> int | None:
        return sum(number(each.get(kind)) or 0 for each in counts) if counts else None

    return Sample(
        percent=number(read_text(card / "gpu_busy_percent")),
        used_mib=None if used is None else used / 2**20,
        total_mib=None if total is None else total / 2**20,
        watts=sensor(1e6, "power1_average", "power1_input"),
        limit_watts=sensor(1e6, "power1_cap"),
        # The hottest spot, or on an older card its edge.
        celsius=sensor(1e3, "temp2_input", "temp1_input"),
        memory_celsius=sensor(1e3, "temp3_input"),
        clock_mhz=sensor(1e6, "freq1_input"),
        memory_clock_mhz=sensor(1e6, "freq2_input"),
        correctable_errors=errors("ce"),
        uncorrectable_errors=errors("ue"),
    )
