"""What in a target's folder is gpuyard's own and can be made again. No link is ever followed."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import GpuyardError
from ...images.lock import hidden_name
from ...images.record import examine
from .runs import Run

IMAGE, SNAPSHOT, CHECKOUT, LEFTOVER = "image", "snapshot", "checkout", "leftover"

_LEFTOVER = re.compile(r"\.(sent|fetch|upload|link)-[0-9a-f]{12}(\.tar)?|\.gpuyard-[0-9a-f]{16}\.[0-9a-f]{16}\.partial")
_UNFINISHED_CHECKOUT = re.compile(r"\.new-\w{6,8}")

Files = Sequence[tuple[Path, os.stat_result]]


@dataclass(frozen=True)
class Thing:
    kind: str
    path: Path
    # What scripts call it.
    name: str
    last_used: float
    files: Files
    busy: bool = False
    # Where an image came from, unless that was a registry. An engine or an archive may have lost it since.
    local_source: str = ""


def images(folder: Path) -> Iterator[Thing]:
    for place in (*_folders(folder, "images"), *_folders(folder / "images")):
        for path, found in _own(place):
            if path.suffix == ".sqsh" and stat.S_ISREG(found.st_mode) and (source := _source(path, found)) is not None:
                busy = os.path.lexists(place / f"{hidden_name(path)}.lock")
                used, local = max(found.st_mtime, found.st_atime), "" if source.startswith("docker://") else source
                yield Thing(IMAGE, path, path.name, used, [(path, found)], busy, local)
            elif _LEFTOVER.fullmatch(path.name):
                yield _whole(LEFTOVER, path, found, os.path.lexists(place / f".{path.name.split('.')[1]}.lock"))


def checkouts(folder: Path) -> Iterator[Thing]:
    for place in _folders(folder / "checkouts"):
        for path, found in _own(place) if re.search(r"-[0-9a-f]{12}$", place.name) else ():
            if stat.S_ISDIR(found.st_mode) and re.fullmatch(r"[0-9a-f]{40,64}", path.name):
                yield _whole(CHECKOUT, path, found)
            elif stat.S_ISDIR(found.st_mode) and _UNFINISHED_CHECKOUT.fullmatch(path.name):
                yield _whole(LEFTOVER, path, found)


def of_run(run: Run) -> Iterator[Thing]:
    if run.work.is_symlink() or run.work.parent.is_symlink():
        return
    for path, found in _own(run.work):
        if path.name == "code.tar" or _LEFTOVER.fullmatch(path.name):
            yield _whole(LEFTOVER, path, found)
        elif path.name == "code" and stat.S_ISDIR(found.st_mode) and (files := _as_submitted(run.work)):
            yield Thing(SNAPSHOT, path, run.work.name, run.last_active, files)


def _as_submitted(work: Path) -> Files:
    """A job starts in its snapshot, so whatever is newer than the submission may be a result, or prepared data."""
    if not (work / "unpacked").exists():
        return []
    submitted = (work / "unpacked").stat().st_mtime_ns
    if (work / "taken-over").exists():
        inherited = (work / "taken-over").stat().st_mtime_ns
    elif any(found.st_ctime_ns < submitted for _, found in _below(work / "results")):
        # Resumed by a release that left no mark, so its own files cannot be told from those that it took over.
        return []
    else:
        inherited = 0
    # A snapshot's files have whole seconds, which still tells them apart once the folder has been copied.
    return [
        (path, found)
        for path, found in _below(work / "code")
        if inherited < found.st_ctime_ns < submitted and found.st_mtime_ns % 10**9 == 0
    ]


def _source(path: Path, found: os.stat_result) -> str | None:
    """None unless gpuyard has imported the file. A damaged one has lost its source."""
    try:
        existing = examine(path)
        # This look must not count as a use.
        if (now := path.lstat()).st_atime_ns != found.st_atime_ns and os.path.samestat(now, found):
            os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))
    except (GpuyardError, OSError):
        return None
    return existing.record.source if existing.record else "" if existing.damaged else None


def _whole(kind: str, path: Path, found: os.stat_result, busy: bool = False) -> Thing:
    files = list(_below(path)) if stat.S_ISDIR(found.st_mode) else [(path, found)]
    return Thing(kind, path, path.name, max([found.st_mtime, *(each.st_mtime for _, each in files)]), files, busy)


def _own(folder: Path) -> list[tuple[Path, os.stat_result]]:
    """Without links, and without what is another user's."""
    entries = []
    with contextlib.suppress(OSError):
        for path in [] if folder.is_symlink() else sorted(folder.iterdir()):
            with contextlib.suppress(FileNotFoundError):
                entries.append((path, path.lstat()))
    return [
        (path, found) for path, found in entries if found.st_uid == os.geteuid() and not stat.S_ISLNK(found.st_mode)
    ]


def _folders(parent: Path, name: str = "*") -> list[Path]:
    found = [] if parent.is_symlink() else sorted(parent.glob(name))
    return [path for path in found if path.is_dir() and not path.is_symlink()]


def _below(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    waiting = [folder]
    while waiting:
        for path, found in _own(waiting.pop()):
            if stat.S_ISREG(found.st_mode):
                yield path, found
            elif stat.S_ISDIR(found.st_mode) and not os.path.ismount(path):
                waiting.append(path)
