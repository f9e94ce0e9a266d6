"""A verdict as plain text, as JSON or as one HTML page."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned

from gpuyard.formats.nccl.log.json_reader import REPORT_FORMAT
from gpuyard.formats.nccl.rank_count import rank_count
from gpuyard.formats.nccl.report import messages, plot
from gpuyard.formats.nccl.report.messages import facts, full_label, grid, headline, outcome, title
from gpuyard.formats.nccl.results import printable
from gpuyard.formats.nccl.verdict import RunVerdict, Verdict
from gpuyard.report import plots
from gpuyard.report.pages import template


def as_table(verdict: Verdict) -> str:
    return "\n".join(table_lines(verdict))


def table_lines(verdict: Verdict) -> Iterator[str]:
    """Yield plain text. The verdict comes last, where a terminal leaves it in view."""
    for result in verdict.runs:
        yield from map(printable, _run_lines(result))
    yield from map(printable, [*_findings(verdict.problems, verdict.notes), headline(verdict)])


def _run_lines(result: RunVerdict) -> Iterator[str]:
    yield f"{title(result.measurement)}: {outcome(result.passed)}"
    if result.measurement.rows:
        yield from (f"  {line}" for line in aligned(grid(result.measurement.rows), right=True))
        yield ""
    yield from (f"  {name + ':':<15}{text}" for name, text in facts(result))
    yield from (f"  {line}" for line in _findings(result.problems, result.notes))
    yield ""


def _findings(problems: list[str], notes: list[str]) -> list[str]:
    return [*(f"Problem: {text}" for text in problems), *(f"Note: {text}" for text in notes)]


def as_html(verdict: Verdict) -> str:
    return "".join(html_pieces(verdict))


def html_pieces(verdict: Verdict) -> Iterator[str]:
    """Yield one page that loads nothing and runs nothing."""
    return template(Path(__file__).with_name("page.html.j2"), printable).generate(
        verdict=verdict, words=messages, plot_of=plot.plot, drawing=plots
    )


def as_json(verdict: Verdict) -> dict[str, Any]:
    """`json_reader` reads this back as a baseline, so a change of meaning needs a new format number."""
    return {
        "format": REPORT_FORMAT,
        "passed": verdict.passed,
        "label": full_label(verdict),
        "problems": list(verdict.problems),
        "notes": list(verdict.notes),
        "runs": [_run_as_json(result) for result in verdict.runs],
    }


def _run_as_json(result: RunVerdict) -> dict[str, Any]:
    run, change = result.measurement, result.comparison
    return {
        "passed": result.passed,
        "problems": list(result.problems),
        "notes": list(result.notes),
        "source": run.source,
        "line": run.line or None,
        "collective": run.collective,
        "label": run.label,
        "ranks": run.ranks or None,
        "inferred_ranks": None if run.ranks else rank_count(run),
        "hosts": run.hosts,
        "models": list(run.models),
        "networks": list(run.networks),
        "fell_back_to_sockets": result.fell_back_to_sockets,
        "split": run.split,
        "mixed": run.mixed,
        "completed": run.completed,
        "failures": list(run.failures),
        "validation_requested": run.validation_requested,
        "data_checked": run.data_checked,
        "wrong": run.wrong,
        "out_of_bounds": run.out_of_bounds,
        "placement": run.large_row and ("out_of_place" if run.large_row.out_of_place else "in_place"),
        "peak_busbw": run.peak_busbw,
        "avg_busbw": run.avg_busbw,
        "large_busbw": result.large_busbw,
        "large_size": result.judged_row.size if result.judged_row else None,
        "floor": result.floor,
        "comparison": change
        and {
            "source": change.baseline.source,
            "size": change.size,
            "before": change.before,
            "now": change.now,
            "change_percent": round(change.change_percent, 2),
        },
        "row_count": run.row_count,
        "rows": [asdict(row) for row in run.rows],
    }
