"""What a backend does. It knows Runs, and never a format or how records are stored."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import Run
from gpuyard.core.status import State, TaskKey, TaskStatus


class OutputIncomplete(GpuyardError):
    """Raised once all that could be had of a job's output has been handed over."""


# In a log, where lines may be missing.
LOG_GAP_LINE = "gpuyard: lines may be missing here"


class Submitted(dict[str, str]):
    """The scheduler's id for each job, with what the scheduler said as it took them."""

    def __init__(self, ids: Mapping[str, str], notes: Sequence[str]) -> None:
        super().__init__(ids)
        self.notes = notes


@dataclass(frozen=True)
class PollRequest:
    """The tasks of one run whose end has not been recorded."""

    record: Record
    tasks: Sequence[TaskKey]
    # Whether the backend has to leave even a job that can never run as it is.
    look_only: bool = False


@dataclass(frozen=True)
class PollResult:
    tasks: Mapping[str, Sequence[TaskStatus]]
    reached: bool = True
    # By run id, the tasks that the scheduler says it does not have. However unknown their end, they will not run.
    absent: Mapping[str, Collection[TaskKey]] = field(default_factory=dict)


def unknown_tasks(tasks: Mapping[str, Sequence[TaskStatus]]) -> dict[str, list[TaskKey]]:
    """PollResult.absent, for a backend that has a state for every task that its scheduler has."""
    return {run: [task.key for task in found if task.state == State.UNKNOWN] for run, found in tasks.items()}


@dataclass(frozen=True)
class Node:
    name: str
    # Whether it takes jobs, now or once its present ones have ended.
    available: bool
    state: str
    gpus: int
    partitions: Sequence[str]
    features: Sequence[str] = ()
    gpu_types: Sequence[str] = ()
    in_default_partition: bool = True
    # Whether only a maintenance reservation keeps it from taking jobs, so that it takes those of that reservation.
    only_reserved: bool = False


@runtime_checkable
class LimitsArrays(Protocol):
    """A backend whose scheduler takes arrays only up to some size."""

    def array_limit(self, ask: bool) -> int | None:
        """The most tasks that one array may have. Without `ask` it is the scheduler's default, and nothing is run."""


@runtime_checkable
class RecoversLogs(Protocol):
    """A backend that keeps a second copy of a job's logs, which takes some work on the target to read."""

    def recover_logs(self, record: Record, job: str) -> None:
        """If the job has ended and its logs lack lines, have `read_log` give the copy."""


class Backend(Protocol):
    """Built from a Transport and a Target."""

    def faults(self, run: Run, work: str) -> Sequence[str]:
        """What it cannot run as asked. Pure."""

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        """Pure. `images` has the file on the target for each image that the run names by URI."""

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        """Return the scheduler's id for each job, or "" for an incidental one that it has refused.

        Called again, it queues nothing twice.
        """

    def interactive(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Sequence[str]:
        """Put the files in place. Return the command that runs the job, given a terminal on the target."""

    def poll(self, polls: Sequence[PollRequest]) -> PollResult:
        """Report on every task, by run id, with one call to the scheduler."""

    def read_log(self, record: Record, task: TaskKey, offset: int) -> bytes:
        """Return the next part of a task's output, or nothing at its present end."""

    def output(self, record: Record, job: str) -> Iterator[bytes]:
        """Yield the job's JOB_OUTPUT as a tar stream, or nothing if it has none yet."""

    def cancel(self, record: Record, jobs: Sequence[str]) -> None: ...

    def release(self, record: Record) -> None:
        """Remove what only a queued or running job needs."""

    def nodes(self) -> Sequence[Node]: ...

    def drain(self, node: str, reason: str) -> None: ...
