"""Read tasks' logs. From a work folder they come as one stream, however many and however large they are."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from gpuyard.backends.base import Backend
from gpuyard.backends.registry import has
from gpuyard.core.history import History
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered
from gpuyard.core.status import RunStatus, State, TaskKey, TaskStatus
from gpuyard.target import work_folder_logs
from gpuyard.target.transports import Transport
from gpuyard.target.transports.base import Streaming


class Logs:
    def __init__(
        self, record: Record, backend: Backend, transport: Transport, watch: Callable[[], Iterable[RunStatus]]
    ) -> None:
        self._record, self._backend, self._watch = record, backend, watch
        streams = has(record.target.backend, "work_folder")
        self._stream = transport if streams and isinstance(transport, Streaming) else None

    def of_task(self, task: TaskKey, follow: bool, offset: int = 0) -> Iterator[bytes]:
        unanswered: NotAnswered | None = None
        # What is there comes first, since a scheduler may be slow to answer.
        for status in itertools.chain([None], self._watch() if follow else ()):
            try:
                for chunk in self._so_far(task, offset):
                    offset += len(chunk)
                    yield chunk
            except NotAnswered as error:
                unanswered = error
                continue
            unanswered = None
            if status and any(each.key == task and each.state.ended for each in status.tasks):
                break
        if unanswered:
            raise unanswered

    def of_tasks(self, tasks: Sequence[TaskKey], follow: bool, heard: set[TaskKey]) -> Iterator[bytes]:
        """Each of several gets a heading. `heard` gains those that have printed something."""
        previous, last = None, b"\n"
        for task, chunk in self._in_order(tasks, follow):
            if task != previous and len(tasks) > 1:
                heading = f"==> {TaskStatus(*task, State.UNKNOWN).label} <==\n".encode()
                yield (last := heading if last.endswith(b"\n") else b"\n" + heading)
            previous = task
            if chunk:
                heard.add(task)
                yield (last := chunk)

    def _in_order(self, tasks: Sequence[TaskKey], follow: bool) -> Iterator[tuple[TaskKey, bytes]]:
        """Every task has at least one chunk, which may be empty."""
        while tasks:
            # So a large array does not ask the scheduler once for each task.
            ended = History.of(self._record).ended if follow else {}
            settled = list(itertools.takewhile(ended.__contains__, tasks)) if follow else tasks
            if self._stream and len(settled) > 1:
                yield from work_folder_logs.of_tasks(self._stream, self._record, settled)
            else:
                for task in settled or tasks[:1]:
                    yield task, b""
                    yield from ((task, chunk) for chunk in self.of_task(task, follow=not settled))
            tasks = tasks[len(settled) or 1 :]

    def _so_far(self, task: TaskKey, offset: int) -> Iterator[bytes]:
        if self._stream:
            yield from work_folder_logs.of_task(self._stream, self._record, task, offset)
            return
        while chunk := self._backend.read_log(self._record, task, offset):
            offset += len(chunk)
            yield chunk
