"""Where everything stands in the report's plots. The page's template draws them. Pure."""

import math
from dataclasses import dataclass
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments.ranking import (
    OK,
    Evaluation,
    Ranking,
    shown,
)

from gpuyard.report.plots import Axis, Point, categories, numbers

LEFT, RIGHT, TOP, BOTTOM = 70, 470, 12, 240
# How many evaluations have their curves drawn, and how many of those in a colour of their own.
MOST_CURVES, COLOURS = 20, 5
_MOST_SEEDS, _MOST_DOTS = 5, 2000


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

    @property
    def x_ticks(self) -> list[Point]:
        return [Point(at, BOTTOM, text) for at, text in self.x.ticks]

    @property
    def y_ticks(self) -> list[Point]:
        return [Point(LEFT, at, text) for at, text in self.y.ticks]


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
            x, y = numbers("point", xs, LEFT, RIGHT, may_be_log=False), numbers(metric, ys, BOTTOM, TOP)
            marks = [Mark(style, text, [(x.place(a), y.place(b)) for a, b in line]) for style, text, line in lines]
            plots.append(Plot(x, y, marks[::-1]))
    return plots


def against_parameters(ranking: Ranking) -> list[Plot]:
    """One plot for each parameter that varies. What has no rank is a mark on the axis."""
    if not ranking.best:
        return []
    metric, plots = ranking.rules.metrics[0], []
    drawn = ranking.evaluations[:: math.ceil(len(ranking.evaluations) / _MOST_DOTS)]
    y = numbers(metric, [each.scores[metric] for each in drawn if each.rank], BOTTOM - 14, TOP)
    for name in dict.fromkeys(name for each in drawn for name in each.parameters):
        having = [each for each in drawn if name in each.parameters]
        values: list[Any] = [each.parameters[name] for each in having]
        if len(set(map(repr, values))) < 2:
            continue
        numeric = all(type(value) in (int, float) and abs(value) < 1e300 for value in values)
        x = numbers(name, values, LEFT + 8, RIGHT) if numeric else categories(name, values, LEFT, RIGHT)
        marks = [_dot(each, metric, x.place(value), y) for each, value in zip(having, values, strict=True)]
        plots.append(Plot(x, y, marks[::-1]))
    return plots


def _dot(each: Evaluation, metric: str, x: float, y: Axis) -> Mark:
    if not each.rank:
        return Mark("bad", f"{each.name}: {each.note}", [(x, BOTTOM)])
    style = "partial" if each.state != OK else "best" if each.rank == 1 else "dot"
    return Mark(style, f"{each.name}: {shown(each.scores[metric])}", [(x, y.place(each.scores[metric]))])
