"""The Python API. docs/reference/python.md describes it."""

import codecs
import difflib
import os
import time
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Unpack

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.options import PathText
from gpuyard.core.records import Record
from gpuyard.core.run import Run as RunSpec
from gpuyard.core.run import Target
from gpuyard.core.status import RunStatus, State, TaskStatus
from gpuyard.formats.command.build import build_run, build_target
from gpuyard.formats.command.options import Options

__all__ = ["GpuyardError", "Run", "State", "Status", "attach", "dry_run", "submit"]


@dataclass(frozen=True, kw_only=True)
class Status:
    """Of a run, or of one of its `tasks`: a job, or an index of an array."""

    name: str
    state: State
    exit_code: int | None
    reason: str
    nodes: str
    endpoint: str
    tasks: tuple["Status", ...] = ()


class Run:
    """Comes from `submit` or `attach`. The job does not depend on it, nor on this process."""

    def __init__(self, client: Client, record: Record) -> None:
        self._client = client
        self._record = record

    def __repr__(self) -> str:
        return f"gpuyard.attach({self.id!r})"

    @property
    def id(self) -> str:
        return self._record.id

    @property
    def api_key(self) -> str | None:
        """The key that was made for the run's server, until the run has ended."""
        file = self._client.key_file(self._record)
        return file.read_text().strip() if file.exists() else None

    def status(self) -> Status:
        return self._public(self._client.status(self._record))

    def wait(self, timeout: float | None = None) -> Status:
        """Return how the run ended, well or not. After `timeout` seconds raise TimeoutError, and leave it running."""
        deadline = None if timeout is None else time.monotonic() + timeout
        for status in self._client.watch(self._record, deadline):  # noqa: B007
            pass
        if deadline is not None and time.monotonic() >= deadline and (status.state.active or not status.reached):
            raise TimeoutError(f"After {timeout:g} s, run {self.id} is {status}.")
        return self._public(status)

    def logs(self, follow: bool = False, *, index: int | None = None) -> Iterator[str]:
        """Yield the output line by line, with the line ends. `index` chooses one task of an array."""
        tasks = [task for task in self._record.run.tasks if index in (None, task[1])]
        if not tasks:
            raise GpuyardError(f"Run {self.id} has no task with the index {index!r}.")
        return _lines(self._client.logs(self._record, tasks, follow))

    def cancel(self) -> Status:
        return self._public(self._client.cancel(self._record))

    def fetch(self, destination: PathText) -> Path:
        """Copy what the run has written to $GPUYARD_OUTPUT into a folder, and return that."""
        self._client.fetch_all(self._record, Path(destination))
        return Path(destination)

    def _public(self, status: RunStatus) -> Status:
        return _status(self._record.run.name, status.deciding, tuple(_status(t.label, t) for t in status.tasks))


def submit(command: Sequence[PathText], **options: Unpack[Options]) -> Run:
    """Queue a command, given as a list of its words. The options are those of `gpuyard submit`."""
    client = Client()
    return Run(client, client.submit(*_request(command, options, ask=True)))


def dry_run(command: Sequence[PathText], **options: Unpack[Options]) -> str:
    """Return what `submit` would submit. Needs no cluster."""
    return Client().dry_run(*_request(command, options, ask=False))


def attach(run_id: str) -> Run:
    """Find a run that was submitted from this machine, by its id or the start or end of that."""
    if not isinstance(run_id, str):
        raise GpuyardError(f"{run_id!r} is not a run's id. Give the text that `gpuyard list` shows.")
    client = Client()
    return Run(client, client.records.find(run_id))


def _request(command: Sequence[PathText], options: Options, ask: bool) -> tuple[RunSpec, Target, Mapping[str, str]]:
    if not _fits(command, Sequence[PathText]):
        raise GpuyardError(
            'The command has to be a list of strings, such as ["python", "train.py"]. For a shell: ["sh", "-c", TEXT].'
        )
    types = typing.get_type_hints(Options)
    for name, value in options.items():
        if name not in types:
            nearest = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(name, types, 1))
            raise TypeError(f"There is no option {name}.{nearest}")
        # The value is not shown, since it may be a secret.
        if not _fits(value, types[name]):
            wanted = str(types[name]).replace("collections.abc.", "")
            raise GpuyardError(f"The option {name} takes {wanted}, and this {type(value).__name__} is not that.")
    target, secrets = build_target(options), options.get("secrets")
    run, target = build_run([os.fspath(word) for word in command], options, target, ask=ask)
    return run, target, secrets if isinstance(secrets, Mapping) else {}


def _fits(value: Any, hint: Any) -> bool:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (UnionType, typing.Union):
        return any(_fits(value, part) for part in parts)
    # Python counts a bool as an int, and a string as a sequence of strings.
    if not isinstance(value, kind) or (kind, type(value)) == (int, bool):
        return False
    if kind is Sequence:
        return not isinstance(value, str) and all(_fits(each, parts[0]) for each in value)
    return kind is not Mapping or all(_fits(key, parts[0]) and _fits(each, parts[1]) for key, each in value.items())


def _status(name: str, task: TaskStatus, tasks: tuple[Status, ...] = ()) -> Status:
    return Status(
        name=name,
        state=task.state,
        exit_code=task.exit_code,
        reason=task.reason,
        nodes=task.nodes,
        endpoint=task.endpoint,
        tasks=tasks,
    )


def _lines(chunks: Iterator[bytes]) -> Iterator[str]:
    rest = ""
    for text in codecs.iterdecode(chunks, "utf-8", "replace"):
        *lines, rest = (rest + text).split("\n")
        yield from (f"{line}\n" for line in lines)
    if rest:
        yield rest
