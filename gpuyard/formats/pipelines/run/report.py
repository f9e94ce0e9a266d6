"""A pipeline's run by its stages, including those that an earlier run did."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.records import Record
from gpuyard.core.status import RunStatus, State, TaskStatus
from gpuyard.formats.pipelines.run.ledger import Ledger
from gpuyard.log import logger

# A progress bar may never end its line.
_LONGEST_LINE = 4096
# A shorter wait between two stages is not worth a line.
_NOTABLE_WAIT_S = 5


def some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) < 7 else f"{', '.join(names[:5])} and {len(names) - 5:,} more"


def stages(ledger: Ledger, own: Sequence[TaskStatus]) -> list[TaskStatus]:
    """Return the status of every stage, kept ones too, with the stage's name as `job`."""
    tasks = {task.job: task for task in own}
    names = {entry.job: name for name, entry in ledger.stages.items() if not entry.run}
    return [
        TaskStatus(name, None, State.SUCCEEDED, 0, f"kept from run {entry.run}")
        if entry.run
        else _as_stage(tasks[entry.job], names)
        for name, entry in ledger.stages.items()
    ]


def _as_stage(task: TaskStatus, names: Mapping[str, str]) -> TaskStatus:
    """Replace job names by stage names, also in the reason for a skip. `names` has each job's stage."""
    cause, space, rest = task.reason.partition(" ")
    named = task.state == State.SKIPPED and rest == "did not succeed"
    reason = names.get(cause, cause) + space + rest if named else task.reason
    return replace(task, job=names[task.job], reason=reason)


def passed(status: RunStatus) -> bool:
    return all(task.state == State.SUCCEEDED for task in status.tasks)


def as_json(ledger: Ledger, run_id: str, own: Sequence[TaskStatus]) -> list[dict[str, Any]]:
    entries = ledger.stages
    return [
        {
            "name": task.job,
            "job": entries[task.job].job,
            "run": entries[task.job].run or run_id,
            "state": str(task.state),
            "exit_code": task.exit_code,
            "reason": task.reason,
            "nodes": task.nodes,
        }
        for task in stages(ledger, own)
    ]


def state_line(task: TaskStatus) -> str:
    return f"{task.job}: {RunStatus((task,))}"


def locate(client: Client, record: Record, name: str) -> tuple[Record, str]:
    """Return the run in which a stage ran, and its job there. A job's name does as well."""
    entries = Ledger.of(record).stages
    entry = entries.get(name) or next((each for each in entries.values() if each.job == name), None)
    if not entry:
        raise GpuyardError(f'Run {record.id} has no stage "{name}". It has: {some(list(entries))}.')
    return client.records.find(entry.run) if entry.run else record, entry.job


def locate_artifact(client: Client, record: Record, name: str) -> tuple[Record, str]:
    """Return the run that made an artifact, and the name that it is stored by."""
    entries = Ledger.of(record).stages.values()
    for entry in entries:
        if name in entry.artifacts:
            return client.records.find(entry.run) if entry.run else record, entry.artifacts[name]
    known = some([each for entry in entries for each in entry.artifacts]) or "none"
    raise GpuyardError(f'Run {record.id} has no artifact "{name}". It has: {known}.')


def artifact_names(record: Record) -> list[str]:
    """Return the names of all artifacts, including those of stages that were kept."""
    return [name for entry in Ledger.of(record).stages.values() for name in entry.artifacts]


def follow(client: Client, record: Record, show: Callable[[bytes], None] | None) -> RunStatus:
    """Wait for the end. `show` gets whole lines of output as they come, each after its stage's name."""
    names = {entry.job: name for name, entry in Ledger.of(record).stages.items() if not entry.run}
    outputs = {job: _Output(name) for job, name in names.items()}
    begun: set[str] = set()
    ended: set[str] = set()
    last, since, said = "", 0.0, ""
    for status in client.watch(record, quiet=True):
        if str(status) != last:
            last, since = str(status), time.monotonic()
        elif status.state != State.RUNNING and last != said and time.monotonic() - since > _NOTABLE_WAIT_S:
            logger.info(f"{record.id}: {(said := last)}")
        for task in status.tasks:
            if task.job in ended or task.state in (State.PENDING, State.UNKNOWN):
                continue
            if task.state == State.RUNNING and task.job not in begun:
                begun.add(task.job)
                logger.info(state_line(_as_stage(task, names)))
            try:
                if show and task.state != State.SKIPPED:
                    output = outputs[task.job]
                    for lines in output.lines(client.log(record, task.job, offset=output.offset), task.state.ended):
                        show(lines)
            except GpuyardError as error:
                # While it runs, the next round tries again.
                if task.state.ended:
                    logger.warning(f"the output of {names[task.job]} may be incomplete. {error}")
            if task.state.ended:
                ended.add(task.job)
                logger.info(state_line(_as_stage(task, names)))
    return status


class _Output:
    def __init__(self, stage: str) -> None:
        self.offset = 0
        self._prefix = f"[{stage if stage.isprintable() else ascii(stage)}] ".encode()
        self._held = b""

    def lines(self, chunks: Iterator[bytes], last: bool) -> Iterator[bytes]:
        for chunk in chunks:
            self.offset += len(chunk)
            *whole, self._held = (self._held + chunk).split(b"\n")
            yield b"".join(self._prefix + line + b"\n" for line in whole)
            if len(self._held) > _LONGEST_LINE:
                yield self._rest()
        if last and self._held:
            yield self._rest()

    def _rest(self) -> bytes:
        held, self._held = self._held, b""
        return self._prefix + held + b"\n"
