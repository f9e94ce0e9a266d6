"""One batch/v1 Job for each job. The cluster needs no client, and a client that comes by saves what there is."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ....module_utils.errors import GpuyardError
from ...jobs.extract import extract
from ...jobs.model import Job, Run, Target
from ...jobs.records import Record
from ...jobs.status import State, TaskKey, TaskStatus
from .. import work_folder
from ..base import Answer, Node, OutputIncomplete, Question, Request, unknown_tasks
from ..transports import Transport
from . import cluster, logs, objects, output, pods, refusals, render, states, submitting
from .api import Api, Object, connect
from .keeping import Attempts, Kept

# How long a pod that reads a claim may take: when someone has asked for the output, and when the run is tidied up.
_FETCH_S, _TIDY_S = 600, 30
# Of an array, so many tasks have the cluster's events searched for why they wait.
_EXPLAINED = 3
_GONE = "its Job is not in the cluster: it was never made, someone deleted it, or it ended over 14 days ago"


class Kubernetes:
    imports_images = False

    def __init__(self, transport: Transport, target: Target) -> None:
        self._transport = transport
        self._target = target
        self._read_at: dict[TaskKey, float] = {}

    @cached_property
    def _api(self) -> Api:
        return connect(self._target)

    def faults(self, run: Run, work: str) -> Sequence[str]:
        return list(refusals.faults(run))

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        return render.render(record)

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        submitting.submit(self._api, record, request, secrets)
        return {job.name: render.name_of(record, job) for job in record.run.jobs}

    def interactive(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Sequence[str]:
        raise GpuyardError("Kubernetes jobs cannot be interactive.")

    def poll(self, questions: Sequence[Question]) -> Answer:
        try:
            made, found = self._look([question.record for question in questions])
        except GpuyardError as error:
            why = str(error)
            unknown = {
                each.record.id: [TaskStatus(*task, State.UNKNOWN, None, why) for task in each.tasks]
                for each in questions
            }
            return Answer(unknown, reached=False)
        tasks: dict[str, list[TaskStatus]] = {}
        for question in questions:
            tasks[question.record.id] = []
            for job in question.record.run.jobs:
                kept, indices = Kept(question.record, job), [at for name, at in question.tasks if name == job.name]
                seen = made.get(kept.name), found(kept.name)
                tasks[question.record.id] += self._statuses(kept, indices, *seen, may_stop=not question.look_only)
        return Answer(tasks, absent=unknown_tasks(tasks))

    def _look(self, records: Sequence[Record]) -> tuple[dict[str, Object], "_Pods"]:
        """The Jobs first, so that no pod is older than what its Job says of it."""
        ids = ",".join(record.id for record in records)
        ours = f"{objects.RUN_LABEL} in ({ids})" if len(records) < 50 else objects.RUN_LABEL
        made = {each["metadata"]["name"]: each for each in self._api.find("jobs", ours)}
        return made, _Pods(self._api.find("pods", ours))

    def _statuses(
        self, kept: Kept, indices: Sequence[int | None], made: Object | None, found: Attempts, may_stop: bool
    ) -> list[TaskStatus]:
        tasks, job = [], kept.job
        latest = [each[-1] for each in found.values()]
        if may_stop and made and indices and (stop := states.why_to_stop(job, made, latest, self._api.now)):
            with contextlib.suppress(GpuyardError):
                self._stop(kept, made, found, *stop)
                made, found = None, {}
        for index in indices:
            attempts = _of_task(found, index)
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
                if about and (words := cluster.last_warning(self._api, about)) and words not in task.reason:
                    task = replace(task, reason=f"{task.reason}; {words}")
                if task.nodes:
                    kept.note("waiting", task.reason.partition("; ")[2])
            if states.is_failing(made):
                kept.save_output(self._api, attempts)
            # With every look, so that less is lost when the node starts a new log.
            kept.save_log(self._api, task.index, attempts)
            if task.state == State.RUNNING and 0 in attempts and not states.is_failing(made):
                said = self._api.log(attempts[0][-1]["metadata"]["name"], render.HELPER, limitBytes="4096")
                task = replace(task, endpoint=output.endpoint(b"".join(said)))
        return task

    def _ended(self, kept: Kept, task: TaskStatus, attempts: Attempts) -> TaskStatus:
        notes = [task.reason]
        if not kept.may_have_run(task.index, attempts):
            notes.append(kept.fact("waiting"))
        try:
            kept.save_all(self._api, task.index, attempts)
        except GpuyardError as error:
            # The Job then stays, and the next `logs` or `fetch` tries again.
            notes.append(f"its log and output are not saved yet: {error}")
        if task.state == State.FAILED and kept.says_timed_out(task.index):
            task, notes[0] = replace(task, state=State.TIMED_OUT), "it reached its time limit"
        if kept.is_saved(task.index) and (missing := kept.missing_output(task.index)):
            notes.append(f"its output is incomplete: {missing[0]}")
            if task.state == State.SUCCEEDED and kept.has_lost_files(task.index):
                task = replace(task, state=State.FAILED, exit_code=None)
                notes = ["it exited with 0, but " + "; ".join(filter(None, notes)) + f". {output.REMEDY}"]
        task = replace(task, reason="; ".join(filter(None, notes)))
        with contextlib.suppress(GpuyardError):
            kept.note_end(task)
        return task

    def read_log(self, record: Record, task: TaskKey, offset: int) -> bytes:
        kept, index = Kept(record, _job(record, task[0])), task[1]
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
            attempts = _of_task(found(kept.name), index)
            latest = [each[-1] for each in attempts.values()]
            if kept.name in made and states.status(kept.job, index, made[kept.name], latest).state.ended:
                kept.save_all(self._api, index, attempts)
            else:
                kept.save_log(self._api, index, attempts)
                are_over &= kept.name not in made
        if are_over and all(kept.end(index) for index in kept.job.indices):
            with contextlib.suppress(GpuyardError):
                self._tidy(kept)
        return are_over

    def output(self, record: Record, job: str) -> Iterator[bytes]:
        kept = Kept(record, _job(record, job))
        is_over = self._catch_up(kept, kept.job.indices)
        if is_over and kept.claim and not kept.fact("fetched"):
            self._fetch_claim(kept, _FETCH_S)
        yield from work_folder.output(self._transport, record, job)
        if not is_over:
            raise OutputIncomplete(f"On Kubernetes the output of {job} comes out when it ends. Fetch it again then.")
        if left_out := kept.fact("left-out"):
            raise OutputIncomplete(f"The output of {job} is incomplete: {'; '.join(left_out[:5])}.")
        if missing := [problem for index in kept.job.indices for problem in kept.missing_output(index)]:
            raise OutputIncomplete(f"The output of {job} is incomplete: {'; '.join(missing[:5])}. {output.REMEDY}.")

    def _fetch_claim(self, kept: Kept, patience_s: int, only_small: bool = False) -> None:
        left_out: list[str] = []
        # Another client that has fetched it may delete the claim.
        with logs.locked(kept.results):
            if kept.fact("fetched"):
                return
            chunks = output.from_claim(self._api, kept.record, kept.job, patience_s, only_small)
            extract(chunks, kept.results, left_out.append)
            kept.note("left-out", [words.removeprefix("Warning: ").rstrip(".") for words in left_out])
            kept.note("fetched")
        with contextlib.suppress(GpuyardError):
            self._tidy(kept)

    def cancel(self, record: Record, jobs: Sequence[str]) -> None:
        made, found = self._look([record])
        for name in jobs:
            kept = Kept(record, _job(record, name))
            self._stop(kept, made.get(kept.name), found(kept.name), State.CANCELLED, "")

    def _stop(self, kept: Kept, made: Object | None, found: Attempts, state: State, reason: str) -> None:
        """Delete the Job. Its pods' logs are opened first, so that their last words and their output still arrive."""
        api, followed, stopped = self._api, [], []
        for index in kept.job.indices:
            attempts = _of_task(found, index)
            latest = [each[-1] for each in attempts.values()]
            if kept.end(index):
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
                        words = logs.read(api, pod, render.MAIN, before, follow=True)
                        files = None if kept.claim else api.log(pod["metadata"]["name"], render.HELPER, follow="true")
                        followed.append((index, number, pod, words, files))
        with contextlib.suppress(GpuyardError):
            kept.note("stopping", [state, reason])
        counts = (made or {}).get("status", {})
        has_run = not made or counts.get("failed") or counts.get("succeeded") or any(task.nodes for task in stopped)
        if has_run:
            self._keep_claim(kept)
        api.delete("jobs", kept.name)
        if not has_run:
            # A claim holds nothing.
            kept.note("fetched")
        for index, number, pod, words, files in followed:
            with contextlib.suppress(GpuyardError):
                logs.add(kept.log(index), [(pod, b"".join(words), True)], marked=True)
            with contextlib.suppress(GpuyardError):
                if files:
                    kept.keep_output(number, output.parse(output.up_to_end(files)))
        for task in stopped:
            if task.nodes:
                logs.close(kept.log(task.index), 1)
            elif made:
                kept.note_no_output(task.index)
            kept.note(f"saved-{task.index}")
            kept.note_end(task)

    def _keep_claim(self, kept: Kept) -> None:
        """What is needed to fetch from a claim outlives the Job until that has been done."""
        if not kept.claim or kept.fact("fetched"):
            return
        claim, owner = render.own_claim(kept.record, kept.job), None
        if claim and self._api.get("persistentvolumeclaims", claim):
            free = self._api.patch("persistentvolumeclaims", claim, {"metadata": {"ownerReferences": None}})
            owner = objects.owned_by(free)
        if owner and kept.job.pod.pull_login and self._api.get("secrets", f"{kept.name}-pull"):
            self._api.patch("secrets", f"{kept.name}-pull", {"metadata": {"ownerReferences": owner}})

    def release(self, record: Record) -> None:
        for job in record.run.jobs:
            kept = Kept(record, job)
            is_due = kept.claim and not kept.fact("fetched") and all(map(kept.is_saved, job.indices))
            if is_due and not kept.fact("tried"):
                kept.note("tried")
                # If this fails, the claim stays for `fetch`.
                with contextlib.suppress(GpuyardError):
                    self._fetch_claim(kept, _TIDY_S, only_small=True)
            self._tidy(kept)

    def _tidy(self, kept: Kept) -> None:
        if not all(map(kept.is_saved, kept.job.indices)):
            if kept.job.secrets:
                self._api.delete("secrets", kept.name)
            return
        self._keep_claim(kept)
        self._api.delete("jobs", kept.name)
        if kept.fact("fetched") and (claim := render.own_claim(kept.record, kept.job)):
            self._api.delete("persistentvolumeclaims", claim)

    def nodes(self) -> Sequence[Node]:
        return cluster.nodes(self._api)

    def drain(self, node: str, reason: str) -> None:
        raise GpuyardError(f"gpuyard does not change the nodes of Kubernetes. An admin can run: kubectl cordon {node}")


class _Pods:
    def __init__(self, found: Sequence[Object]) -> None:
        self._by_job: dict[str, list[Object]] = {}
        for pod in found:
            self._by_job.setdefault(pod["metadata"]["labels"].get("job-name", ""), []).append(pod)

    def __call__(self, name: str) -> Attempts:
        return states.by_index(self._by_job.get(name, ()))


def _job(record: Record, name: str) -> Job:
    return next(job for job in record.run.jobs if job.name == name)


def _of_task(found: Attempts, index: int | None) -> Attempts:
    return found if index is None else {index: found[index]} if index in found else {}


def _without_job(kept: Kept, index: int | None, attempts: Attempts) -> TaskStatus:
    stopping, latest = kept.fact("stopping"), [each[-1] for each in attempts.values()]
    nodes = states.nodes_of(latest)
    if nodes and not all(map(pods.has_ended, latest)):
        return TaskStatus(kept.job.name, index, State.RUNNING, None, "its Job was deleted", nodes, kept.name)
    state, reason = (State(stopping[0]), stopping[1]) if stopping else (State.UNKNOWN, _GONE)
    return TaskStatus(kept.job.name, index, state, None, reason, nodes, kept.name)
