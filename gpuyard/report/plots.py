"""The axes of the reports' plots. The macro `axes` of parts.html.j2 draws them. Pure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

LEFT, RIGHT, TOP, BOTTOM = 64, 730, 14, 270
_MOST_LABELS = 6


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    text: str


@dataclass(frozen=True)
class Axis:
    title: str
    # Turns a value into its coordinate.
    place: Callable[[Any], float]
    ticks: list[tuple[float, str]]


class Scale:
    """A plot of full width, whose vertical axis goes from 0 at the height `bottom` to a little above `highest`."""

    def __init__(self, highest: float, bottom: int = BOTTOM) -> None:
        self._y = numbers("", [0.0, max(highest or 1, 1e-5) * 1.02], bottom, TOP)
        self.ticks = [Point(LEFT, at, text) for at, text in self._y.ticks]

    def point(self, across: float, value: float, text: str = "") -> Point:
        """`across` goes from 0 at the left edge to 1 at the right."""
        return Point(round(LEFT + (RIGHT - LEFT) * across, 1), self._y.place(value), text)


def round_step(least: float) -> float:
    """Return the smallest round distance between ticks that is not below `least`."""
    unit = 10.0 ** math.floor(math.log10(least))
    return next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= least)


def categories(title: str, values: Sequence[object], start: float, end: float) -> Axis:
    names = sorted(set(map(str, values)))
    places = {name: round(start + (end - start) * (at + 0.5) / len(names), 1) for at, name in enumerate(names)}
    labelled = names[:: math.ceil(len(names) / _MOST_LABELS)]
    room = 60 // len(labelled)
    ticks = [(places[name], name if len(name) <= room else name[: room - 1] + "…") for name in labelled]
    return Axis(title, lambda value: places[str(value)], ticks)


def numbers(title: str, values: Sequence[float], start: float, end: float, may_be_log: bool = True) -> Axis:
    """The axis is logarithmic where the values span two powers of ten, and most would crowd at the low end."""
    least, most = min(values), max(values)
    is_log = may_be_log and least > 0 and most / 100 >= least and sorted(values)[(len(values) - 1) // 2] < most / 4

    def linear(value: float) -> float:
        return math.log10(value) if is_log else min(max(value, -1e300), 1e300)

    low, high = linear(least), linear(most)
    if high - low <= max(abs(high) * 1e-9, 1e-300):
        low, high = low - max(abs(low) / 10, 1), high + max(abs(high) / 10, 1)
    whole = is_log or all(isinstance(value, int) for value in values)
    step = round_step(max((high - low) / 6, 1 if whole else 0))
    first, last = math.floor(low / step), math.ceil(high / step)

    def at(steps: float) -> float:
        return round(start + (end - start) * (steps - first) / (last - first), 1)

    ticks = [(at(n), f"1e{n * step:g}" if is_log else f"{n * step:g}") for n in range(first, last + 1)]
    return Axis(f"{title} (log scale)" if is_log else title, lambda value: at(linear(value) / step), ticks)
