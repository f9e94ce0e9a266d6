"""Where each card stands among its peers in the page's plots. The template draws them."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.burn_in.events import Reading

from gpuyard.burn_in.report.messages import FIGURES, SPEEDS, Figure, card_name, number, time_text
from gpuyard.burn_in.results import FAILED, BurnIn, Card
from gpuyard.burn_in.verdict import peer_groups
from gpuyard.report.plots import Point, Scale, round_step

BOTTOM = 130
# The most points of one card's line, so that a day's load of a thousand cards is still a page of a few MB.
_POINTS = 60
_NODE_NAMES = 6


@dataclass(frozen=True)
class Trace:
    """A card's one point or its line."""

    card: Card
    points: list[Point]


@dataclass(frozen=True)
class Plot:
    title: str
    # Failed cards come last, so that they are drawn on top.
    traces: list[Trace]
    x_ticks: list[Point]
    y_ticks: list[Point]
    median: Point | None = None


@dataclass(frozen=True)
class Group:
    """Cards whose figures may be compared."""

    title: str
    cards: list[Card]
    plots: list[Plot] = field(default_factory=list)

    def beside_peers(self, card: Card) -> list[tuple[str, str, str]]:
        """For each figure: its title, the card's value, and the median of the other cards."""
        others = [each for each in self.cards if each is not card]
        return [(each.title, number(each.of(card)), number(_median(map(each.of, others)))) for each in FIGURES]


def groups(burn_in: BurnIn) -> list[Group]:
    found = []
    for cards in peer_groups(burn_in.cards()):
        plots = [
            *(_side_by_side(cards, figure) for figure in SPEEDS),
            _over_time(cards, "temperature (°C)", lambda each: each.temperature_c, max, burn_in.duration_s),
            _over_time(cards, "clock (MHz)", lambda each: each.clock_mhz, min, burn_in.duration_s),
        ]
        it = cards[0].identity
        parts = [it.model or "Unknown model", it.profile, it.power_limit and f"limit {it.power_limit:g} W"]
        found.append(Group(", ".join(part for part in parts if part), cards, [plot for plot in plots if plot]))
    return found


def _side_by_side(cards: Sequence[Card], figure: Figure) -> Plot | None:
    values = {place: value for place, card in enumerate(cards) if (value := figure.of(card)) is not None}
    if not values:
        return None
    scale, median = Scale(max(values.values()), BOTTOM), statistics.median(values.values())
    across = [(place + 0.5) / len(cards) for place in range(len(cards))]
    traces = [
        Trace(cards[place], [scale.point(across[place], value, f"{card_name(cards[place])}: {number(value)}")])
        for place, value in values.items()
    ]
    nodes: dict[str, list[float]] = {}
    for card, position in zip(cards, across, strict=True):
        nodes.setdefault(card.node, []).append(position)
    ticks = [scale.point(statistics.mean(positions), 0, node) for node, positions in nodes.items()]
    ticks = ticks[:: math.ceil(len(ticks) / _NODE_NAMES)]
    return Plot(figure.title, _failed_last(traces), ticks, scale.ticks, scale.point(0, median, number(median)))


def _over_time(
    cards: Sequence[Card],
    title: str,
    read: Callable[[Reading], float | None],
    worst: Callable[[list[float]], float],
    duration_s: int,
) -> Plot | None:
    span = max([duration_s, *(each.at for card in cards for each in card.readings)])
    lines: list[tuple[Card, dict[int, float]]] = []
    for card in cards:
        slots: dict[int, list[float]] = {}
        for reading in card.readings:
            if (value := read(reading)) is not None:
                slots.setdefault(round(reading.at / span * _POINTS), []).append(value)
        if slots:
            lines.append((card, {slot: worst(values) for slot, values in sorted(slots.items())}))
    if not lines:
        return None
    scale = Scale(max(max(line.values()) for _, line in lines), BOTTOM)
    traces = [
        Trace(card, [scale.point(slot / _POINTS, value, card_name(card)) for slot, value in line.items()])
        for card, line in lines
    ]
    unit = next(unit for unit in (3600, 60, 1) if span >= 3 * unit or unit == 1)
    step = int(round_step(max(span / unit / 6, 1))) * unit
    ticks = [scale.point(at / span, 0, time_text(at)) for at in range(0, int(span) + 1, step)]
    return Plot(title, _failed_last(traces), ticks, scale.ticks)


def _failed_last(traces: list[Trace]) -> list[Trace]:
    return sorted(traces, key=lambda trace: trace.card.outcome == FAILED)


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
