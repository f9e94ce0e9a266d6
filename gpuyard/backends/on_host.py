"""What the backends have in common whose jobs write to a work folder, which a shell on the target can read."""

from collections.abc import Iterator

from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.run import Target
from gpuyard.core.status import TaskKey
from gpuyard.target import work_folder
from gpuyard.target.transports import Transport


class OnHost:
    # A shell pattern for what else in the work folder only a queued or running job needs, beside its secrets.
    _held_files: str

    def __init__(self, transport: Transport, target: Target) -> None:
        self._transport, self._target = transport, target

    def read_log(self, record: Record, task: TaskKey, offset: int) -> bytes:
        return work_folder.read_log(self._transport, record, task, offset)

    def output(self, record: Record, job: str) -> Iterator[bytes]:
        return work_folder.output(self._transport, record, job)

    def release(self, record: Record) -> None:
        script = f"cd {shell.word(record.work)} && rm -f jobs/*/secrets.sh storage/*/secrets.sh {self._held_files}"
        work_folder.checked(self._transport.execute(script), "tidy the work folder")
