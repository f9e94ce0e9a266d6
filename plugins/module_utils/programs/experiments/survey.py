"""Read a sweep's folder of results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...common.errors import GpuyardError
from . import series
from .ranking import FAILED, UNFINISHED, Ranking, Reading, Rules, rank, reading


@dataclass(frozen=True)
class Layout:
    rules: Rules
    # Whether a trial has to give a metric, even though the rules name none.
    needs_metric: bool
    parameters: Mapping[str, Mapping[str, object]]
    # The evaluation, the seed and the folder of each.
    trials: Sequence[tuple[str, int | None, str]]
    # The folders of pre- and post-processing.
    steps: Sequence[str]
    # The folders of the trials that an earlier run has finished.
    inherited: Sequence[str]
    output_file: str
    exit_file: str
    # Run ids: in a trial's folder that of the run which wrote its exit file, and at the top that of the results.
    ended_in_file: str
    id_file: str


def id_in(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


def survey(results: Path, layout: Layout, known: Mapping[str, tuple[str, str]] | None = None) -> Ranking:
    """Rank the results. `known` has a state and a note for each folder whose task the scheduler did not see succeed."""
    rules, inherited, run_id = layout.rules, set(layout.inherited), id_in(results / layout.id_file)

    def failure(folder: str) -> tuple[str, str] | None:
        if known and folder in known:
            return known[folder]
        if run_id and folder not in inherited and id_in(results / folder / layout.ended_in_file) not in ("", run_id):
            return UNFINISHED, "did not run again to its end"
        return _ending(results / folder / layout.exit_file)

    if layout.needs_metric and not rules.metrics:
        good = ((results / folder, seed) for _, seed, folder in layout.trials if not failure(folder))
        names = (name for folder, seed in good for name in _series(folder, seed, layout)[0])
        rules = replace(rules, metrics=(next(names, "metric"),))
    readings = []
    for name, seed, folder in layout.trials:
        if found := failure(folder):
            readings.append(Reading(name, seed, *found))
            continue
        values, unreadable = _series(results / folder, seed, layout)
        each = reading(name, seed, values, rules)
        readings.append(replace(each, note=unreadable) if unreadable and not each.scores else each)
    failures = {step: found for step in layout.steps if (found := failure(step))}
    problems = tuple(f"{step}: {note}." for step, (_, note) in failures.items())
    failed = tuple(step for step, (state, _) in failures.items() if state == FAILED)
    return replace(rank(readings, layout.parameters, rules), problems=problems, failed_steps=failed)


def _ending(exit_file: Path) -> tuple[str, str] | None:
    try:
        code = int(exit_file.read_bytes())
    except (OSError, ValueError):
        return UNFINISHED, "did not run to its end"
    return (FAILED, f"exit code {code}") if code else None


def _series(folder: Path, seed: int | None, layout: Layout) -> tuple[dict[str, list[float]], str]:
    """Return a trial's metrics, and the reason if some could not be read."""
    printed: dict[str, list[float]] = {}
    try:
        printed = series.from_output(folder / layout.output_file)
        return {**printed, **series.from_hdf5(folder, seed)}, ""
    except GpuyardError as error:
        wanted = layout.needs_metric or layout.rules.metrics
        if isinstance(error, series.NoReader) and wanted and not (printed and set(layout.rules.metrics) <= {*printed}):
            raise
        return printed, str(error)
