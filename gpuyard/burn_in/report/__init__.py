"""A burn-in's result as plain text, as JSON or as one HTML page."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned

from gpuyard.burn_in.report import messages, plot
from gpuyard.burn_in.results import BurnIn, Card, Judged, NodeResult
from gpuyard.formats.nccl.results import printable
from gpuyard.report import plots
from gpuyard.report.pages import template

_STYLES = {".json": "json", ".html": "html", ".htm": "html"}
FORMAT = 1


def rendered(burn_in: BurnIn, style: str) -> str:
    if style == "json":
        return json.dumps(as_json(burn_in), indent=2) + "\n"
    return as_html(burn_in) if style == "html" else as_table(burn_in) + "\n"


def writable(name: str) -> Path:
    """Check a report's path before the load, so that hours of it do not end with nowhere to write."""
    file = Path(name).expanduser()
    if not file.parent.is_dir():
        raise GpuyardError(f"There is no folder {file.parent} for the report. Make it first.")
    if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise GpuyardError(f"The report cannot be written to {file}. Name a file that you may write.")
    return file


def save(burn_in: BurnIn, files: Iterable[Path]) -> None:
    """Write the report to each file, in the style that its name implies."""
    for file in files:
        try:
            file.write_text(rendered(burn_in, _STYLES.get(file.suffix.lower(), "table")), encoding="utf-8")
        except OSError as error:
            raise GpuyardError(f"Cannot write the report to {file}: {error.strerror}.") from None


def as_table(burn_in: BurnIn) -> str:
    """Return plain text. The verdict comes last, where a terminal leaves it in view."""
    lines = ["The GPUs are simulated, and so are their figures.", ""] if burn_in.simulated else []
    if cards := list(burn_in.cards()):
        lines += [*aligned(messages.card_rows(cards)), ""]
    for search in burn_in.searches:
        lines += [f"NCCL pair search: {search.headline}", *aligned(search.rows()), ""]
    lines += [*aligned(messages.node_rows(burn_in)), ""]
    lines += [f"{heading}: {text}" for heading, text in messages.remarks(burn_in)]
    return "\n".join(map(printable, [*lines, messages.headline(burn_in)]))


def as_html(burn_in: BurnIn) -> str:
    """Return one page that loads nothing and runs nothing, so that it can be sent to a supplier."""
    return template(Path(__file__).with_name("page.html.j2"), printable).render(
        burn_in=burn_in, groups=plot.groups(burn_in), words=messages, drawing=plots, bottom=plot.BOTTOM
    )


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
        "fabric": messages.fabric_outcome(node).replace(" ", "_"),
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
