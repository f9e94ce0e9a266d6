"""Follow a run of models, bring back what each has left, and add its rows to perf.csv. Safe to do twice."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import OutputIncomplete, has
from gpuyard.client.client import Client
from gpuyard.core import shell
from gpuyard.core.records import Record, new_id
from gpuyard.core.status import State, TaskStatus
from gpuyard.formats.models.data import staging
from gpuyard.formats.models.results import compare, log_scan, perf_csv, verdict
from gpuyard.formats.models.results.verdict import Result
from gpuyard.formats.models.run.ledger import Entry, Ledger
from gpuyard.formats.models.run.options import block_of
from gpuyard.formats.models.run.script import FACTS, LEFT
from gpuyard.formats.models.tools import trace
from gpuyard.log import logger
from gpuyard.target import work_folder

_FOUND_BY_A_POD = ("git_commit", "data_provider_type", "data_size", "data_download_duration")
_MEMORY_KEYS = {"slurm": "slurm.mem", "k8s": "k8s.memory_limit"}


@dataclass(frozen=True)
class Outcome:
    run_id: str | None
    results: Sequence[Result]
    build_failed: bool
    # Models whose end is not known yet. They have no row.
    open: Sequence[str] = ()
    # With a baseline: the comparison, or why there is none.
    comparison: compare.Comparison | str | None = None

    @property
    def ran_well(self) -> bool:
        return not self.open and all(result.status != verdict.FAILURE for result in self.results)

    @property
    def passed(self) -> bool:
        comparison = self.comparison
        return self.ran_well and (comparison is None or (not isinstance(comparison, str) and comparison.passed))

    def compared(self, baseline: Sequence[compare.Row], tolerance: float, directions: compare.Directions) -> "Outcome":
        try:
            return replace(self, comparison=compare.compare(self.results, baseline, tolerance, **directions))
        except GpuyardError as error:
            return replace(self, comparison=str(error))

    def as_json(self) -> dict[str, Any]:
        rows = [{**result.row, "reason": result.reason} for result in self.results]
        summary: dict[str, Any] = {"id": self.run_id, "passed": self.passed, "results": rows, "open": list(self.open)}
        if isinstance(self.comparison, str):
            summary["comparison"] = {"passed": False, "error": self.comparison}
        elif self.comparison:
            summary["comparison"] = self.comparison.as_json()
        return summary

    def table(self) -> str:
        lines = [verdict.table(self.results), *(f"No result yet: {each}" for each in self.open)]
        if self.comparison:
            lines += ["", self.comparison if isinstance(self.comparison, str) else self.comparison.table()]
        return "\n".join(lines)


def without_jobs(ledger: Ledger, record: Record | None, output: Path | None = None) -> Outcome:
    """Record the models that got no job."""
    when = {verdict.SUBMITTED: record.created} if record else {}
    others = [Result({**columns, **when}, status, reason) for columns, status, reason in ledger.others]
    perf_csv.append(output or Path(ledger.output), others, record.id if record else new_id())
    return Outcome(record.id if record else None, others, ledger.build_failed)


def collect(
    client: Client,
    record: Record,
    wait: bool = True,
    show: Callable[[str, bytes], None] | None = None,
    output: Path | None = None,
) -> Outcome:
    """Follow a run, and write each model's rows as it ends. `show` gets each job's name and output."""
    ledger = Ledger.of(record)
    first = without_jobs(ledger, record, output)
    done: dict[str, list[Result]] = {}
    troubles: dict[str, str] = {}
    shown = dict.fromkeys(ledger.jobs, 0)
    for status in client.watch(record) if wait else [client.status(record)]:
        for task in status.tasks:
            if task.job in done or task.state in (State.PENDING, State.UNKNOWN):
                continue
            try:
                if show:
                    for chunk in client.log(record, task.job, offset=shown[task.job]):
                        shown[task.job] += len(chunk)
                        show(task.job, chunk)
                if task.state.ended:
                    done[task.job] = _collect_one(client, record, task, ledger, output or Path(ledger.output))
            except GpuyardError as error:
                troubles[task.job] = f"its results could not be collected: {error}"
    still = []
    for task in (task for task in status.tasks if task.job not in done):
        words = ": ".join(filter(None, [task.state, troubles.get(task.job, task.reason)]))
        still.append(f"{ledger.jobs[task.job].columns['model']} ({words})")
    rows = [result for job in ledger.jobs for result in done.get(job, ())]
    return Outcome(record.id, [*rows, *first.results], ledger.build_failed, still)


def _collect_one(client: Client, record: Record, task: TaskStatus, ledger: Ledger, perf: Path) -> list[Result]:
    entry = ledger.jobs[task.job]
    folder = Path(entry.folder, record.id, task.job)
    rejected = any(event["kind"] == "rejected" and event["job"] == task.job for event in record.events())
    if rejected:
        # It is judged as it was the first time, since some of its rows may be good.
        task = replace(task, state=State.SUCCEEDED, reason="")
    log = folder / entry.log_name
    # The log comes last and whole, so it says that all is here, even once the target has been tidied.
    if not log.exists():
        try:
            client.fetch(record, task.job, folder)
        except OutputIncomplete as error:
            logger.warning(f"{entry.columns['model']}: {error}")
        _save_log(client, record, task, entry, log)
    found = _judge(entry, task, folder, log, record)
    perf_csv.append(perf, found, f"{record.id}/{task.job}")
    deciding = next((result for result in found if result.status == verdict.FAILURE), found[0])
    logger.info(f"{entry.columns['model']}: {deciding.status}. Its log and files are in {os.path.relpath(folder)}")
    left = LEFT in _facts(folder)
    if left:
        kept = f"They stay on the target, in {work_folder.code_folder(record, task.job)}"
        fate = kept if has(record.target.backend, "work_folder") else "They went with its pod"
        logger.warning(f"{entry.columns['model']}: some files that it wrote were not fetched. {fate}")
    try:
        if task.state == State.SUCCEEDED and deciding.status == verdict.FAILURE and not rejected:
            record.add_event("rejected", job=task.job, reason=deciding.reason)
        _tidy_target(client, record, task, entry, found, left)
    except GpuyardError as error:
        logger.warning(error)
    return found


def _save_log(client: Client, record: Record, task: TaskStatus, entry: Entry, log: Path) -> None:
    try:
        with atomic.writing(log, synced=False) as draft:
            draft.writelines(client.log(record, task.job))
            draft.flush()
            trace.digest(entry.tools, Path(draft.name), log.parent, entry.columns["model"], record.id)
    except OSError as error:
        raise GpuyardError(f"Cannot write in {log.parent}: {error.strerror}.") from None


def _facts(folder: Path) -> dict[str, str]:
    """Read what the job noted about itself. Pods that share no folder each leave their own file."""
    lines = []
    for path in (*folder.glob(f"node-*/{FACTS}"), folder / FACTS):
        with contextlib.suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
            lines += file.read(1 << 20).splitlines()
    return {name: value for name, _, value in (line.partition(" ") for line in lines)}


def _judge(entry: Entry, task: TaskStatus, folder: Path, log: Path, record: Record) -> list[Result]:
    facts = _facts(folder)
    columns = {
        **entry.columns,
        "machine_name": task.nodes or facts.get("host", ""),
        "gpu_architecture": facts.get("architecture") or entry.columns["gpu_architecture"],
        verdict.SUBMITTED: record.created,
        "test_duration": facts.get("seconds", ""),
        **{name: facts[name] for name in _FOUND_BY_A_POD if name in facts},
    }
    if task.state == State.SUCCEEDED and "skipped" in facts:
        return [verdict.skipped(columns, facts["skipped"])]
    several = folder / entry.multiple_results if entry.multiple_results else None
    findings = log_scan.scan(log, entry.log_rules)
    if findings.has_gap:
        logger.warning(f"{columns['model']}: lines of its log were lost, and with them any earlier metric or error.")
    if task.state == State.FAILED and task.exit_code:
        findings = log_scan.with_last_words(findings, log)
    if task.state == State.OUT_OF_MEMORY and (key := _MEMORY_KEYS.get(block_of(record.target.backend))):
        task = replace(task, reason=f"{task.reason} with {key}")
    return verdict.judge(columns, task, findings, several, entry.needs_metric)


def _tidy_target(
    client: Client, record: Record, task: TaskStatus, entry: Entry, found: Sequence[Result], left: bool
) -> None:
    if not has(record.target.backend, "work_folder"):
        # The pods took their files with them, and the backend removes the rest.
        return
    transport = client.transport(record.target)
    if entry.results_dir:
        with tempfile.TemporaryDirectory() as scratch:
            perf_csv.append(Path(scratch, "perf.csv"), found, record.id)
            rows = Path(scratch, "perf.csv").read_bytes()
        place = shell.path(f"{entry.results_dir}/{record.id}/{task.job}")
        output = shell.word(work_folder.output_folder(record, task.job))
        log = shell.word(f"{record.work}/{work_folder.log_name(task.key)}")
        script = f"""
            mkdir -p {place} || exit
            [ ! -d {output} ] || cp -RPf {output}/. {place} || exit
            [ ! -f {output}/perf.csv ] || cp -f {output}/perf.csv {place}/perf.model.csv || exit
            rm -f {place}/perf.csv && cat > {place}/perf.csv || exit
            [ ! -e {log} ] || cp {log} {place}"""
        work_folder.checked(transport.execute(script, rows, timeout=None), f"fill {entry.results_dir}")
    # What a failure has left may explain it, or be all that remains of its work.
    if not entry.keep_model_dir and all(result.status != verdict.FAILURE for result in found):
        staging.release(entry.private_data, transport)
        if not left:
            transport.execute(f"rm -rf {shell.word(work_folder.code_folder(record, task.job))}", timeout=None)
