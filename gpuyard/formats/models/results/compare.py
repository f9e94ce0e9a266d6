"""Compare results with those of an earlier run."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import metric_direction
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned

from gpuyard.formats.models.results import perf_csv, sheet
from gpuyard.formats.models.results.verdict import FAILURE, SKIPPED, SUBMITTED, SUCCESS, Result, on_stale_data

TOLERANCE = 5.0
# Under a day, so that a nightly run notices a missing model on the first night.
MAX_AGE_S = 12 * 3600

Row = Mapping[str, str]

_FAILING = ("regressed", "failed", "missing", "stale", "unclear")
_ADVICE = {
    "stale": "A stale result is an old row, or was taken on a stale mirror of its data. Run that model again.",
    "unclear": "An unclear metric's name does not say what is better. Give --lower-is-better or --higher-is-better.",
}


class Directions(TypedDict):
    """The names of metrics, as the user gave them."""

    lower_is_better: Collection[str]
    higher_is_better: Collection[str]


class _Setup(NamedTuple):
    """A model and its configuration. Figures are comparable only where all of this is the same."""

    model: str
    n_gpus: str
    nnodes: str
    gpu_architecture: str
    training_precision: str
    docker_file: str
    args: str


@dataclass(frozen=True)
class Change:
    setup: _Setup
    metric: str
    # ok, improved, new, skipped, or one of _FAILING.
    verdict: str
    baseline: str = ""
    current: str = ""
    # None also where the baseline is 0.
    percent: float | None = None
    # None where that is not known.
    lower_is_better: bool | None = None


@dataclass(frozen=True)
class Comparison:
    changes: Sequence[Change]
    tolerance: float

    @property
    def passed(self) -> bool:
        return not any(change.verdict in _FAILING for change in self.changes)

    def table(self) -> str:
        rows = [["MODEL", "METRIC", "BETTER", "BASELINE", "CURRENT", "CHANGE", "VERDICT", "CONFIGURATION"]]
        for change in self.changes:
            better = {True: "lower", False: "higher", None: "?"}[change.lower_is_better] if change.metric else ""
            percent = "" if change.percent is None else f"{change.percent:+.2f}%"
            verdict = change.verdict.upper() if change.verdict in _FAILING else change.verdict
            figures = [change.baseline, change.current, percent]
            rows.append([change.setup.model, change.metric, better, *figures, verdict, _described(change.setup)])
        counts = Counter(change.verdict for change in self.changes)
        summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        outcome = "PASSED" if self.passed else "FAILED"
        advice = "".join(f"{text}\n" for verdict, text in _ADVICE.items() if verdict in counts)
        return "\n".join([*aligned(rows), f"{advice}{outcome} at a tolerance of {self.tolerance:g}%: {summary}."])

    def as_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "tolerance": self.tolerance,
            "results": [
                {
                    "model": change.setup.model,
                    "configuration": dict(zip(_Setup._fields[1:], change.setup[1:], strict=True)),
                    "metric": change.metric,
                    "lower_is_better": change.lower_is_better,
                    "baseline": float(change.baseline) if change.baseline else None,
                    "current": float(change.current) if change.current else None,
                    "change_percent": change.percent,
                    "verdict": change.verdict,
                }
                for change in self.changes
            ],
        }


def read_rows(path: Path) -> list[Row]:
    """Read and check a perf.csv. Call it for a baseline before a job is spent, and before results are added to it."""
    rows: list[Row] = []
    for line, row in perf_csv.read(path):
        figure = row["performance"].strip()
        status = row.get("status", SUCCESS if figure else FAILURE).strip().upper()
        if status not in (SUCCESS, FAILURE, SKIPPED):
            raise GpuyardError(f'{path}:{line}: the status is "{status[:40]}". Write SUCCESS, FAILURE or SKIPPED.')
        if status == SUCCESS and figure and sheet.number(figure) is None:
            if figure.lower().lstrip("+-") not in ("nan", "inf"):
                raise GpuyardError(
                    f'{path}:{line}: the performance is "{figure[:40]}". Write a number, such as 1234.5.'
                )
            status = FAILURE
        rows.append({**row, "status": status})
    if not rows:
        raise GpuyardError(f"{path}: found a header and no rows, so there is nothing to compare.")
    return rows


def compare(
    current: Sequence[Result] | Sequence[Row],
    baseline: Path | Sequence[Row],
    tolerance: float = TOLERANCE,
    *,
    lower_is_better: Collection[str] = (),
    higher_is_better: Collection[str] = (),
    max_age_s: float = MAX_AGE_S,
) -> Comparison:
    """Compare with a baseline. Its other models count as missing only if `current` is a whole file's rows."""
    if not (math.isfinite(tolerance) and tolerance >= 0):
        raise GpuyardError(f"The tolerance is {tolerance:g}. Give a percentage of 0 or more.")
    results = [each for each in current if isinstance(each, Result)]
    now = _newest(each.row if isinstance(each, Result) else each for each in current)
    earlier = read_rows(baseline) if isinstance(baseline, Path) else baseline
    # A failure in the baseline must not disarm the check, so the last figure before it stands.
    before = _newest(row for row in earlier if _figure(row))
    directions = _directions(lower_is_better, higher_is_better, {metric for _, metric in (*now, *before)})
    old = set() if results else _old_rows(now, earlier, max_age_s)
    changes = []
    for (setup, metric), row in now.items():
        change = _change(setup, metric, row, _figure(before.get((setup, metric), {})), tolerance, directions[metric])
        # An old row of a model that the baseline lacks stands in for nothing.
        stale = change.baseline and (on_stale_data(row) or (setup, metric) in old)
        changes.append(replace(change, verdict="stale") if stale and change.verdict not in _FAILING else change)
    explained = {change.setup for change in changes if not change.metric and change.verdict in ("failed", "skipped")}
    ran = {setup for setup, _ in now}
    for (setup, metric), row in before.items():
        expected = not results or setup in ran or any(_is_sibling(row, result) for result in results)
        if expected and (setup, metric) not in now and setup not in explained:
            changes.append(Change(setup, metric, "missing", _figure(row), lower_is_better=directions[metric]))
    if not any(change.verdict == "failed" or (change.baseline and change.current) for change in changes):
        raise GpuyardError(_nothing_in_common(now, before))
    return Comparison(changes, tolerance)


