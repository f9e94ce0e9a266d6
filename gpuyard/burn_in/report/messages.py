"""The words and rows that the table and the page have in common."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress

from gpuyard.burn_in.results import FAILED, INCOMPLETE, BurnIn, Card, Judged, NodeResult
from gpuyard.formats.nccl.results import counted


class Figure(NamedTuple):
    column: str
    title: str
    of: Callable[[Card], float | None]


SPEEDS = (
    Figure("MEMORY GB/S", "memory (GB/s)", lambda card: card.result.memory_gbps),
    Figure("TFLOPS", "tensor (TFLOPS)", lambda card: card.result.tensor_tflops),
    Figure("PCIE GB/S", "PCIe (GB/s)", lambda card: card.result.pcie_gbps),
)
FIGURES = (
    *SPEEDS,
    Figure("MAX °C", "highest temperature (°C)", lambda card: card.hottest_c),
    Figure("MIN MHZ", "lowest clock (MHz)", lambda card: card.slowest_mhz),
    Figure("MAX W", "highest power (W)", lambda card: card.most_w),
)


def headline(burn_in: BurnIn) -> str:
    label, total = " (simulated GPUs)" * burn_in.simulated, counted(len(burn_in.nodes), "node")
    named = {
        outcome: compress(node.name for node in burn_in.nodes if node.outcome == outcome)
        for outcome in (FAILED, INCOMPLETE)
    }
    said = [f"{named[FAILED]} failed."] if named[FAILED] else []
    said += [f"{named[INCOMPLETE]} could not be fully tested."] if named[INCOMPLETE] else []
    if not said:
        gpus = counted(sum(1 for _ in burn_in.cards()), "GPU")
        said = [f"{gpus} on {total} ran under load for {time_text(burn_in.duration_s)}."]
    if odd := compress(node.name for node in burn_in.nodes if node.differences):
        said.append(f"Unlike the other nodes: {odd}.")
    if not burn_in.searches:
        said.append("The fabric was not tested.")
    return f"{burn_in.outcome.upper()}{label}: {' '.join(said)}"


def time_text(seconds: float) -> str:
    """5400 is "1 h 30 min"."""
    whole = round(seconds)
    parts = ((whole // 3600, "h"), (whole // 60 % 60, "min"), (whole % 60, "s"))
    return " ".join(f"{count} {unit}" for count, unit in parts if count) or "0 s"


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def fabric_outcome(node: NodeResult) -> str:
    return node.fabric or "not run"


def card_name(card: Card, with_gpu: bool = True) -> str:
    serial = f" (serial {card.identity.serial})" if card.identity.serial else ""
    return f"{card.node}, GPU {card.identity.gpu}{serial}" if with_gpu else card.node + serial


def node_rows(burn_in: BurnIn) -> list[list[str]]:
    rows = [["NODE", "GPUS", "PORTS", "DRIVER", "SLOWEST COPY GB/S", "FABRIC", "RESULT"]]
    for node in burn_in.nodes:
        counts = map(number, (node.counts.gpus, node.counts.ports) if node.counts else (None, None))
        slowest = min((copy.gbps for copy in node.copies if copy.gbps is not None), default=None)
        rows.append([node.name, *counts, node.driver or "-", number(slowest), fabric_outcome(node), node.outcome])
    return rows


def card_rows(cards: list[Card]) -> list[list[str]]:
    rows = [["NODE", "GPU", "SERIAL", *(figure.column for figure in FIGURES), "RESULT"]]
    for card in cards:
        figures = (number(figure.of(card)) for figure in FIGURES)
        rows.append([card.node, card.identity.gpu, card.identity.serial or "-", *figures, card.outcome])
    return rows


def copy_rows(node: NodeResult) -> list[list[str]]:
    speeds = {(copy.source, copy.target): copy.gbps for copy in node.copies}
    gpus = list(dict.fromkeys(gpu for pair in speeds for gpu in pair))
    rows = ([source, *(number(speeds.get((source, target))) for target in gpus)] for source in gpus)
    return [["FROM \\ TO", *gpus], *rows]


def remarks(burn_in: BurnIn) -> Iterator[tuple[str, str]]:
    """Yield a heading and a text for all that is said of cards, nodes and the whole, the gravest first."""
    subjects: list[Judged] = [*(each for node in burn_in.nodes for each in (node, *node.cards)), burn_in]
    yield from (("Problem", _about(each, text)) for each in subjects for text in each.problems)
    yield from (("Not tested", _about(each, text)) for each in subjects for text in each.untested)
    yield from (("Differs", f"{node.name}: {text}.") for node in burn_in.nodes for text in node.differences)
    # What holds for many nodes, such as a log that users may not read, is said once.
    shared: dict[str, list[str]] = {}
    for node in burn_in.nodes:
        for text in node.notes:
            shared.setdefault(text, []).append(node.name)
    yield from (("Note", f"{compress(names)}: {text}") for text, names in shared.items())
    yield from (("Note", _about(card, text)) for card in burn_in.cards() for text in card.notes)
    yield from (("Note", text) for text in burn_in.notes)


def _about(subject: Judged, text: str) -> str:
    if isinstance(subject, Card):
        return f"{card_name(subject, with_gpu=subject.identity.gpu not in text)}: {text}"
    return f"{subject.name}: {text}" if isinstance(subject, NodeResult) else text
