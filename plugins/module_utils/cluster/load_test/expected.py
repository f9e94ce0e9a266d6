"""What a sound card of a known model measures. A card fails by these figures only below half of them."""

from __future__ import annotations

import re
from typing import NamedTuple

from .result import Measured


class Figures(NamedTuple):
    memory_gbps: float | None = None
    tensor_tflops: float | None = None
    pcie_gbps: float | None = None


# By words of the model's name: the default power limit in watts, and the figures. Only the H100's were measured with
# this test. The others are the makers' and others' published figures, rounded down.
# docs/admin/load-tests.md lists them.
_MODELS = {
    "H100 80GB HBM3": (700, Figures(3100, 640, 48)),
    "H200": (700, Figures(3100, 640, 48)),
    "B200": (1000, Figures(5800, None, 48)),
    "A100-SXM4-80GB": (400, Figures(1560, 270, 23)),
    "A100-SXM4-40GB": (400, Figures(1200, 270, 23)),
    "L40S": (350, Figures(640, None, 23)),
    "RTX 4090": (450, Figures(750, None, 23)),
    "Tesla T4": (70, Figures(220, None, 11)),
    "MI300X": (750, Figures(3500, 500, 48)),
    "MI210": (300, Figures(1100, None, 23)),
}
_PARTITIONS = {"spx": 1, "dpx": 1 / 2, "tpx": 1 / 3, "qpx": 1 / 4, "cpx": 1 / 8}


def figures(card: Measured) -> Figures:
    # The name must end there: an "H200 NVL" or an "RTX 4090 Laptop GPU" is another product.
    known = next((entry for name, entry in _MODELS.items() if f" {card.model}".endswith(f" {name}")), None)
    if known is None:
        return Figures()
    watts, whole = known
    # A low power limit is the admin's choice, and no fault.
    share = _share(card.profile) * min(1, (card.power_limit or watts) / watts)
    memory, tensor = ((figure or 0) * share or None for figure in whole[:2])
    return Figures(memory, tensor, whole.pcie_gbps)


def _share(profile: str | None) -> float:
    """Return the least part of a card that a slice has, or 0 if that is unknown."""
    if not profile:
        return 1
    if mig := re.match(r"([1-7])[cg]\.", profile):
        return int(mig[1]) / 8
    return _PARTITIONS.get(profile, 0)
