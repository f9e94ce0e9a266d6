"""A copy of a source that is whole or not there at all, and that never changes once a job has it.

current.json     the marker: names the newest whole copy, and lists its files
copies/ID        whole copies, which share unchanged files by hard links
partial-*/       downloads, each named after the version of its file
private/ID       folders that one job writes to
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import shutil
import socket
import stat
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...common import versioned
from ...common.errors import GpuyardError
from ...common.process import run
from ...common.sizes import size_text
from ...images.disks import mount_of
from ...images.janitor import remove
from .names import digest
from .source import FOLDER, Changed, Down, Entry, Source, Unreachable, Work, laid_out, size_of

FORMAT = 1
# How long an old copy is kept: longer than a job waits and runs.
KEPT_S = 30 * 86400
_ROUNDS = 3


class Copy(NamedTuple):
    path: Path
    size: int
    made: str
    # By path: what the source listed, as a digest.
    versions: Mapping[str, str]


class Unlisted(Unreachable):
    """The source is down, so an earlier copy may stand in. A refusal, as of expired keys, has to be mended."""


class Mirror:
    def __init__(self, folder: Path, progress: Callable[[str], None]) -> None:
        self._folder, self._progress = folder, progress

    def update(self, source: Source) -> Copy:
        for attempt in range(_ROUNDS):
            try:
                wanted = laid_out(_listed(source, first=not attempt))
                versions = {path: digest(*entry, length=32) for path, entry in wanted.items()}
                with self._locked() as (partial, lock):
                    copy, whole = self._current()
                    if not (copy and whole and copy.versions == versions):
                        self._fetch(source, wanted, versions, copy, partial, lock)
                        copy = self._publish(wanted, versions, copy, partial)
                    remove([partial] if partial.exists() else [])
                    return self._handed_out(copy)
            except Changed as error:
                last = error
        raise Unreachable(f"the source keeps changing: {last}")

    def whole(self) -> Copy | None:
        if not (self._folder / "current.json").exists():
            return None
        with self._locked():
            copy, whole = self._current()
            return self._handed_out(copy) if copy and whole else None

    def private(self, copy: Copy | None) -> Path:
        """Return a new folder that a job may write to. A hard link would let it write to the mirror too."""
        path = self.writable(f"private/{uuid.uuid4().hex[:16]}")
        if copy:
            # Where the file system can share blocks, GNU cp makes this free.
            if not run(["cp", "-R", "--reflink=auto", f"{copy.path}/.", str(path)], timeout=86400).ok:
                try:
                    remove(list(path.iterdir()))
                    shutil.copytree(copy.path, path, dirs_exist_ok=True)
                except OSError:
                    remove([path])
                    raise GpuyardError(f"No room for a writable copy in {path.parent}. Free some there.") from None
            for each in (path, *path.rglob("*")):
                each.chmod(stat.S_IMODE(each.stat().st_mode) | 0o666)
        self._prune()
        return path

    def writable(self, name: str) -> Path:
        """Open to whichever user the image runs as. The folder above keeps other users out."""
        self._make()
        path = self._folder / name
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o777)
        return path

    def _make(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        if self._folder.is_symlink():
            raise GpuyardError(f"{self._folder} is a link, where the mirror should be. Remove it.")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[tuple[Path, int]]:
        """Lock the mirror, and yield the folder for downloads with the lock's descriptor.

        Where the lock does not reach other hosts, each downloads into its own folder. All other changes are one rename.
        """
        self._make()
        with (self._folder / "lock").open("a") as lock:
            scope = "all" if mount_of(self._folder).locks_reach_all_hosts else digest(socket.gethostname())
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    self._progress("waiting for another run, which is using the mirror")
                    fcntl.flock(lock, fcntl.LOCK_EX)
                else:
                    scope = uuid.uuid4().hex[:16]
            yield self._folder / f"partial-{scope}", lock.fileno()

    def _current(self) -> tuple[Copy | None, bool]:
        """Return the newest copy, less any file that was touched since, and whether it is whole."""
        path = self._folder / "current.json"
        try:
            marker = versioned.loads(path.read_bytes(), FORMAT, path)
            folder, files = self._folder / "copies" / os.path.basename(marker["copy"]), marker["files"]
            found = _stamps(folder)
            versions = {name: version for name, (version, stamp) in files.items() if found.get(name) == stamp}
            return Copy(folder, marker["size"], marker["made"], versions), len(versions) == len(files) == len(found)
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return None, False

    def _fetch(
        self,
        source: Source,
        wanted: Mapping[str, Entry],
        versions: Mapping[str, str],
        old: Copy | None,
        partial: Path,
        lock: int,
    ) -> None:
        parts = partial / "files"
        parts.mkdir(parents=True, exist_ok=True)
        needed = {
            versions[path]: entry
            for path, entry in wanted.items()
            if entry.size != FOLDER and not (old and old.versions.get(path) == versions[path])
        }
        for stale in parts.iterdir():
            entry = needed.get(stale.stem)
            if not entry or (stale.suffix == ".whole" and size_of(stale) != entry.size):
                stale.unlink()
        files = [(entry, parts / name) for name, entry in needed.items() if not (parts / f"{name}.whole").exists()]
        if not files:
            return
        total, finished, reported_at = sum(entry.size for entry, _ in files), [], time.monotonic()
        left = total - sum(size_of(path) for _, path in files)
        self._progress(f"fetching {size_text(max(left, 0))} of {len(files)} file(s)")

        def finish(path: Path) -> None:
            nonlocal reported_at
            if size_of(path) != needed[path.name].size:
                path.unlink()
                raise Changed(f"{needed[path.name].path!r} changed while it was copied")
            with path.open("rb") as file:
                os.fsync(file)
            path.rename(f"{path}.whole")
            finished.append(path)
            if time.monotonic() - reported_at > 15:
                reported_at = time.monotonic()
                self._progress(f"{len(finished)} of {len(files)} files")

        source.fetch(Work(files, finish, partial / "scratch", lock))

    def _publish(
        self, wanted: Mapping[str, Entry], versions: Mapping[str, str], old: Copy | None, partial: Path
    ) -> Copy:
        tree = partial / "tree"
        remove([tree] if tree.exists() else [])
        for path, entry in {"": Entry("", FOLDER), **wanted}.items():
            if entry.size == FOLDER:
                (tree / path).mkdir()
                (tree / path).chmod(0o755)
                continue
            kept = old and old.versions.get(path) == versions[path]
            origin = old.path / path if old and kept else partial / "files" / f"{versions[path]}.whole"
            try:
                os.link(origin, tree / path)
            except OSError:
                shutil.copy2(origin, tree / path)
            (tree / path).chmod(0o555 if entry.executable else 0o444)
        size = sum(max(entry.size, 0) for entry in wanted.values())
        made = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
        copy = Copy(self._folder / "copies" / uuid.uuid4().hex[:16], size, made, versions)
        files = {path: (versions[path], stamp) for path, stamp in _stamps(tree).items()}
        marker: dict[str, Any] = {"format": FORMAT, "copy": copy.path.name, "size": size, "made": made, "files": files}
        with (partial / "marker").open("w") as file:
            json.dump(marker, file)
            file.flush()
            os.fsync(file)
        copy.path.parent.mkdir(exist_ok=True)
        tree.rename(copy.path)
        (partial / "marker").replace(self._folder / "current.json")
        return copy

    def _handed_out(self, copy: Copy) -> Copy:
        os.utime(copy.path)
        self._prune()
        return copy

    def _prune(self) -> None:
        old = []
        for pattern in ("copies/*", "private/*", "partial-*"):
            for path in self._folder.glob(pattern):
                with contextlib.suppress(FileNotFoundError):
                    old += [path] if time.time() - path.lstat().st_mtime > KEPT_S else []
        remove(old)


def _listed(source: Source, first: bool) -> list[Entry]:
    try:
        entries = source.entries()
        if all(entry.size == FOLDER for entry in entries):
            raise Unreachable("there is no file at that path")
    except GpuyardError as error:
        raise (Unlisted if first and isinstance(error, Down) else Unreachable)(str(error)) from None
    return entries


def _stamps(folder: Path) -> dict[str, str]:
    stamps = {}
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            path = os.path.join(parent, name)
            facts = os.lstat(path)
            stamp = "folder" if stat.S_ISDIR(facts.st_mode) else f"{facts.st_size} {facts.st_mtime_ns}"
            stamps[path[len(str(folder)) + 1 :]] = stamp
    return stamps
