"""A task's state, from its Job and its pods. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from gpuyard.backends import outcome
from gpuyard.backends.kubernetes import pods
from gpuyard.backends.kubernetes.objects import QUEUE_LABEL
from gpuyard.backends.kubernetes.pods import Pod
from gpuyard.backends.kubernetes.render import INDEX, MAIN, NOT_GATHERED, STOPPED, TIMED_OUT, pod_number
from gpuyard.core.run import Job
from gpuyard.core.status import State, TaskStatus

# start.sh takes a pod that is still pulling its image for present, so a client holds the same limit a little later.
_GATHER_SLACK_S = 60


def by_index(found: Iterable[Pod]) -> dict[int, list[Pod]]:
    """The attempts of each index, oldest first."""
    attempts = defaultdict(list)
    for pod in sorted(found, key=lambda pod: pod["metadata"]["creationTimestamp"]):
        attempts[int(pod["metadata"].get("annotations", {}).get(INDEX, 0))].append(pod)
    return dict(sorted(attempts.items()))


def nodes_of(latest: Iterable[Pod]) -> str:
    return ",".join(dict.fromkeys(pods.node_of(pod) for pod in latest if pods.has_started(pod, MAIN)))


def is_failing(made: Mapping[str, Any]) -> bool:
    return bool(pods.condition(made, "FailureTarget"))


def has_never_run(made: Mapping[str, Any], found: Sequence[Pod]) -> bool:
    counts = made.get("status", {})
    # Making a Job and resuming it are two generations. A queue that suspends it again leaves no pods, and no count.
    was_stopped = made["metadata"].get("generation", 1) > 2
    has_ended = counts.get("failed") or counts.get("succeeded") or any(map(pods.has_ended, found))
    return not (was_stopped or has_ended or nodes_of(found))


def status(job: Job, index: int | None, made: Mapping[str, Any], latest: Sequence[Pod]) -> TaskStatus:
    """`made` is the batch/v1 Job, and `latest` has the newest pod of each of the task's indices that has one."""
    number = None if index is None else pod_number(job, index)
    state, code, reason = _end(job, number, made, latest) or _progress(job, number, made, latest)
    return TaskStatus(job.name, index, state, code, reason, nodes_of(latest), made["metadata"]["name"])


def why_to_stop(job: Job, made: Mapping[str, Any], latest: Sequence[Pod], now: float) -> tuple[State, str] | None:
    """Say why to stop a job of several pods that holds GPUs and cannot succeed, if the cluster misses that."""
    running = [state[1] for pod in latest if (state := pods.container_state(pod, MAIN))[0] == "running"]
    if job.resources.nodes == 1 or is_failing(made):
        return None
    for pod in latest:
        index = int(pod["metadata"].get("annotations", {}).get(INDEX, 0))
        is_final = pods.has_ended(pod) and _has(made["status"].get("failedIndexes"), index)
        if is_final and (end := _pod_end(job, pod))[0] != State.TIMED_OUT:
            return end[0], end[2]
    waiting = [pod for pod in latest if not pods.has_started(pod, MAIN) and not pods.has_ended(pod)]
    if not running or not waiting:
        return None
    times = [*(each["startedAt"] for each in running), *(pod["metadata"]["creationTimestamp"] for pod in waiting)]
    if now - max(datetime.fromisoformat(each).timestamp() for each in times) > job.pod.gather_s + _GATHER_SLACK_S:
        return State.TIMED_OUT, f"{_not_gathered(job)}: {pods.why_waiting(waiting[0])}"
    return None


