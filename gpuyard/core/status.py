"""The states of tasks, and what they add up to for a run. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum

from gpuyard.core.run import Run
from gpuyard.frozen import frozen


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    OUT_OF_MEMORY = "out_of_memory"
    SKIPPED = "skipped"
    UNKNOWN = "unknown"

    @property
    def active(self) -> bool:
        return self in (State.PENDING, State.RUNNING)

    @property
    def ended(self) -> bool:
        """Unknown is no end, since evidence may yet turn up."""
        return not self.active and self != State.UNKNOWN


# A run is in the first of these states that any of its tasks is in.
_PRECEDENCE = (
    State.RUNNING,
    State.PENDING,
    State.FAILED,
    State.OUT_OF_MEMORY,
    State.TIMED_OUT,
    State.CANCELLED,
    State.UNKNOWN,
    State.SKIPPED,
    State.SUCCEEDED,
)

TaskKey = tuple[str, int | None]


@frozen
class TaskStatus:
    """The status of a job, or of one index of an array."""

    job: str
    index: int | None
    state: State
    exit_code: int | None = None
    reason: str = ""
    # A host range, or "" for a task that is not known to have started.
    nodes: str = ""
    scheduler_id: str = ""
    # The URL of a running server that has answered.
    endpoint: str = ""

    @property
    def key(self) -> TaskKey:
        return self.job, self.index

    @property
    def label(self) -> str:
        return self.job if self.index is None else f"{self.job}[{self.index}]"


@frozen
class RunStatus:
    tasks: tuple[TaskStatus, ...]
    # False where the target could not be asked, so that unknown tasks may well be running.
    reached: bool = True
    # Jobs whose tasks are listed, but have no say in the run's state.
    incidental: frozenset[str] = frozenset()
    # Tasks that the scheduler does not have, and that are not on their way to it.
    absent: frozenset[TaskKey] = frozenset()

    @property
    def is_over(self) -> bool:
        """Whether no task runs or may yet start, even if the end of some is unknown."""
        return all(task.state.ended or (not task.state.active and task.key in self.absent) for task in self.tasks)

    @property
    def essential(self) -> Sequence[TaskStatus]:
        return [task for task in self.tasks if task.job not in self.incidental] or self.tasks

    @property
    def deciding(self) -> TaskStatus:
        """The task whose state, reason and exit code stand for the run."""
        return min(self.essential, key=lambda task: _PRECEDENCE.index(task.state))

    @property
    def state(self) -> State:
        return self.deciding.state

    @property
    def counts(self) -> dict[State, int]:
        return dict(Counter(task.state for task in self.essential))

    def __str__(self) -> str:
        task = self.deciding
        words = str(task.state)
        if task.state.active and task.nodes:
            words += f" on {task.nodes}"
        if task.endpoint:
            words += f", serving at {task.endpoint}"
        if task.exit_code:
            words += f" with exit code {task.exit_code}"
        if task.index is not None and task.state in (State.FAILED, State.OUT_OF_MEMORY, State.TIMED_OUT):
            words += f": {task.label}"
        if task.reason:
            words += f": {task.reason}"
        if len(self.essential) > 1:
            words += f" ({', '.join(f'{count} {state}' for state, count in self.counts.items())})"
        return words


def with_skips(
    run: Run, tasks: Mapping[TaskKey, TaskStatus], cancelled: bool, reached: bool = True
) -> Sequence[TaskStatus]:
    """Return the tasks in the run's order. Those that a failure kept from starting are skipped."""
    # A task of which nobody could be asked may be running: a job can be found faulty after it has exited with 0.
    unstarted = (State.CANCELLED, State.SKIPPED, *[State.UNKNOWN] * reached)
    broken: set[str] = set()
    ordered = []
    for job in run.jobs:
        cause = next((name for name in job.after if name in broken), None)
        for index in job.indices:
            task = tasks[job.name, index]
            if cause and not task.nodes and task.state in unstarted:
                task = replace(task, state=State.SKIPPED, exit_code=None, reason=f"{cause} did not succeed")
            if task.state.ended and task.state != State.SUCCEEDED and not (cancelled and task.state == State.CANCELLED):
                broken.add(job.name)
            ordered.append(task)
    return ordered
