"""What a run's events add up to."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.records import Record
from gpuyard.core.run import Run
from gpuyard.core.status import RunStatus, State, TaskKey, TaskStatus, with_skips
from gpuyard.frozen import frozen

REFUSED = "the scheduler refused it, and the run goes on without"


@frozen
class History:
    run: Run
    # The scheduler's id for each job, once the submission is known to have gone through.
    ids: Mapping[str, str]
    ended: Mapping[TaskKey, TaskStatus]
    cancelled: bool

    @classmethod
    def of(cls, record: Record) -> "History":
        ids: dict[str, str] = {}
        ended: dict[TaskKey, TaskStatus] = {}
        rejected: dict[TaskKey, str] = {}
        cancelled = False
        try:
            for event in record.events():
                cancelled |= event["kind"] == "cancelled"
                ids |= event["ids"] if event["kind"] == "submitted" else {}
                for stored in event["tasks"] if event["kind"] == "ended" else ():
                    task = TaskStatus(**{**stored, "state": State(stored["state"])})
                    # The first witness saw the most: Slurm forgets.
                    ended.setdefault(task.key, task)
                # A format has found fault with what a job left, although that exited with 0.
                for index in event.get("indices", [None]) if event["kind"] == "rejected" else ():
                    if (key := (event["job"], index)) in ended:
                        rejected[key] = event["reason"]
                # A ranking by corrected rules withdraws the faults that it does not find again.
                if event["kind"] == "ranked":
                    faulty = set(map(tuple, event["without_result"]))
                    rejected = {key: reason for key, reason in rejected.items() if key in faulty}
        except (KeyError, TypeError, ValueError) as error:
            raise GpuyardError(f"{record.folder}/events holds a damaged file ({error!r}). Move it away.") from None
        ended |= {key: replace(ended[key], state=State.FAILED, reason=reason) for key, reason in rejected.items()}
        for job in record.run.jobs:
            for index in job.indices if job.incidental and ids.get(job.name) == "" else ():
                ended.setdefault((job.name, index), TaskStatus(job.name, index, State.FAILED, None, REFUSED))
        return cls(record.run, ids, ended, cancelled)

    @property
    def open_tasks(self) -> list[TaskKey]:
        return [task for task in self.run.tasks if task not in self.ended]

    def unreached(self, why: str) -> RunStatus:
        """Return the status of a run whose open tasks cannot be asked after."""
        unknown = [TaskStatus(*task, State.UNKNOWN, reason=why) for task in self.open_tasks]
        return self.status(unknown, reached=not unknown)

    def status(self, fresh: Iterable[TaskStatus] = (), reached: bool = True) -> RunStatus:
        tasks = {task.key: replace(task, scheduler_id=self.ids.get(task.job, task.scheduler_id)) for task in fresh}
        incidental = frozenset(job.name for job in self.run.jobs if job.incidental)
        return RunStatus(
            tuple(with_skips(self.run, tasks | dict(self.ended), self.cancelled, reached)), reached, incidental
        )
