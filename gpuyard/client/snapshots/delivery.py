"""Give each job its own copy of its Code on the target. Each file travels once, however many jobs use it."""

import os
import stat
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client import shared_folders
from gpuyard.client.snapshots.selection import GONE, WHY_GONE, Snapshot, take
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.run import Code, Run
from gpuyard.log import logger
from gpuyard.target import snapshot_writes, work_folder
from gpuyard.target.transports import Transport

_BLOCK = 1 << 20


def snapshots(run: Run, secrets: Mapping[str, str], own_folders: Sequence[Path]) -> dict[str, Snapshot]:
    """Return each job's snapshot by the job's name. Jobs that ask for the same files share one."""
    taken: dict[Code, Snapshot] = {}
    by_job = {}
    for job in run.jobs:
        if job.code and not job.shares:
            code = replace(job.code, path="")
            if code not in taken:
                taken[code] = take(code, secrets, own_folders)
            by_job[job.name] = taken[code]
    return by_job


def describe(by_job: Mapping[str, Snapshot], record: Record) -> list[str]:
    """Say in a dry run what the snapshots hold."""
    lines = []
    for snapshot, jobs in _distinct(by_job):
        where = ", ".join(work_folder.code_folder(record, job) for job in jobs)
        lines.append(f"First, a snapshot with {snapshot} is copied to {where}.")
        lines += [f"Its largest: {snapshot.largest()}."] * bool(snapshot.entries) + snapshot.notes()
    return list(dict.fromkeys(lines))


def put(
    record: Record,
    secrets: Mapping[str, str],
    own_folders: Sequence[Path],
    transport: Transport,
) -> None:
    """Fill the work folder: with what the run continues, and with its code on top."""
    by_job = snapshots(record.run, secrets, own_folders)
    first = by_job.get(record.run.jobs[0].name)
    shared_folders.take_over(record, transport, first.entries if first else ())
    if by_job:
        send(by_job, record, transport)


def send(by_job: Mapping[str, Snapshot], record: Record, transport: Transport) -> None:
    distinct = _distinct(by_job)
    for note in dict.fromkeys(note for snapshot, _ in distinct for note in snapshot.notes()):
        logger.warning(note)
    work = shell.word(record.work)
    folders = shell.words(work_folder.code_folder(record, job) for job in by_job)
    try:
        script = f"(umask 077; mkdir -p {work}) && mkdir -p {folders} {work}/cksums"
        work_folder.checked(transport.execute(script), "make the work folder")
        for (root, jobs), paths in _parts(distinct).items():
            work_folder.send(transport, _archive(root, paths), f"{record.work}/code.tar")
            script = f"""
                cd {work} || exit
                for _job in {shell.words(jobs)}; do (cd "code/$_job" && tar -xpof -) < code.tar || exit; done
                rm code.tar"""
            work_folder.checked(transport.execute(script, timeout=None), "unpack the snapshot")
        for snapshot, jobs in distinct:
            _note_checksums(snapshot, jobs, record, transport)
    except GpuyardError as error:
        raise GpuyardError(f"{error}\nNothing was queued.") from None


def _note_checksums(snapshot: Snapshot, jobs: Sequence[str], record: Record, transport: Transport) -> None:
    """Store checksums, so that a fetch can tell what the job wrote. An earlier run's files count as written."""
    listed = snapshot_writes.command("sent", work_folder.code_folder(record, jobs[0]))
    files = shell.words(work_folder.checksums_file(record, job) for job in jobs)
    paths = b"".join(b"./%s\0" % os.fsencode(path) for path in snapshot.entries)
    reply = transport.execute(f"{listed} | tee -a {files} > /dev/null", paths, timeout=None)
    work_folder.checked(reply, "note the snapshot's checksums")


def _distinct(by_job: Mapping[str, Snapshot]) -> list[tuple[Snapshot, tuple[str, ...]]]:
    jobs: defaultdict[int, list[str]] = defaultdict(list)
    for job, snapshot in by_job.items():
        jobs[id(snapshot)].append(job)
    return [(by_job[names[0]], tuple(names)) for names in jobs.values()]


def _parts(distinct: Sequence[tuple[Snapshot, tuple[str, ...]]]) -> dict[tuple[Path, tuple[str, ...]], list[str]]:
    """The paths below each root, by the jobs that get them."""
    users: defaultdict[tuple[Path, str], tuple[str, ...]] = defaultdict(tuple)
    for snapshot, jobs in distinct:
        for path in snapshot.entries:
            users[snapshot.root, path] += jobs
    parts = defaultdict(list)
    for (root, path), jobs in users.items():
        parts[root, jobs].append(path)
    return parts


def _archive(root: Path, paths: Iterable[str]) -> Iterator[bytes]:
    for path in paths:
        try:
            yield from _member(root, path)
        except GONE:
            if not root.is_dir():
                raise GpuyardError(f"{root} was removed while the snapshot was being taken.") from None
            logger.warning(f"The snapshot leaves out {path!r}: {WHY_GONE}.")
        except OSError as error:
            raise GpuyardError(f"Cannot read {root / path} for the snapshot: {error.strerror}.") from None
    yield bytes(tarfile.RECORDSIZE)


def _member(root: Path, path: str) -> Iterator[bytes]:
    """A path that is gone fails before any of it has been yielded."""
    source = root / path
    found = source.lstat()
    if not stat.S_ISREG(found.st_mode) or not found.st_size:
        yield _header(path, found, os.readlink(source) if stat.S_ISLNK(found.st_mode) else "")
        return
    with open(source, "rb") as file:
        # Another file may have taken the name by now.
        found = os.fstat(file.fileno())
        yield _header(path, found)
        left = found.st_size
        while left and (block := file.read(min(left, _BLOCK))):
            left -= len(block)
            yield block
    # One that only grows, such as a log, is copied as far as it went.
    if left:
        raise GpuyardError(f"{source} shrank while it was being copied. Submit again once nothing writes to it.")
    yield bytes(-found.st_size % tarfile.BLOCKSIZE)


def _header(path: str, found: os.stat_result, link: str = "") -> bytes:
    member = tarfile.TarInfo(path)
    member.mode, member.mtime = found.st_mode & 0o777, max(0, int(found.st_mtime))
    if link:
        member.type, member.linkname = tarfile.SYMTYPE, link
    elif stat.S_ISDIR(found.st_mode):
        # The copy has to be writable, and removable.
        member.type, member.mode = tarfile.DIRTYPE, member.mode | 0o700
    else:
        member.size = found.st_size
    # Unlike PAX, this format holds names as bytes, whatever the target's locale is.
    return member.tobuf(tarfile.GNU_FORMAT)
