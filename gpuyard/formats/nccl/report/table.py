"""The report as plain text. The verdict comes last, where a terminal leaves it in view."""

from collections.abc import Iterator

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned

from gpuyard.formats.nccl.report.messages import facts, grid, headline, outcome, title
from gpuyard.formats.nccl.results import printable
from gpuyard.formats.nccl.verdict import RunVerdict, Verdict


def as_table(verdict: Verdict) -> str:
    return "\n".join(table_lines(verdict))


def table_lines(verdict: Verdict) -> Iterator[str]:
    for result in verdict.runs:
        yield from map(printable, _run(result))
    yield from map(printable, [*_findings(verdict.problems, verdict.notes), headline(verdict)])


def _run(result: RunVerdict) -> Iterator[str]:
    yield f"{title(result.measurement)}: {outcome(result.passed)}"
    if result.measurement.rows:
        yield from (f"  {line}" for line in aligned(grid(result.measurement.rows), right=True))
        yield ""
    yield from (f"  {name + ':':<15}{text}" for name, text in facts(result))
    yield from (f"  {line}" for line in _findings(result.problems, result.notes))
    yield ""


def _findings(problems: list[str], notes: list[str]) -> list[str]:
    return [*(f"Problem: {text}" for text in problems), *(f"Note: {text}" for text in notes)]
