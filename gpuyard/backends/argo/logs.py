"""A job's output, gathered from its pod into the work folder, where it outlasts the Workflow."""

import time
from collections.abc import Callable
from pathlib import Path

from gpuyard.backends.argo.nodes import Progress
from gpuyard.backends.argo.text import task_names, workflow_name
from gpuyard.backends.base import LOG_GAP_LINE
from gpuyard.backends.kubernetes import logs, pods
from gpuyard.backends.kubernetes.api import Api
from gpuyard.core.history import History
from gpuyard.core.records import Record
from gpuyard.core.status import State

_CONTAINER = "main"


class Log:
    def __init__(self, record: Record, job: str) -> None:
        self._record, self._job = record, job
        self._file = Path(record.work, "logs", f"{job}.log")
        self._end_mark = self._file.with_name(f".{job}.complete")

    @property
    def is_complete(self) -> bool:
        return self._end_mark.exists()

    def read(self, offset: int, api: Callable[[], Api]) -> bytes:
        """The cluster is asked only once all that is here has been read."""
        if (part := logs.part(self._file, offset)) or self.is_complete:
            return part
        known = History.of(self._record).ended.get((self._job, None))
        if known and not known.nodes and known.state != State.SUCCEEDED:
            return b""
        name, task = workflow_name(self._record.id), task_names(self._record.run)[self._job]
        if not (workflow := api().get("workflows", name)):
            self._finish(f"the Workflow {name} was deleted before the log was saved")
        elif (progress := Progress(workflow, time.time())).unreadable:
            self._finish(f"{progress.unreadable}. Try `argo logs {name}`")
        elif pod := progress.pod(task):
            self.gather(api(), pod, progress.status(self._job, task).state.ended)
        return logs.part(self._file, offset)

    def gather(self, api: Api, pod: str, ended: bool) -> None:
        """Argo has a job's node before its pod, and calls a job that it stops `ended` while its container runs."""
        if self.is_complete:
            return
        if found := api.get("pods", pod):
            logs.save(api, self._file, [found], _CONTAINER)
            if ended and (pods.has_ended(found) or pods.container_state(found, _CONTAINER)[0] == "terminated"):
                self._finish()
        elif ended:
            self._finish(f"the pod {pod} was deleted before all of its log was saved")

    def _finish(self, why_incomplete: str = "") -> None:
        """The reason goes in the log, since an error would end a wait for the other jobs."""
        with logs.locked(self._file):
            if not self.is_complete:
                with self._file.open("a", encoding="utf-8") as stream:
                    stream.write(why_incomplete and f"{LOG_GAP_LINE}: {why_incomplete}.\n")
                self._end_mark.touch()
