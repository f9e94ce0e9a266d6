"""Decide whether a model succeeded, and say so in rows for perf.csv and in a table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import SIZE_LIMIT
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets.names import STALE

from gpuyard.core.status import State, TaskStatus
from gpuyard.formats.models.results import sheet
from gpuyard.formats.models.results.log_scan import Findings

SUCCESS, FAILURE, SKIPPED = "SUCCESS", "FAILURE", "SKIPPED"
# The column that says when a row's run was submitted, which madengine lacks.
SUBMITTED = "submitted"


@dataclass(frozen=True)
class Result:
    columns: Mapping[str, str]
    status: str
    reason: str = ""
    # For a row of a multiple-results file, the model that wrote it.
    part_of: str = ""

    @property
    def row(self) -> dict[str, str]:
        return {**self.columns, "status": self.status}


def judge(
    columns: Mapping[str, str],
    task: TaskStatus,
    findings: Findings,
    multiple_results: Path | None,
    needs_metric: bool = True,
) -> list[Result]:
    """Return a job's results. `multiple_results` is where its file should be, or None if it writes none."""
    fault = _fault(task, findings)
    if multiple_results is not None:
        try:
            rows = _read_rows(multiple_results)
        except GpuyardError as error:
            return [failed(columns, fault or str(error))]
        return [_judge_row(columns, row, f"{multiple_results.name}:{line}", fault) for line, row in rows]
    if not fault and needs_metric and not findings.performance:
        fault = 'no metric: the model has to print "performance: NUMBER METRIC"'
        fault += f', and it printed "{findings.near_miss}"' if findings.near_miss else ""
    if fault:
        return [failed(columns, fault)]
    return [Result({**columns, "performance": findings.performance, "metric": findings.metric}, SUCCESS)]


def on_stale_data(row: Mapping[str, str]) -> bool:
    return STALE in row.get("data_provider_type", "")


def skipped(columns: Mapping[str, str], reason: str) -> Result:
    return Result({**columns, "performance": "", "metric": ""}, SKIPPED, reason)


def failed(columns: Mapping[str, str], reason: str, metric: str = "", part_of: str = "") -> Result:
    # Without the figure, which a dashboard would plot whatever the status is.
    return Result({**columns, "performance": "", "metric": metric}, FAILURE, reason, part_of)


def _fault(task: TaskStatus, findings: Findings) -> str:
    if task.state == State.SUCCEEDED:
        return f"error in the log: {findings.error}" if findings.error else ""
    words = str(task.state)
    if task.exit_code:
        words += f" with exit code {task.exit_code}"
    if task.reason:
        words += f": {task.reason}"
    return f"{words}; the log says: {findings.error}" if findings.error else words


def _read_rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    if not path.is_file():
        raise GpuyardError(f'{path.name}: the model did not write this file, which its "multiple_results" names.')
    try:
        if path.stat().st_size > SIZE_LIMIT:
            raise GpuyardError(f"{path.name}: the file is over 20 MB, the limit for a multiple-results file.")
        rows = list(sheet.parse(path.read_bytes(), path.name).records())
    except OSError as error:
        raise GpuyardError(f"{path.name}: {error.strerror}.") from error
    if not rows:
        raise GpuyardError(f"{path.name}: found a header and no rows. The model has to write one for each result.")
    return rows


def _judge_row(columns: Mapping[str, str], row: Mapping[str, str], where: str, fault: str) -> Result:
    row = {name: cell.strip() for name, cell in row.items()}
    owner = columns.get("model", "")
    merged = {**columns, **{name: cell for name, cell in row.items() if cell or name not in columns}}
    merged["model"] = f"{owner}_{row['model']}" if row["model"] else owner
    stated = merged.pop("status", "")
    performance = sheet.number(row["performance"])
    if not fault and stated.upper() == SKIPPED:
        return Result({**merged, "performance": ""}, SKIPPED, f"{where}: its status is {stated}", owner)
    if fault:
        reason = fault
    elif stated.upper().startswith(("FAIL", "ERROR")):
        reason = f"{where}: its status is {stated}"
    elif not row["performance"] or not row["metric"]:
        reason = f"{where}: the {'metric' if row['performance'] else 'performance'} is empty"
    elif performance is None:
        reason = f'{where}: the performance is "{row["performance"][:40]}". Write a finite number, such as 1234.5'
    else:
        return Result({**merged, "performance": performance}, SUCCESS, "", owner)
    return failed(merged, reason, row["metric"], owner)


def table(results: Sequence[Result]) -> str:
    rows = [["MODEL", "STATUS", "PERFORMANCE", "METRIC", "GPUS", "SECONDS", "NOTE"]]
    for result in results:
        names = ("model", "status", "performance", "metric", "n_gpus", "test_duration")
        stale = "it ran on a stale mirror, since its data's source was down" if on_stale_data(result.columns) else ""
        rows.append([*(result.row.get(name, "") for name in names), result.reason or stale])
    counts = Counter(result.status for result in results)
    summary = f"Results: {counts[SUCCESS]} succeeded, {counts[FAILURE]} failed, {counts[SKIPPED]} skipped."
    return "\n".join([*aligned(rows), summary])
