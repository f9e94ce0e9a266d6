"""The use, memory and power of each card. What was not measured is None, never 0."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..hardware.model import Gpu
from ..hardware.text import number, pci_address
from ..health.stuck import tool_is_stuck
from ..host.files import read_text
from ..process import run

TOOL_TIMEOUT = 10
# In percent. A card that only waits reads 1 now and then.
_IDLE_AT_MOST = 1
_FIELDS = "pci.bus_id,utilization.gpu,memory.used,memory.total,power.draw"


@dataclass(frozen=True)
class Sample:
    percent: float | None = None
    used_mib: float | None = None
    total_mib: float | None = None
    watts: float | None = None


def sample(gpus: Sequence[Gpu], root: Path, timeout: float = TOOL_TIMEOUT) -> dict[str, Sample]:
    """By PCI address, which unlike an index stays the same when another card is lost."""
    found = {address: _amd(root, address) for address in {gpu.pci_address for gpu in gpus if gpu.vendor == "amd"}}
    if any(gpu.vendor == "nvidia" for gpu in gpus) and not tool_is_stuck():
        # With one card lost, it fails but still prints the others.
        answer = run(["nvidia-smi", f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits"], timeout)
        found.update(parse_nvidia(answer.stdout))
    return {address: each for address, each in found.items() if each != Sample()}


def parse_nvidia(text: str) -> dict[str, Sample]:
    rows = ([cell.strip() for cell in line.split(",")] for line in text.splitlines())
    return {
        address: Sample(*(float(cell) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", cell) else None for cell in cells))
        for first, *cells in rows
        if len(cells) == 4 and (address := pci_address(first))
    }


def idle_since(
    before: Mapping[str, float], samples: Mapping[str, Sample], now: float, gpus: Iterable[Gpu]
) -> dict[str, float]:
    """Since when every sample of a card has shown it idle. One that is missing starts the count again."""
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
    sensors = [*card.glob("hwmon/hwmon*/power1_average"), *card.glob("hwmon/hwmon*/power1_input")]
    # A die without a sensor of its own reads 0.
    microwatts = next(filter(None, (number(read_text(sensor)) for sensor in sensors)), None)
    return Sample(
        number(read_text(card / "gpu_busy_percent")),
        None if used is None else used / 2**20,
        None if total is None else total / 2**20,
        microwatts and microwatts / 1e6,
    )
