"""Runs as Workflows, through the Kubernetes API. Argo's server is not needed."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends import outcome
from gpuyard.backends.argo import artifacts, checks, workflow
from gpuyard.backends.argo.logs import Log
from gpuyard.backends.argo.nodes import Progress
from gpuyard.backends.argo.text import task_names, workflow_name
from gpuyard.backends.base import PollRequest, PollResult, unanswered, unknown_tasks
from gpuyard.backends.kubernetes import cluster, objects, pods
from gpuyard.backends.kubernetes.api import Object, Refused
from gpuyard.backends.kubernetes.logs import write
from gpuyard.core.history import History
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered, Request
from gpuyard.core.run import Run
from gpuyard.core.status import State, TaskKey, TaskStatus

# So that a selector stays a URL that any proxy takes.
_RUNS_AT_ONCE = 100
# How many waiting pods of a run one poll explains. Each costs two calls.
_PODS_TO_EXPLAIN = 5


class Argo(cluster.OnCluster):
    def faults(self, run: Run, work: str) -> Sequence[str]:
        return checks.faults(run)

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        return workflow.render(record)

    def submit(self, record: Record, request: Request, secrets: Mapping[str, str]) -> Mapping[str, str]:
        text, name = request.files[workflow.FILE], workflow_name(record.id)
        needed = workflow.secrets(record, secrets)
        write(Path(record.work, workflow.FILE), text)
        made = self._create(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        try:
            # An owner has to exist first. A pod that comes before its Secret waits for it.
            for secret in () if Progress(made, time.time()).ended else needed:
                self._api.create(
                    secret | {"metadata": secret["metadata"] | {"ownerReferences": objects.owned_by(made)}}
                )
        except NotAnswered:
            # The client tries again.
            raise
        except BaseException as error:
            # Also after Ctrl-C: without their Secrets, its pods would hold their GPUs and never start.
            try:
                self._api.delete("workflows", name)
            except GpuyardError:
                raise GpuyardError(
                    f"{error}\nThe Workflow is still there. Remove it: argo delete {name}".lstrip()
                ) from None
            raise
        return {job.name: name for job in record.run.jobs}

    def _create(self, document: Object) -> Object:
        try:
            return self._api.create(document)
        except Refused as error:
            if error.status == 422 and "Too many" in str(error):
                stages = len(document["spec"]["templates"]) - 1
                raise GpuyardError(
                    f"The run has {stages:,} stages, so nothing was queued. {workflow.TOO_MANY}"
                ) from None
            if error.status != 404 or "namespaces" in str(error):
                raise
            raise GpuyardError(
                "The cluster has no Argo Workflows: it does not know workflows.argoproj.io/v1alpha1. "
                "Install Argo there, or choose another cluster with --kube-context."
            ) from None

    def poll(self, polls: Sequence[PollRequest]) -> PollResult:
        ids, found = [polled.record.id for polled in polls], dict[str, Object]()
        try:
            for start in range(0, len(ids), _RUNS_AT_ONCE):
                selector = f"{objects.RUN_LABEL} in ({','.join(ids[start : start + _RUNS_AT_ONCE])})"
                found |= {each["metadata"]["name"]: each for each in self._api.find("workflows", selector)}
        except GpuyardError as error:
            return unanswered(polls, str(error))
        tasks = {each.record.id: self._answer(each, found.get(workflow_name(each.record.id))) for each in polls}
        going = {name for name, workflow in found.items() if not Progress(workflow, time.time()).ended}
        over = {run: each for run, each in tasks.items() if workflow_name(run) not in going}
        return PollResult(tasks, absent=unknown_tasks(over))

    def _answer(self, polled: PollRequest, found: Object | None) -> list[TaskStatus]:
        record = polled.record
        if not found:
            if History.of(record).cancelled:
                return [TaskStatus(*task, State.CANCELLED) for task in polled.tasks]
            reason = f"the cluster has no Workflow {workflow_name(record.id)} any more"
            return [TaskStatus(*task, State.UNKNOWN, reason=reason) for task in polled.tasks]
        progress, names = Progress(found, time.time()), task_names(record.run)
        jobs, answers, explained = record.run.by_name, [], 0
        for name, _ in polled.tasks:
            status, pod = progress.status(name, names[name]), progress.pod(names[name])
            if pod and status.state == State.CANCELLED and self._is_alive(pod):
                status = replace(status, state=State.RUNNING, exit_code=None, reason="its pod is being stopped")
            if status.state == State.SKIPPED:
                after = (progress.status(each, names[each]) for each in jobs[name].after)
                if cause := next((each.job for each in after if each.state != State.SUCCEEDED), None):
                    status = replace(status, reason=outcome.skipped(cause).reason)
            # None of this may hide the job's state. Without the note a resume runs the job again, and a log that is
            # not saved now is saved when it is read.
            with contextlib.suppress(GpuyardError):
                if status.state == State.SUCCEEDED:
                    artifacts.note(record.work, record.run, jobs[name], progress.attempt(names[name]), found["spec"])
                if pod and status.state.ended:
                    Log(record, name).gather(self._api, pod, ended=True)
                elif pod and status.state == State.PENDING and status.nodes and explained < _PODS_TO_EXPLAIN:
                    explained += 1
                    status = replace(status, reason=self._trouble(pod) or status.reason)
            answers.append(status)
        return answers

    def _is_alive(self, pod: str) -> bool:
        """Argo calls a job stopped as soon as it has asked for that."""
        try:
            found = self._api.get("pods", pod)
        except GpuyardError:
            return True
        return bool(found and pods.is_alive(found))

    def _trouble(self, pod: str) -> str:
        """Return the pod's last warning. For a volume that cannot be mounted, Argo says only "PodInitializing"."""
        found = self._api.get("pods", pod)
        return cluster.last_warning(self._api, found) if found else ""

    def read_log(self, record: Record, task: TaskKey, offset: int) -> bytes:
        return Log(record, task[0]).read(offset, lambda: self._api)

    def output(self, record: Record, job: str) -> Iterator[bytes]:
        raise GpuyardError("A job on Argo has no output folder. What it leaves is in Argo's artifact repository.")

    def cancel(self, record: Record, jobs: Sequence[str]) -> None:
        """A Workflow stops only as a whole. Unlike deleting it, this leaves its state and logs to be read."""
        try:
            self._api.patch("workflows", workflow_name(record.id), {"spec": {"shutdown": "Terminate"}})
        except Refused as error:
            if error.status != 404:
                raise

    def release(self, record: Record) -> None:
        for name in workflow.secret_names(record):
            self._api.delete("secrets", name)
        found = self._api.get("workflows", workflow_name(record.id))
        # Before the end, Argo may take a pod that vanishes for an error.
        if found and (progress := Progress(found, time.time())).ended:
            for job, task in task_names(record.run).items():
                if pod := progress.pod(task):
                    log = Log(record, job)
                    log.gather(self._api, pod, ended=True)
                    if log.is_complete:
                        self._api.delete("pods", pod)

    def usable_artifacts(self, work: str) -> frozenset[str]:
        return artifacts.usable(work)
