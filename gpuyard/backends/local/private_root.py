"""Mounts, artifacts and blobs at their absolute paths, for a job that has no container. Pure.

The task gets a root folder of its own inside the work folder, by a mount namespace. It shows the host's files, except
at those paths. The folders above them are private too, so that nothing is made at those places on the host.
"""

import posixpath
from collections.abc import Iterator
from pathlib import PurePosixPath

from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.run import Code, Job
from gpuyard.target import artifacts

_SCRIPT = "private-root.sh"


def is_needed(job: Job) -> bool:
    return bool(job.mounts) or artifacts.is_used(job)


def faults(job: Job, work: str) -> Iterator[str]:
    if artifacts.is_used(job) and (job.array or job.resources.tasks_per_node > 1):
        yield "Without a container, a job with artifacts or blobs is one task. Ask for one."
    for path in _paths(job) if is_needed(job) else ():
        if PurePosixPath(work).is_relative_to(path):
            yield f"{path} would hide the work folder {work} from the job. Choose another path, or another --folder."


def preamble(job: Job) -> list[str]:
    """Return the first lines of the task's script, which start it again inside its root."""
    return [f'[ "${{GPUYARD_PRIVATE_ROOT:-}}" = "$0" ] || exec /bin/sh "${{0%/*}}/{_SCRIPT}"'] * is_needed(job)


def files(record: Record, job: Job) -> dict[str, str]:
    if not is_needed(job):
        return {}
    storage = f'"$_work/storage/{job.name}/storage.sh"' if artifacts.is_used(job) else "''"
    start = f'"$_work/jobs/{job.name}/capture.sh"' if artifacts.captured(job) else "/.gpuyard/task.sh"
    lines = [
        "#!/bin/sh",
        f"_work=${{0%/*/*/*}} _job={job.name}",
        f"_storage={storage} _start={start}",
        "_lay_out() {",
        *(f"    {line}" for line in _layout(record, job)),
        "}",
        shell.fragments_beside(__file__)("private_root.sh"),
    ]
    return {f"jobs/{job.name}/{_SCRIPT}": "\n".join(lines)}


def _layout(record: Record, job: Job) -> Iterator[str]:
    paths = _paths(job)
    outermost = [path for path in paths if not paths.intersection(path.parents)]
    for folder in sorted({parent for path in outermost for parent in path.parents}):
        yield f"_open {shell.word(str(folder).rstrip('/'))}"
    yield from (f"_hide {shell.word(str(path))}" for path in sorted(outermost))
    mounts = {_plain(target): (source, "") for target, source in artifacts.mounts(record, job).items()}
    mounts |= {_plain(each.target): (shell.path(each.source), " ro" * each.read_only) for each in job.mounts}
    if path := _code_path(job):
        mounts.setdefault(_plain(path), (f'"$_work/code/{job.owner}"', ""))
    for target, (source, mode) in sorted(mounts.items()):
        yield f"_bind {source} {shell.word(str(target))}{mode}"


def _paths(job: Job) -> set[PurePosixPath]:
    places = [*(each.path for each in (*job.inputs, *job.outputs)), *(each.path for each in job.blobs)]
    return set(map(_plain, filter(None, [*places, *(each.target for each in job.mounts), _code_path(job)])))


def _code_path(job: Job) -> str | None:
    """The default is left out, since it may well be a folder of the host that the job needs."""
    return job.code.path if job.code and job.code.path != Code.path else None


def _plain(path: str) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath("/" + path.lstrip("/")))
