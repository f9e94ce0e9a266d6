"""What the VMs' reports and Google's list of VMs add up to. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker.plan import (
    NOT_UPLOADED,
    JobPlan,
    merged,
    task_name,
)

from gpuyard.backends import outcome
from gpuyard.core.status import State, TaskStatus

Reports = Mapping[str, Mapping[str, Any]]
_GONE = "is gone: it was preempted"


@dataclass(frozen=True)
class Evidence:
    """What is known of a run, gathered in this order so that a VM which ends or starts meanwhile is not lost."""

    submitted: bool
    # The VMs that had reported.
    born: Collection[str]
    # The run's VMs that exist, by whether they still work or at least shut down. None if Google did not say.
    vms: Mapping[str, bool] | None
    reports: Reports
    cancelled: bool = False


def states(jobs: Sequence[JobPlan], seen: Evidence) -> list[TaskStatus]:
    entries, tasks, broken = merged(seen.reports), [], set[str]()
    for job in jobs:
        cause = next((name for name in job.after if name in broken), None)
        for index in job.indices:
            entry = entries.get(task_name(job.name, index))
            if entry and entry["state"] != "running":
                task = TaskStatus(job.name, index, State(entry["state"]), entry["code"], entry["reason"], entry["vm"])
            elif cause and not entry and not seen.cancelled:
                task = TaskStatus(job.name, index, *outcome.skipped(cause))
            else:
                state, reason = _unfinished(job.vm_of(index), bool(entry), job is jobs[0], seen)
                task = TaskStatus(job.name, index, state, reason=reason, nodes=job.vm_of(index) if entry else "")
            if task.state.ended and task.state != State.SUCCEEDED:
                broken.add(job.name)
            tasks.append(task)
    return tasks


def lacks_output(task: TaskStatus) -> bool:
    """Whether a task has run, and its last upload did not get through."""
    return bool(task.nodes) and any(mark in task.reason for mark in (_GONE, NOT_UPLOADED))


def _unfinished(vm: str, started: bool, first: bool, seen: Evidence) -> tuple[State, str]:
    if seen.vms is None:
        return State.UNKNOWN, "Compute Engine could not be asked"
    any_works = any(seen.vms.values())
    if seen.vms.get(vm) or (any_works and vm not in seen.born):
        waits = "" if vm in seen.reports else "its VM is starting" if vm in seen.vms else "it waits for its VM"
        return (State.RUNNING, "") if started else (State.PENDING, waits)
    if seen.cancelled:
        return State.CANCELLED, ""
    if not seen.submitted and vm not in seen.born and (first or not seen.born):
        return State.UNKNOWN, "its submission did not finish, and it has no VM"
    if vm in seen.reports:
        return State.FAILED, f"its VM {vm} {_GONE}, deleted, or reached its maximum run time"
    if first:
        return State.FAILED, f"its VM {vm} ended without a report: it was preempted, or may not use the bucket"
    return State.FAILED, f"its VM {vm} never reported, and the run has no VM left to start it"
