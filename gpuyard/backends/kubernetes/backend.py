"""One batch/v1 Job for each job. The cluster needs no client, and a client that comes by saves what there is."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends import outcome
from gpuyard.backends.base import OutputIncomplete, PollRequest, PollResult, unanswered, unknown_tasks
from gpuyard.backends.kubernetes import (
    checks,
    claims,
    cleanup,
    cluster,
    creation,
    logs,
    objects,
    output,
    pods,
    render,
    states,
)
from gpuyard.backends.kubernetes.api import Object
from gpuyard.backends.kubernetes.local_copy import Attempts, Kept
from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import Run, Target
from gpuyard.core.status import State, TaskKey, TaskStatus
from gpuyard.log import logger
from gpuyard.target import work_folder
from gpuyard.target.transports import Transport

# For how many tasks of an array the cluster's events are searched for why they wait.
_EXPLAINED = 3
_GONE = "its Job is not in the cluster: it was never made, someone deleted it, or it ended over 14 days ago"


class Kubernetes(cluster.OnCluster):
    def __init__(self, transport: Transport, target: Target) -> None:
        super().__init__(transport, target)
        self._read_at: dict[TaskKey, float] = {}
        # The tasks whose log is being read from the claim's copy.
        self._reads_whole: set[TaskKey] = set()

    def preflight(self, record: Record) -> Record:
        record = super().preflight(record)
        if any(render.own_claim(record, job) for job in record.run.jobs):
            for warning in claims.unfetched(self._api):
                logger.warning(warning)
            claims.require_storage(self._api, record)
        return record

    def faults(self, run: Run, work: str) -> Sequence[str]:
        return checks.faults(run)

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        return render.render(record)

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        creation.submit(self._api, record, request, secrets)
        return {job.name: render.name_of(record, job) for job in record.run.jobs}

    def poll(self, polls: Sequence[PollRequest]) -> PollResult:
        try:
            made, found = self._look([polled.record for polled in polls])
        except GpuyardError as error:
            return unanswered(polls, str(error))
        tasks: dict[str, list[TaskStatus]] = {}
        for polled in polls:
            tasks[polled.record.id] = []
            for job in polled.record.run.jobs:
                kept, indices = Kept(polled.record, job), [at for name, at in polled.tasks if name == job.name]
                seen = made.get(kept.name), found.get(kept.name, {})
                tasks[polled.record.id] += self._statuses(kept, indices, *seen, may_stop=not polled.look_only)
        return PollResult(tasks, absent=unknown_tasks(tasks))

    def _look(self, records: Sequence[Record]) -> tuple[dict[str, Object], Mapping[str, Attempts]]:
        """Return the Jobs and their pods, by name. Jobs come first, so no pod is older than its Job's status."""
        ids = ",".join(record.id for record in records)
        ours = f"{objects.RUN_LABEL} in ({ids})" if len(records) < 50 else objects.RUN_LABEL
        made = {each["metadata"]["name"]: each for each in self._api.find("jobs", ours)}
        by_job = defaultdict(list)
        for pod in self._api.find("pods", ours):
            by_job[pod["metadata"]["labels"].get("job-name", "")].append(pod)
        return made, {name: states.by_index(found) for name, found in by_job.items()}

    def _statuses(
        self, kept: Kept, indices: Sequence[int | None], made: Object | None, found: Attempts, may_stop: bool
    ) -> list[TaskStatus]:
        tasks, job = [], kept.job
        latest = [each[-1] for each in found.values()]
        if may_stop and made and indices and (stop := states.why_to_stop(job, made, latest, self._api.now)):
            with contextlib.suppress(GpuyardError):
                self._stop(kept, made, found, *stop)
                made = None
        for index in indices:
            attempts = _of_task(kept, found, index)
            if end := kept.end(index):
                tasks.append(end)
            elif made is None:
                tasks.append(_without_job(kept, index, attempts))
            else:
                task = states.status(job, index, made, [each[-1] for each in attempts.values()])
                if task.state.ended:
                    task = self._ended(kept, task, attempts)
                elif index is None or (task.state == State.PENDING and len(tasks) < _EXPLAINED):
                    task = self._under_way(kept, task, made, attempts)
                tasks.append(task)
        return tasks

    def _under_way(self, kept: Kept, task: TaskStatus, made: Object, attempts: Attempts) -> TaskStatus:
        """A node that does not answer for its logs says nothing about the job."""
        latest = [each[-1] for each in attempts.values()]
        with contextlib.suppress(GpuyardError):
            if task.state == State.PENDING:
                starting = [pod for pod in latest if pods.node_of(pod) and not pods.has_started(pod, render.MAIN)]
                about = made if len(latest) < kept.job.resources.nodes else starting[0] if starting else None
                warning = cluster.last_warning(self._api, about) if about else ""
                if not warning and not starting and kept.claim:
                    warning = claims.why_unbound(self._api, kept.claim)
                if warning and warning not in task.reason:
                    task = replace(task, reason=f"{task.reason}; {warning}")
                if task.nodes:
                    kept.note("waiting", task.reason.partition("; ")[2])
            if states.is_failing(made):
                kept.save_output(self._api, attempts)
            # With every look, so that less is lost when the node starts a new log.
            kept.save_log(self._api, task.index, attempts)
            if task.state == State.RUNNING and task.index is None and 0 in attempts and not states.is_failing(made):
                helper_log = self._api.log(attempts[0][-1]["metadata"]["name"], render.HELPER, limitBytes="4096")
                task = replace(task, endpoint=output.endpoint(b"".join(helper_log)))
        return task

    def _ended(self, kept: Kept, task: TaskStatus, attempts: Attempts) -> TaskStatus:
        notes = [task.reason]
        if not (may_have_run := kept.may_have_run(task.index, attempts)):
            notes.append(kept.fact("waiting"))
        try:
            kept.save_all(self._api, task.index, attempts)
        except GpuyardError as error:
            # The Job then stays, and the next `logs` or `fetch` tries again.
            notes.append(f"its log and output are not saved yet: {error}")
        if task.state == State.FAILED and kept.says_timed_out(task.index):
            task, notes[0] = replace(task, state=State.TIMED_OUT), outcome.TIME_LIMIT
        try:
            lost, is_known = self._lost_output(kept, task.index), bool(kept.claim) or kept.is_saved(task.index)
        except GpuyardError as error:
            notes.append(str(error))
            lost, is_known = "", False
        reason = "; ".join(filter(None, (*notes, lost)))
        if task.state == State.SUCCEEDED and (lost or not is_known):
            state = State.FAILED if lost else State.UNKNOWN
            task, reason = replace(task, state=state, exit_code=None), f"it exited with 0, but {reason}"
        elif may_have_run and not lost and _stays_on_claim(kept, task.index):
            reason += f"{'; ' * bool(reason)}the claim {kept.claim} keeps its results until `gpuyard fetch` has them"
        task = replace(task, reason=reason)
        with contextlib.suppress(GpuyardError):
            if task.state.ended:
                kept.note_end(task)
        return task

    def _lost_output(self, kept: Kept, index: int | None) -> str:
        if not kept.claim:
            missing = kept.missing_output(index) if kept.is_saved(index) else ()
            return f"its output is incomplete: {missing[0]}. {output.REMEDY}" if missing else ""
        # In this order, since another client notes its fetch and then deletes the claim.
        if kept.size_kib([index]) != 0 and claims.phase(self._api, kept.claim) == "Lost" and kept.lacks_output:
            return f"the claim {kept.claim}, which held its output, is gone"
        return ""

    def recover_logs(self, record: Record, job: str) -> None:
        kept = Kept(record, record.run.by_name[job])
        if kept.claim and self._catch_up(kept, kept.job.indices) and kept.lacks_logs:
            cleanup.fetch_logs(self._api, kept)
        self._tidy_if_ended(kept)

    def read_log(self, record: Record, task: TaskKey, offset: int) -> bytes:
        """This changes nothing in the cluster."""
        kept, index = Kept(record, record.run.by_name[task[0]]), task[1]
        if offset == 0 and kept.whole_log(index).exists():
            self._reads_whole.add(task)
        if task in self._reads_whole:
            return logs.part(kept.whole_log(index), offset)
        part = work_folder.read_log(self._transport, record, task, offset)
        # Not again at once, or the log of a job that prints all the time would have no end.
        if part or kept.is_saved(index) or time.monotonic() < self._read_at.get(task, 0) + 0.4:
            return part
        self._catch_up(kept, [index])
        part = work_folder.read_log(self._transport, record, task, offset)
        self._read_at[task] = time.monotonic()
        return part

    def _catch_up(self, kept: Kept, indices: Sequence[int | None]) -> bool:
        """Save what is not saved yet. Return whether all of these tasks have ended."""
        if not (indices := [index for index in indices if not kept.is_saved(index)]):
            return True
        made, found = self._look([kept.record])
        are_over = True
        for index in indices:
            attempts = _of_task(kept, found.get(kept.name, {}), index)
            latest = [each[-1] for each in attempts.values()]
            if kept.name in made:
                has_ended = states.status(kept.job, index, made[kept.name], latest).state.ended
            elif _without_job(kept, index, attempts).state.active:
                has_ended = False
            elif kept.is_saved(index) or not kept.fact("submitted"):
                continue
            else:
                has_ended = True
            (kept.save_all if has_ended else kept.save_log)(self._api, index, attempts)
            are_over &= has_ended
        return are_over

    def _tidy_if_ended(self, kept: Kept) -> None:
        """Remove a job's objects, unless its Job is still the only evidence of how a task ended."""
        if not kept.is_over or kept.fact("tidied"):
            return
        with contextlib.suppress(GpuyardError):
            if all(map(kept.end, kept.job.indices)) or not self._api.get("jobs", kept.name):
                cleanup.tidy(self._api, kept)

    def output(self, record: Record, job: str) -> Iterator[bytes]:
        kept = Kept(record, record.run.by_name[job])
        is_over = self._catch_up(kept, kept.job.indices)
        if is_over and kept.lacks_output:
            cleanup.fetch_output(self._api, kept)
        if is_over and kept.lacks_logs:
            # The claim then stays, and `logs` tries again.
            with contextlib.suppress(GpuyardError):
                cleanup.fetch_logs(self._api, kept)
        self._tidy_if_ended(kept)
        yield from work_folder.output(self._transport, record, job)
        if not is_over:
            raise OutputIncomplete(f"On Kubernetes the output of {job} comes out when it ends. Fetch it again then.")
        if left_out := kept.fact("left-out"):
            raise OutputIncomplete(f"The output of {job} is incomplete: {'; '.join(left_out[:5])}.")
        if missing := [problem for index in kept.job.indices for problem in kept.missing_output(index)]:
            raise OutputIncomplete(f"The output of {job} is incomplete: {'; '.join(missing[:5])}. {output.REMEDY}.")

    def cancel(self, record: Record, jobs: Sequence[str]) -> None:
        made, found = self._look([record])
        for name in jobs:
            kept = Kept(record, record.run.by_name[name])
            self._stop(kept, made.get(kept.name), found.get(kept.name, {}), State.CANCELLED, "")

    def _stop(self, kept: Kept, made: Object | None, found: Attempts, state: State, reason: str) -> None:
        """Delete the Job. Its pods' logs are opened first, so that their last lines and their output still arrive."""
        api, followed, stopped = self._api, [], []
        for index in kept.job.indices:
            attempts = _of_task(kept, found, index)
            latest = [each[-1] for each in attempts.values()]
            if kept.end(index) or (not made and kept.end(index, "stopped")):
                continue
            if made and (task := states.status(kept.job, index, made, latest)).state.ended:
                self._ended(kept, task, attempts)
                continue
            stopped.append(TaskStatus(kept.job.name, index, state, None, reason, states.nodes_of(latest), kept.name))
            # Neither a node that does not answer nor a full disk may keep a job from being stopped.
            with contextlib.suppress(GpuyardError):
                kept.save_log(api, index, attempts)
                before = logs.cursors(kept.log(index))
                for number, (*_, pod) in attempts.items():
                    if pods.has_started(pod, render.MAIN):
                        chunks = logs.read(api, pod, render.MAIN, before, follow=True)
                        files = None if kept.claim else api.log(pod["metadata"]["name"], render.HELPER, follow="true")
                        followed.append((index, number, pod, chunks, files))
        with contextlib.suppress(GpuyardError):
            for task in stopped:
                kept.note_end(task, "stopped")
        cleanup.keep_claim(api, kept)
        api.delete("jobs", kept.name)
        if made and states.has_never_run(made, [pod for each in found.values() for pod in each]):
            # So no pod has to read the claim, which one whose image cannot be pulled never would.
            with contextlib.suppress(GpuyardError):
                kept.note("unused")
        for index, number, pod, chunks, files in followed:
            with contextlib.suppress(GpuyardError):
                logs.add(kept.log(index), [(pod, b"".join(chunks), True)], marked=True)
            with contextlib.suppress(GpuyardError):
                if files:
                    kept.keep_output(number, output.parse(output.up_to_end(files)))

    def release(self, record: Record) -> None:
        """Every job's secrets go before anything is fetched. What cannot be had at once stays for `fetch`."""
        jobs = [Kept(record, job) for job in record.run.jobs]
        for kept in jobs:
            cleanup.tidy(self._api, kept)
        for kept in jobs:
            cleanup.fetch_if_small(self._api, kept)