def _end(
    job: Job, index: int | None, made: Mapping[str, Any], latest: Sequence[Pod]
) -> tuple[State, int | None, str] | None:
    counts, failed = made.get("status", {}), pods.condition(made, "Failed")
    ends = [_pod_end(job, pod) for pod in sorted(latest, key=_blame) if pods.has_ended(pod)]
    bad = [end for end in ends if end[0] != State.SUCCEEDED]
    if pods.condition(made, "Complete") or (index is not None and _has(counts.get("completedIndexes"), index)):
        return next((end for end in bad if end[0] == State.OUT_OF_MEMORY), (State.SUCCEEDED, 0, ""))
    if not failed and not (index is not None and _has(counts.get("failedIndexes"), index)):
        return None
    # Before Kubernetes 1.31, a Job has failed while its other pods may still be writing.
    if any(pods.is_alive(pod) for pod in latest):
        return None
    if bad:
        # The others fail for want of the one that ran out.
        return next((end for end in bad if end[0] != State.FAILED), bad[0])
    message = str((failed or {}).get("message", ""))
    if found := re.search(r"exit code (\d+)", message):
        return _by_code(job, State.FAILED, int(found[1]), "its pod is gone")
    reason = "its pod is gone, as after an eviction or when its node was removed"
    return State.FAILED, None, f"{reason} ({message})" if message else reason


def _progress(job: Job, index: int | None, made: Mapping[str, Any], latest: Sequence[Pod]) -> tuple[State, None, str]:
    if is_failing(made) or pods.condition(made, "Failed"):
        return State.RUNNING, None, "a pod has failed, and the job is being stopped"
    if made["spec"].get("suspend") and (queue := made["metadata"].get("labels", {}).get(QUEUE_LABEL)):
        return State.PENDING, None, f"it waits in Kueue's queue {queue}"
    if made["spec"].get("suspend"):
        return State.PENDING, None, "its Job is suspended, by a queue or by a submission that broke off"
    started = [pod for pod in latest if pods.has_started(pod, MAIN)]
    wanted = job.resources.nodes
    if len(started) >= wanted:
        lost = job.pod.retries and any(pods.has_ended(pod) and _was_lost(pod) for pod in latest)
        return (State.PENDING, None, "a pod was lost") if lost else (State.RUNNING, None, "")
    waiting = [pod for pod in latest if not pods.has_started(pod, MAIN)]
    waiting.sort(key=lambda pod: bool(pods.node_of(pod)))
    why = pods.why_waiting(waiting[0]) if waiting else "it has no pod yet"
    if not waiting and index is not None and made.get("status", {}).get("active", 0) >= made["spec"]["parallelism"]:
        why = "it waits for its turn in the array"
    return State.PENDING, None, f"{len(started)} of {wanted} pods have started; {why}" if started else why


def _pod_end(job: Job, pod: Pod) -> tuple[State, int | None, str]:
    return _by_code(job, *pods.how_ended(pod, MAIN))


def _by_code(job: Job, state: State, code: int | None, reason: str) -> tuple[State, int | None, str]:
    if state == State.FAILED and code == TIMED_OUT:
        return State.TIMED_OUT, None, outcome.TIME_LIMIT
    if state == State.FAILED and code == NOT_GATHERED:
        return State.TIMED_OUT, None, _not_gathered(job)
    if code == STOPPED:
        return state, None, reason or "its pod was deleted"
    return state, code, reason


def _not_gathered(job: Job) -> str:
    return f"not all of its {job.resources.nodes} pods had started after {job.pod.gather_s} s"


def _was_lost(pod: Pod) -> bool:
    return bool(pods.condition(pod, "DisruptionTarget")) or pods.how_ended(pod, MAIN)[1] == STOPPED


def _blame(pod: Pod) -> tuple[bool, str]:
    """The first to fail by itself comes first."""
    details = pods.container_state(pod, MAIN)[1]
    was_deleted = "deletionTimestamp" in pod["metadata"] and not pods.condition(pod, "DisruptionTarget")
    return was_deleted, str(details.get("finishedAt") or "~")


def _has(indices: str | None, index: int) -> bool:
    """`indices` is such as "1,3-5"."""
    ranges = (part.partition("-") for part in (indices or "").split(",") if part)
    return any(int(first) <= index <= int(last or first) for first, _, last in ranges)
