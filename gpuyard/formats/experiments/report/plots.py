"""Where everything stands in the report's plots. The page's template draws them. Pure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments.ranking import (
    OK,
    Evaluation,
    Ranking,
    shown,
)

from gpuyard.report.pages import round_step

LEFT, RIGHT, TOP, BOTTOM = 70, 470, 12, 240
# How many evaluations have their curves drawn, and how many of those in a colour of their own.
MOST_CURVES, COLOURS = 20, 5
_MOST_SEEDS, _MOST_DOTS, _MOST_LABELS = 5, 2000, 6


@dataclass(frozen=True)
class Axis:
    title: str
    place: Callable[[Any], float]
    ticks: list[tuple[float, str]]


@dataclass(frozen=True)
class Mark:
    """A dot, or a line of several points."""

    style: str
    text: str
    points: list[tuple[float, float]]


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis
    marks: list[Mark]


def curves(ranking: Ranking) -> list[Plot]:
    plots = []
    leading = [each for each in ranking.evaluations if each.good][:MOST_CURVES]
    for metric in ranking.metrics:
        lines = [
            (f"c{place}" if place < COLOURS else "rest", f"{each.name}, seed {seed.seed}", seed.curves[metric])
            for place, each in enumerate(leading)
            for seed in each.good[:_MOST_SEEDS]
            if metric in seed.curves
        ]
        if any(len(points) > 1 for *_, points in lines):
            xs, ys = zip(*(point for *_, points in lines for point in points), strict=True)
            x, y = _scale("point", xs, LEFT, RIGHT, may_be_log=False), _scale(metric, ys, BOTTOM, TOP)
            marks = [Mark(style, text, [(x.place(a), y.place(b)) for a, b in line]) for style, text, line in lines]
            plots.append(Plot(x, y, marks[::-1]))
    return plots


def against_parameters(ranking: Ranking) -> list[Plot]:
    """One plot for each parameter that varies. What has no rank is a mark on the axis."""
    if not ranking.best:
        return []
    metric, plots = ranking.rules.metrics[0], []
    drawn = ranking.evaluations[:: math.ceil(len(ranking.evaluations) / _MOST_DOTS)]
    y = _scale(metric, [each.scores[metric] for each in drawn if each.rank], BOTTOM - 14, TOP)
    for name in dict.fromkeys(name for each in drawn for name in each.parameters):
        having = [each for each in drawn if name in each.parameters]
        values: list[Any] = [each.parameters[name] for each in having]
        if len(set(map(repr, values))) < 2:
            continue
        numeric = all(type(value) in (int, float) and abs(value) < 1e300 for value in values)
        x = _scale(name, values, LEFT + 8, RIGHT) if numeric else _categories(name, values)
        marks = [_dot(each, metric, x.place(value), y) for each, value in zip(having, values, strict=True)]
        plots.append(Plot(x, y, marks[::-1]))
    return plots


def _dot(each: Evaluation, metric: str, x: float, y: Axis) -> Mark:
    if not each.rank:
        return Mark("bad", f"{each.name}: {each.note}", [(x, BOTTOM)])
    style = "partial" if each.state != OK else "best" if each.rank == 1 else "dot"
    return Mark(style, f"{each.name}: {shown(each.scores[metric])}", [(x, y.place(each.scores[metric]))])


def _categories(title: str, values: Sequence[object]) -> Axis:
    names = sorted(set(map(str, values)))
    places = {name: round(LEFT + (RIGHT - LEFT) * (at + 0.5) / len(names), 1) for at, name in enumerate(names)}
    labelled = names[:: math.ceil(len(names) / _MOST_LABELS)]
    room = 60 // len(labelled)
    ticks = [(places[name], name if len(name) <= room else name[: room - 1] + "…") for name in labelled]
    return Axis(title, lambda value: places[str(value)], ticks)


def _scale(title: str, values: Sequence[float], start: float, end: float, may_be_log: bool = True) -> Axis:
    """Logarithmic where the values span two powers of ten, and most of them would crowd at the low end."""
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