def _of_task(kept: Kept, found: Attempts, index: int | None) -> Attempts:
    return {number: found[number] for number in kept.numbers(index) if number in found}


def _stays_on_claim(kept: Kept, index: int | None) -> bool:
    is_large = kept.lacks_output and not cleanup.is_small(kept.size_kib([index]))
    return bool(kept.own_claim) and (is_large or kept.lacks_lines(index))


def _without_job(kept: Kept, index: int | None, attempts: Attempts) -> TaskStatus:
    """A task has not ended while a node still has one of its pods. The end of one that we stopped is noted here."""
    stopped, found = kept.end(index, "stopped"), [pod for each in attempts.values() for pod in each]
    task = TaskStatus(kept.job.name, index, State.UNKNOWN, None, _GONE, states.nodes_of(found), kept.name)
    if any(map(pods.is_alive, found)):
        return replace(task, state=State.RUNNING, reason="its Job was deleted, and its pods are being stopped")
    if not stopped:
        has_claim = kept.own_claim and kept.fact("submitted") and kept.lacks_output
        return replace(task, reason=_GONE + "; `gpuyard fetch` brings what its claim holds" * bool(has_claim))
    with contextlib.suppress(GpuyardError):
        kept.close(index, 1 if stopped.nodes or task.nodes else 0)
        kept.note_end(stopped)
    return stopped
