"""What a backend does. It knows Runs, and never a format or how records are stored."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import Run, Target
from gpuyard.core.status import State, TaskKey, TaskStatus
from gpuyard.frozen import frozen

if TYPE_CHECKING:
    from gpuyard.core.cluster_state import Cluster, RentedVm


class OutputIncomplete(GpuyardError):
    """Raised once all that could be had of a job's output has been handed over."""


# In a log, where lines may be missing.
LOG_GAP_LINE = "gpuyard: lines may be missing here"


class Submitted(dict[str, str]):
    """The scheduler's id for each job, with what the scheduler said as it took them."""

    def __init__(self, ids: Mapping[str, str], notes: Sequence[str]) -> None:
        super().__init__(ids)
        self.notes = notes


@frozen
class PollRequest:
    """The tasks of one run whose end has not been recorded."""

    record: Record
    tasks: Sequence[TaskKey]
    # Whether the backend has to leave even a job that can never run as it is.
    look_only: bool = False


@frozen
class PollResult:
    tasks: Mapping[str, Sequence[TaskStatus]]
    reached: bool = True
    # By run id, the tasks that the scheduler says it does not have. However unknown their end, they will not run.
    absent: Mapping[str, Collection[TaskKey]] = field(default_factory=dict)


def unanswered(polls: Sequence[PollRequest], reason: str) -> PollResult:
    unknown = {
        each.record.id: [TaskStatus(*task, State.UNKNOWN, None, reason) for task in each.tasks] for each in polls
    }
    return PollResult(unknown, reached=False)


def unknown_tasks(tasks: Mapping[str, Sequence[TaskStatus]]) -> dict[str, list[TaskKey]]:
    """PollResult.absent, for a backend that has a state for every task that its scheduler has."""
    return {run: [task.key for task in found if task.state == State.UNKNOWN] for run, found in tasks.items()}


@frozen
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


class Backend(Protocol):
    """Built from a Transport and a Target. The protocols below this one are optional."""

    def faults(self, run: Run, work: str) -> Sequence[str]:
        """What is wrong with the values of the options that it honours. Pure."""

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        """Return what is submitted. Pure. `images` has the target's file for each image that is named by URI."""

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        """Return the scheduler's id for each job, or "" for an incidental one that it has refused.

        Called again, it queues nothing twice.
        """

    def poll(self, polls: Sequence[PollRequest]) -> PollResult:
        """Report on every task, by run id, with one call to the scheduler."""

    def read_log(self, record: Record, task: TaskKey, offset: int) -> bytes:
        """Return the next part of a task's output, or nothing at its present end."""

    def output(self, record: Record, job: str) -> Iterator[bytes]:
        """Yield the job's JOB_OUTPUT as a tar stream, or nothing if it has none yet."""

    def cancel(self, record: Record, jobs: Sequence[str]) -> None: ...

    def release(self, record: Record) -> None:
        """Remove what only a queued or running job needs."""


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


@runtime_checkable
class ResolvesTarget(Protocol):
    def resolve_target(self, ask: bool) -> Target:
        """Fill in the defaults that hold today, so that a record still means this place after they have changed.

        Without `ask`, no other machine is asked and the place need not exist.
        """


@runtime_checkable
class Preflight(Protocol):
    def preflight(self, record: Record) -> Record:
        """Refuse a run that the target cannot hold, and fill in what only the target knows. No dry run calls this."""


@runtime_checkable
class Interactive(Protocol):
    def interactive(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Sequence[str]:
        """Put the files in place. Return the command that runs the job, given a terminal on the target."""


@runtime_checkable
class ListsNodes(Protocol):
    def nodes(self) -> Sequence[Node]: ...


@runtime_checkable
class Drains(Protocol):
    def drain(self, node: str, reason: str) -> None: ...


@runtime_checkable
class Reserves(Protocol):
    def reservation_nodes(self, name: str) -> frozenset[str]: ...


@runtime_checkable
class Surveys(Protocol):
    def survey(self) -> "Cluster":
        """Return the nodes with what they have in use, and everyone's jobs, for the monitor."""


@runtime_checkable
class KeepsArtifacts(Protocol):
    """A backend whose artifacts are not in the work folder."""

    def usable_artifacts(self, work: str) -> Collection[str]:
        """Name the artifacts that a later run can take from the run with this work folder."""


@runtime_checkable
class FindsLeftovers(Protocol):
    def has_leftovers(self, record: Record) -> bool:
        """Whether tasks of the run still go on, even if its work folder is damaged."""


@runtime_checkable
class UploadsOutput(Protocol):
    def lacks_output(self, task: TaskStatus) -> bool:
        """Whether a task has run, and the last upload of its output did not get through."""


@runtime_checkable
class RentsVms(Protocol):
    def vms(self) -> tuple[str | None, Sequence["RentedVm"]]:
        """Return the target's project, and all the VMs that gpuyard has made in it."""

    def delete_vms(self, vms: Sequence["RentedVm"]) -> None: ...