def _old_rows(
    now: Mapping[tuple[_Setup, str], Row], baseline: Sequence[Row], max_age_s: float
) -> set[tuple[_Setup, str]]:
    """Return the rows that the baseline holds too, and those from long before the file's latest run."""
    known = set(map(_measurement, baseline)) - {None}
    times = {key: _submitted(row) for key, row in now.items()}
    latest = max(times.values(), default=0)
    return {key for key, row in now.items() if _measurement(row) in known or latest - times[key] > max_age_s}


def _submitted(row: Row) -> float:
    """Return when the row's run was submitted, or 0 if the row lacks that."""
    try:
        when = datetime.fromisoformat(row.get(SUBMITTED, "").strip())
    except ValueError:
        return 0
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def _measurement(row: Row) -> Hashable:
    """What tells one run of a model from another, or None where the row has only a figure, which may well repeat."""
    duration = float(sheet.number(row.get("test_duration", "")) or -1)
    if not _figure(row) or (duration < 0 and not _submitted(row)):
        return None
    return _setup(row), row["metric"], float(_figure(row)), duration, _submitted(row), row.get("machine_name", "")


def _directions(lower: Collection[str], higher: Collection[str], metrics: Collection[str]) -> dict[str, bool | None]:
    chosen = {name.lower(): True for name in lower}
    for name in higher:
        if chosen.setdefault(name.lower(), False):
            raise GpuyardError(f'Both lower and higher are said to be better for "{name}". Keep one.')
    if unknown := sorted(set(chosen) - {metric.lower() for metric in metrics}):
        known = ", ".join(sorted(filter(None, metrics)))
        raise GpuyardError(f'No result has the metric "{unknown[0]}". Choose from: {known}.')
    return {metric: chosen.get(metric.lower(), metric_direction.lower_is_better(metric)) for metric in metrics}


