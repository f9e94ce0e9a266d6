"""Fetch what a job has made or changed in its copy of the code, and put it beside its output."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from gpuyard.backends.registry import has
from gpuyard.core.own_folder import WRITTEN
from gpuyard.core.records import Record
from gpuyard.target import work_folder
from gpuyard.target.extract import Unpacker
from gpuyard.target.snapshot_writes import command, is_fetched
from gpuyard.target.transports import Transport

_ASIDE = ".snapshot"
# In a copy of the code: the copies of an array's tasks, which stay there only if a task is killed.
_TASKS = PurePosixPath(".gpuyard/tasks")


def fed_to(transport: Transport, record: Record, job: str, program: Sequence[str]) -> Iterator[bytes]:
    """Yield what a program prints in the job's copy of the code, given the written paths, each ending with a NUL."""
    owner = work_folder.owner(record, job)
    if has(record.target.backend, "work_folder") and any(each.code for each in record.run.jobs if each.name == owner):
        start = "." if is_fetched(record.run) else f"./{_TASKS}"
        feed = command("feed", ".", work_folder.checksums_file(record, job), start, *program)
        code = work_folder.code_folder(record, job)
        yield from work_folder.packed(transport, record, code, f"what {job} wrote in its snapshot", feed)


def packed(transport: Transport, record: Record, job: str) -> Iterator[bytes]:
    """Yield the written files as a tar stream."""
    return fed_to(transport, record, job, ["tar", "--null", "-T", "-", "-cf", "-"])


def place(unpacker: Unpacker, record: Record) -> dict[str, str]:
    """Move each written file to FOLDER/PATH, or below FOLDER/.snapshot where that is taken. Return where each went."""
    # Such a run has no checksums, so its code comes too, and must not replace the user's newer files.
    with_code = record.format < 3
    written = {path: _parts(path) for path in sorted(unpacker.files) if WRITTEN in path.parts[:-2]}
    wanted = Counter(folder / path for folder, _, path in written.values())
    moved = {}
    for source, (folder, copy, path) in written.items():
        if path.is_relative_to(_TASKS):
            first, aside = None, path.relative_to(_TASKS.parent)
        elif wanted[folder / path] > 1:
            first, aside = None, copy / path
        else:
            first, aside = None if with_code else folder / path, path
        # The job's output may have a .snapshot of its own.
        asides = (folder / (f"{_ASIDE}-{number}" if number > 1 else _ASIDE) / aside for number in itertools.count(1))
        target = first if first and unpacker.is_free(first) else next(filter(unpacker.is_free, asides))
        unpacker.move(source, target)
        moved[str(source)] = str(target)
    unpacker.remove_empty({folder / WRITTEN for folder, _, _ in written.values()})
    return moved


def _parts(path: PurePosixPath) -> tuple[PurePosixPath, PurePosixPath, PurePosixPath]:
    at = path.parts.index(WRITTEN)
    return PurePosixPath(*path.parts[:at]), PurePosixPath(path.parts[at + 1]), PurePosixPath(*path.parts[at + 2 :])
