"""What the commands do alike with a run: find it, show it, back it up and exit by its state."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard.client.backup import automatic
from gpuyard.client.client import Client
from gpuyard.client.query import seeds
from gpuyard.config import load_quietly
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.status import RunStatus, State, TaskStatus
from gpuyard.target.work_folder import output_folder

# Where --purpose leaves its value, for new_client.
PURPOSE = "gpuyard.purpose"
_MOST_ROWS = 50
_WIDEST = 40


def new_client() -> Client:
    client, context = Client(), click.get_current_context(silent=True)
    if context and PURPOSE in context.meta:
        client.labels["purpose"] = context.meta[PURPOSE]
    return client


def back_up(client: Client, *records: Record) -> None:
    """Make the automatic backup, after a submission or an end. A broken config has had its warning by now."""
    automatic(client, load_quietly(), records)


def tell_slack(client: Client, record: Record, status: RunStatus) -> None:
    """For a command that has learnt a run's status: post its end, if that is left to this machine."""
    if status.incidental and not status.state.active:
        from gpuyard.formats.experiments.run import slack

        slack.conclude(client, record, status, client.settings)


def echo_table(rows: Sequence[Sequence[str]]) -> None:
    for line in aligned(rows):
        click.echo(line)


def echo_status(record: Record, status: RunStatus) -> None:
    heading, tasks = "JOB", list(status.tasks)
    if record.run.kind == "pipeline":
        from gpuyard.formats.pipelines.run import report
        from gpuyard.formats.pipelines.run.ledger import Ledger

        heading, tasks = "STAGE", report.stages(Ledger.of(record), status.tasks)
    click.echo(printable(f"{record.id} ({record.run.name}): {status.state}"))
    rows, left_out = _rows(tasks)
    echo_table([[heading, "ID", "STATE", "EXIT", "NODES", "REASON"], *rows])
    if left_out:
        click.echo(f"{left_out:,} more tasks are not shown. For all of them: gpuyard status {record.id} --format json")


def _rows(tasks: Sequence[TaskStatus]) -> tuple[list[list[str]], int]:
    """Return the rows, and how many tasks they leave out. In a large run, an array's like tasks share a row."""
    if sum(task.index is not None for task in tasks) <= _MOST_ROWS:
        return [_row([task]) for task in tasks], 0
    groups: defaultdict[object, list[TaskStatus]] = defaultdict(list)
    for task in tasks:
        groups[task.job, task.state, task.exit_code, task.reason].append(task)
    dull = (State.SUCCEEDED, State.PENDING, State.SKIPPED)
    arrays = [key for key, group in groups.items() if group[0].index is not None]
    left_out = set(sorted(arrays, key=lambda key: groups[key][0].state in dull)[_MOST_ROWS:])
    shown = [_row(group) for key, group in groups.items() if key not in left_out]
    return shown, sum(len(groups[key]) for key in left_out)


def _row(tasks: Sequence[TaskStatus]) -> list[str]:
    task = tasks[0]
    label, nodes = task.label, task.nodes
    if len(tasks) > 1:
        label = f"{task.job}{_cut(hostlist.compress(f'n{each.index}' for each in tasks)[1:])} ({len(tasks):,} tasks)"
        places = {each.nodes for each in tasks if each.nodes}
        nodes = _cut(hostlist.compress({name for place in places for name in hostlist.expand(place)}))
    code = "-" if task.exit_code is None else str(task.exit_code)
    return [label, task.scheduler_id or "-", task.state, code, nodes or "-", task.reason]


def _cut(text: str) -> str:
    return text if len(text) <= _WIDEST else f"{text[:_WIDEST].rpartition(',')[0]},...{']' * text.endswith(']')}"


def find_job(client: Client, run_id: str | None, name: str | None) -> tuple[Record, str | None]:
    """In a pipeline the name is a stage's, which may have run in an earlier run."""
    record = client.records.find(run_id)
    if name is None or record.run.kind != "pipeline":
        return record, name
    from gpuyard.formats.pipelines.run import report

    return report.locate(client, record, name)


def find_artifact(client: Client, record: Record, name: str) -> tuple[Record, str]:
    if record.run.kind != "pipeline":
        return record, name
    from gpuyard.formats.pipelines.run import report

    return report.locate_artifact(client, record, name)


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def as_json(record: Record, status: RunStatus | None) -> dict[str, Any]:
    """Without a status, the run has just been queued."""
    described: dict[str, Any] = {
        "id": record.id,
        "name": record.run.name,
        "kind": record.run.kind,
        "created": record.created,
        "backend": record.target.backend,
        "host": record.target.host,
        "work": record.work,
        "outputs": {job.name: output_folder(record, job.name) for job in record.run.jobs},
    }
    described |= {label: record.run.labels.get(label) for label in ("purpose", "project", "config")}
    described["seeds"] = seeds(record)
    if commit := record.run.labels.get("git_commit"):
        described["git"] = {"commit": commit, "dirty": record.run.labels.get("git_dirty") == "true"}
    if status is None:
        return described
    task = status.deciding
    tasks = list(map(asdict, status.tasks))
    if record.run.kind == "pipeline":
        from gpuyard.formats.pipelines.run import report
        from gpuyard.formats.pipelines.run.ledger import Ledger

        described["stages"] = report.as_json(Ledger.of(record), record.id, status.tasks)
    return {**described, "state": task.state, "exit_code": task.exit_code, "reason": task.reason, "tasks": tasks}


def copy_out(chunks: Iterable[bytes], err: bool = False) -> None:
    for chunk in chunks:
        click.echo(chunk, nl=False, err=err)


def print_dry_run(text: str, style: str) -> None:
    echo_json({"dry_run": text}) if style == "json" else copy_out([shell.encoded(text)])


def exit_unless_good(status: RunStatus) -> None:
    if any(not task.state.active and task.state != State.SUCCEEDED for task in status.essential):
        raise SystemExit(1)