def _setup(row: Row) -> _Setup:
    cells = {name: unicodedata.normalize("NFC", " ".join(row.get(name, "").split())) for name in _Setup._fields}
    for name in ("n_gpus", "nnodes"):
        # pandas writes 8.0 in a column that has gaps.
        cells[name] = re.sub(r"[.,]0+$", "", cells[name])
    cells["nnodes"] = cells["nnodes"] or "1"
    cells["docker_file"] = cells["docker_file"].rpartition("/")[2]
    return _Setup(**cells)


def _figure(row: Row) -> str:
    return (row.get("status") == SUCCESS and sheet.number(row.get("performance", ""))) or ""


def _newest(rows: Iterable[Row]) -> dict[tuple[_Setup, str], Row]:
    by_setup: dict[_Setup, dict[str, Row]] = {}
    for row in rows:
        metrics = by_setup.setdefault(_setup(row), {})
        metric = row.get("metric", "").strip()
        # A row without a metric speaks for the whole run: it ends all earlier ones, and any later one ends it.
        if not metric:
            metrics.clear()
        metrics.pop("", None)
        metrics[metric] = row
    return {(setup, metric): row for setup, metrics in by_setup.items() for metric, row in metrics.items()}


def _is_sibling(row: Row, result: Result) -> bool:
    """Whether an earlier run of the model that wrote `result` to its multiple-results file also wrote `row`."""
    return (
        bool(result.part_of)
        and row["model"].startswith(f"{result.part_of}_")
        and _setup(row)[1:] == _setup(result.columns)[1:]
        and re.findall(r"\w+", row.get("tags", "")) == re.findall(r"\w+", result.columns.get("tags", ""))
    )


def _change(setup: _Setup, metric: str, row: Row, baseline: str, tolerance: float, lower: bool | None) -> Change:
    current = _figure(row)
    percent = None
    if row.get("status") != SUCCESS:
        verdict = "skipped" if row.get("status") == SKIPPED else "failed"
    elif not baseline:
        verdict = "new"
    elif not current:
        verdict = "missing"
    else:
        # In decimals, so that a change of exactly the tolerance passes.
        old, new, allowed = (Decimal(repr(float(value))) for value in (baseline, current, tolerance))
        gain, margin = (old - new if lower else new - old), abs(old) * allowed / 100
        verdict = "regressed" if gain < -margin else "improved" if gain > margin else "ok"
        if lower is None and verdict != "ok":
            verdict = "unclear"
        if old and math.isfinite(ratio := float((new - old) / abs(old) * 100)):
            percent = round(ratio, 4)
    return Change(setup, metric, verdict, baseline, current, percent, lower)


def _described(setup: _Setup) -> str:
    shown = setup._replace(model="", nnodes="" if setup.nnodes == "1" else setup.nnodes)
    return " ".join(f"{name}={value}" for name, value in shown._asdict().items() if value)


def _nothing_in_common(now: Collection[tuple[_Setup, str]], before: Collection[tuple[_Setup, str]]) -> str:
    start = "Nothing to compare: no model has a figure with the same configuration and metric on both sides."
    earlier = {setup.model: {**setup._asdict(), "metric": metric} for setup, metric in before}
    for setup, metric in now:
        for name, value in {**setup._asdict(), "metric": metric}.items():
            if (old := earlier.get(setup.model, {}).get(name, value)) != value:
                return f'{start} For {setup.model}, {name} is "{value}" and was "{old}". Choose another baseline.'
    return f"{start} Choose a baseline in which these models succeeded."
