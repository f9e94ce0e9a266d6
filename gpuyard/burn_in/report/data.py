"""The report as data, for programs."""

from dataclasses import asdict
from typing import Any

from gpuyard.burn_in.report.messages import fabric_outcome
from gpuyard.burn_in.results import BurnIn, Card, Judged, NodeResult

FORMAT = 1


def as_json(burn_in: BurnIn) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "passed": burn_in.passed,
        **_judged(burn_in),
        "simulated": burn_in.simulated,
        "run": burn_in.run,
        "created": burn_in.created,
        "seconds": burn_in.duration_s,
        "nodes": list(map(_node, burn_in.nodes)),
        "searches": [search.as_json() for search in burn_in.searches],
    }


def _judged(subject: Judged) -> dict[str, Any]:
    return {name: getattr(subject, name) for name in ("outcome", "problems", "untested", "notes")}


def _node(node: NodeResult) -> dict[str, Any]:
    return {
        "name": node.name,
        **_judged(node),
        "differences": node.differences,
        "fabric": fabric_outcome(node).replace(" ", "_"),
        "simulated": node.simulated,
        "driver": node.driver,
        "found": node.counts and {"gpus": node.counts.gpus, "ports": node.counts.ports},
        "gpus": list(map(_card, node.cards)),
        "copies": list(map(asdict, node.copies)),
        "log": node.log,
    }


def _card(card: Card) -> dict[str, Any]:
    return {
        **asdict(card.identity),
        **_judged(card),
        "load": asdict(card.result),
        "readings": [{name: value for name, value in asdict(each).items() if name != "card"} for each in card.readings],
    }
