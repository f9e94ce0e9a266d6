"""How wide a card's PCIe link is, and how wide it should be. Pure."""

from __future__ import annotations

from dataclasses import replace

from .cards import Card
from .model import Gpu
from .nvidia_smi import Report
from .snapshot import HYPERVISOR, Snapshot
from .text import hexadecimal, number

_WIDTHS = (1, 2, 4, 8, 12, 16)
# What is asked of a card whose slot is unknown. A T4 in a cloud, for one, has 8 of its 16 lanes.
_LEAST_SLOT = 4
# These have fewer lanes wired than their chips can drive.
_WIRED = {"a2": 8, "a16": 4}
_VGA = 0x0300


def with_widths(gpu: Gpu, card: Card, report: Report | None, snapshot: Snapshot) -> Gpu:
    """Fill in the GPU's widths, from nvidia-smi's `report` or, for an AMD card, from sysfs."""
    if report is None:
        now, most = _width(card, "edge/current_link_width"), _width(card, "edge/max_link_width")
    else:
        now, most = report.link_width, report.max_link_width
    if not now or not most or (report and report.c2c):
        return gpu
    # A virtual machine's bridges are made up, and so are their widths.
    virtual = HYPERVISOR in snapshot.files or (report and report.virtual)
    slot = None if virtual else _width(card, "slot/max_link_width")
    if slot and (hexadecimal(card.attributes.get("class")) or 0) >> 8 == _VGA:
        # Many a desktop card has half of the lanes that it claims.
        most = max(most // 2, 1)
    least = min(most, slot or _LEAST_SLOT, _WIRED.get(gpu.type, most))
    return replace(gpu, pcie_width=now, pcie_expected_width=max(now, least))


def _width(card: Card, name: str) -> int | None:
    width = number(card.attributes.get(name))
    return width if width in _WIDTHS else None
