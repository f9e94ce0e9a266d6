"""Where everything stands in the plot of bus bandwidth against size. The page's template draws it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.sizes import size_text

from gpuyard.formats.nccl.results import Figures
from gpuyard.formats.nccl.verdict import RunVerdict
from gpuyard.report.plots import Point, Scale


@dataclass(frozen=True)
class Plot:
    # By name: "out-of-place", "in-place", "baseline".
    lines: dict[str, list[Point]]
    x_ticks: list[Point]
    y_ticks: list[Point]
    floor: Point | None


def plot(result: RunVerdict) -> Plot | None:
    rows = result.measurement.rows
    earlier = result.comparison.baseline.rows if result.comparison else []
    series = {
        "baseline": _slowest((row.size, row.judged) for row in earlier),
        "in-place": _slowest((row.size, row.in_place) for row in rows),
        "out-of-place": _slowest((row.size, row.out_of_place) for row in rows),
    }
    series = {name: points for name, points in series.items() if points}
    if not series:
        return None
    powers = [math.log2(size) for points in series.values() for size in points]
    first, last = math.floor(min(powers)), math.ceil(max(powers))
    if first == last:
        first, last = max(first - 1, 0), last + 1
    scale = Scale(max(result.floor or 0, *(busbw for points in series.values() for busbw in points.values())))

    def point(power: float, busbw: float, text: str) -> Point:
        return scale.point((power - first) / (last - first), busbw, text)

    return Plot(
        {
            name: [point(math.log2(size), bw, f"{size_text(size)}: {bw:g} GB/s") for size, bw in sorted(points.items())]
            for name, points in series.items()
        },
        [point(power, 0, size_text(1 << power)) for power in range(last, first - 1, -math.ceil((last - first) / 9))],
        scale.ticks,
        point(first, result.floor, f"floor {result.floor:g}") if result.floor else None,
    )


def _slowest(measured: Iterable[tuple[int, Figures | None]]) -> dict[int, float]:
    """One point for each size, as the verdict judges it. Size 0 has no place on a logarithmic axis."""
    points: dict[int, float] = {}
    for size, figures in measured:
        if size and figures:
            points[size] = min(figures.busbw, points.get(size, math.inf))
    return points
