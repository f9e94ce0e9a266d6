"""Stream the logs in a work folder, in one round trip."""

import contextlib
import itertools
import tarfile
from collections.abc import Generator, Iterator, Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.status import TaskKey
from gpuyard.target.extract import as_file
from gpuyard.target.transports.base import Streaming
from gpuyard.target.work_folder import checked, log_name, needs_work, streamed

_CHUNK = 1 << 20


def of_task(transport: Streaming, record: Record, task: TaskKey, offset: int) -> Iterator[bytes]:
    """Yield a task's output from `offset` to its present end."""
    log = shell.word(f"{record.work}/{log_name(task)}")
    # tail copies in small blocks.
    copy = f"tail -c +{offset + 1}" if offset else "cat"
    reply = yield from transport.stream(f"{needs_work(record)}\n[ -e {log} ] || exit 0\nexec {copy} {log}")
    checked(reply, "read the log")


def of_tasks(transport: Streaming, record: Record, tasks: Sequence[TaskKey]) -> Iterator[tuple[TaskKey, bytes]]:
    """Yield the tasks' output in their order. Each starts with an empty chunk, even if it has no log yet."""
    waiting = iter(tasks)
    with contextlib.closing(_packed(transport, record, tasks)) as chunks:
        stream = as_file(chunks)
        try:
            with tarfile.open(fileobj=stream, mode="r|", bufsize=64 << 10) as tar:
                for member in tar:
                    for task in waiting:
                        yield task, b""
                        if log_name(task) == member.name:
                            break
                    content = tar.extractfile(member) if member.isfile() else None
                    while content and (chunk := content.read(_CHUNK)):
                        yield task, chunk
        except tarfile.TarError as error:
            raise GpuyardError(f"The logs arrived damaged ({error}). Try again.") from None
        # How tar ended is known only at the end of the stream.
        stream.read()
    yield from ((task, b"") for task in waiting)


def _packed(transport: Streaming, record: Record, tasks: Sequence[TaskKey]) -> Generator[bytes, None, None]:
    # One tar, and no process for each log. The script is kept short, since the target reads it byte by byte.
    loops = []
    for job, group in itertools.groupby(tasks, key=lambda task: task[0]):
        endings = " ".join("''" if index is None else f"-{index}" for _, index in group)
        loops.append(f"_names {shell.word(job)} {endings}")
    script = f"""
        _names() {{
            _job=$1; shift
            for _ending; do [ ! -e "jobs/$_job/output$_ending.log" ] || echo "jobs/$_job/output$_ending.log"; done
        }}
        {{ {"; ".join(loops)}; }} | tar -chf - -T -"""
    return streamed(transport, record, record.work, "the logs", script)
