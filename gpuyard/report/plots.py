"""Where things stand in a plot. The macro `axes` of parts.html.j2 draws its frame."""

import math
from dataclasses import dataclass

from gpuyard.report.pages import round_step

LEFT, RIGHT, TOP, BOTTOM = 64, 730, 14, 270


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    text: str


class Scale:
    """A vertical axis from 0 to a round figure above `highest`, with 0 at the height `bottom`."""

    def __init__(self, highest: float, bottom: int = BOTTOM) -> None:
        self.bottom = bottom
        self._step = round_step(max((highest or 1) / 5, 1e-6))
        self._steps = math.floor((highest or 1) / self._step) + 1

    def point(self, across: float, value: float, text: str = "") -> Point:
        """`across` goes from 0 at the left edge to 1 at the right."""
        y = self.bottom - (self.bottom - TOP) * (value / self._step / self._steps)
        return Point(round(LEFT + (RIGHT - LEFT) * across, 1), round(y, 1), text)

    @property
    def ticks(self) -> list[Point]:
        return [self.point(0, index * self._step, f"{index * self._step:g}") for index in range(self._steps + 1)]
