"""Keep the bucket up to date with a folder, and with a log."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ...common.errors import GpuyardError
from . import completeness
from .cloud import Bucket, Changed
from .plan import LOG_PART, TASK_COPIES, UNFINISHED, JobPlan, log_part, overlaid, prefix

# A file that has changed so recently is left for the next scan.
_QUIET_S = 1
# These count scans. For so many, a task has to live on after it has made a file smaller, or has deleted one.
_SHRUNK_FOR, _DELETED_FOR = 6, 3
# After so many, a file that is still being written gets a copy in UNFINISHED.
_UNFINISHED_FOR = 30
# An object is always sent whole, so a file that grows waits one scan for each so many bytes that it has.
_BYTES_A_SCAN = 1 << 20


class _Stamp(NamedTuple):
    size: int
    modified_ns: int
    inode: tuple[int, int]

    @classmethod
    def of(cls, about: os.stat_result) -> _Stamp:
        return cls(about.st_size, about.st_mtime_ns, (about.st_dev, about.st_ino))


class _Sent(NamedTuple):
    stamp: _Stamp
    edges: bytes
    scan: int


class Folder:
    """Only what this VM changes is uploaded, so several can share the folder as long as their files differ.

    The VM may vanish at any moment, so the bucket always has to hold something that a run can be resumed from. A file
    that may be cut short goes to UNFINISHED, and while there is one, no file is deleted from the bucket.
    """

    def __init__(self, bucket: Bucket, path: Path, kind: str, layers: Sequence[Sequence[str]]) -> None:
        self._bucket, self._path, self._kind, self._layers = bucket, path, kind, layers
        run_id, job = layers[-1]
        self._kept, self._removed = (f"{prefix(run_id)}{folder}/{job}/" for folder in (kind, f"{kind}-removed"))
        self._sent: dict[str, _Sent] = {}
        self._sent_unfinished: dict[str, _Sent] = {}
        # What earlier tasks left cut short.
        self._abandoned: dict[str, _Stamp] = {}
        self._scans = 0
        self._last_scan: dict[str, _Stamp] = {}
        # By path, the first scan at which it differed from the bucket, and the last at which it was open for writing.
        self._differs_since: dict[str, int] = {}
        self._open_at: dict[str, int] = {}
        # The files that were open for writing when the task was signalled. None until then.
        self._interrupted: set[tuple[int, int]] | None = None
        path.mkdir(parents=True, exist_ok=True)

    def download(self, layers: Sequence[Sequence[str]]) -> None:
        for path, name in overlaid(layers, self._kind, self._bucket.names).items():
            # Another VM may have removed it since.
            try:
                if not path.startswith(UNFINISHED):
                    self._bucket.download(name, self._path / path)
            except GpuyardError as error:
                if getattr(error, "status", None) != 404:
                    raise

    def settle(self) -> None:
        """Mark what is in the folder now as uploaded, since this VM did not write it."""
        for path, stamp in self._scan().items():
            self._sent[path] = _Sent(stamp, self._edges(path, stamp.size) if completeness.is_log(path) else b"", 0)

    def upload(self) -> None:
        """Upload the changes that are safe to send while a task still runs."""
        found = self._look()
        writing = completeness.open_for_writing()
        # From the first signal on, a closed file may be one whose writer was killed.
        if self._interrupted is not None:
            return
        changed, sizes = self._changed(found), self._deleted_sizes(found)
        self._open_at.update({path: self._scans for path, stamp in changed.items() if stamp.inode in writing})
        whole, logs, unfinished = {}, {}, {}
        for path, stamp in changed.items():
            with contextlib.suppress(FileNotFoundError):
                grew = self._only_grew(path, stamp)
                if grew and not self._is_due(self._sent.get(path), stamp):
                    continue
                if grew and completeness.is_log(path):
                    logs[path] = stamp
                elif self._is_at_rest(path, stamp, sizes):
                    whole[path] = stamp
                elif self._age(path) >= _UNFINISHED_FOR and self._is_due(self._sent_unfinished.get(path), stamp):
                    unfinished[path] = stamp
        self._last_scan = found
        self._send_all(whole, logs, unfinished)
        waiting = [path for path in self._changed(found) if not completeness.is_log(path)]
        for path in self._deleted(found):
            if self._is_empty(path) or (not waiting and self._age(path) >= _DELETED_FOR):
                self._delete(path)

    def before_signal(self) -> None:
        """Call it ahead of each signal to the task's processes."""
        self._interrupted = self._interrupted or set()
        self._interrupted |= completeness.open_for_writing()

    def finish(self, succeeded: bool, moved_sizes: Mapping[str, int] | None = None, deletes: bool = True) -> list[str]:
        """Upload the rest after a task, and return the files that went to UNFINISHED.

        `moved_sizes` is for files that came from another folder. Without `deletes`, the bucket keeps what was deleted.
        """
        found = self._look()
        changed, sizes = self._changed(found), self._deleted_sizes(found)
        for name in map(completeness.series, changed if moved_sizes else ()):
            ends = (name.split("/", depth)[-1] for depth in range(name.count("/") + 1))
            sizes.setdefault(name, max((moved_sizes or {}).get(end, 0) for end in ends))
        # A process that has left the task's group may be writing still.
        writing, self._interrupted = completeness.open_for_writing() | (self._interrupted or set()), None
        whole, logs, cut = {}, {}, {}
        for path, stamp in changed.items():
            with contextlib.suppress(FileNotFoundError):
                if completeness.is_log(path) and self._only_grew(path, stamp):
                    logs[path] = stamp
                elif self._is_cut(path, stamp, sizes, stamp.inode in writing, succeeded):
                    cut[path] = stamp
                else:
                    whole[path] = stamp
        self._abandoned.update(cut)
        self._open_at.clear()
        moving = {path: changed[path] for path in self._send_all(whole, logs, cut)}
        self._send_all({}, {}, moving)
        cut.update(moving)
        for path in self._deleted(found):
            if (cut or not deletes) and not self._is_empty(path):
                self._sent.pop(path, None)
            else:
                self._delete(path)
        return sorted(cut)

    def _is_at_rest(self, path: str, stamp: _Stamp, deleted_sizes: Mapping[str, int]) -> bool:
        """Whether a file looks finished.

        A file that was open at the last scan waits for one more, since its writer may have crashed.
        """
        closed_for = self._scans - self._open_at.get(path, -_SHRUNK_FOR)
        if (has_end := completeness.has_its_end(self._path / path)) is not None:
            return has_end
        is_quiet = self._last_scan.get(path) == stamp or time.time() - (self._path / path).stat().st_ctime > _QUIET_S
        has_shrunk = stamp.size < self._former_size(path, deleted_sizes)
        return is_quiet and closed_for > 1 and (not has_shrunk or min(closed_for, self._age(path)) >= _SHRUNK_FOR)

    def _is_cut(self, path: str, stamp: _Stamp, deleted_sizes: Mapping[str, int], is_open: bool, good: bool) -> bool:
        """Whether a file looks cut short. `good` says that the task has succeeded."""
        former_size = self._former_size(path, deleted_sizes)
        if good and not (is_open and former_size):
            return False
        if (has_end := completeness.has_its_end(self._path / path)) is not None:
            return not has_end
        return is_open or path in self._open_at or stamp.size < former_size

    def _former_size(self, path: str, deleted_sizes: Mapping[str, int]) -> int:
        """The size of the object that this file would take the place of."""
        return self._sent[path].stamp.size if path in self._sent else deleted_sizes.get(completeness.series(path), 0)

    def _deleted_sizes(self, found: Mapping[str, _Stamp]) -> dict[str, int]:
        """By series, the size of the newest file that the bucket has and the folder has lost."""
        lost = sorted(self._sent.keys() - found.keys(), key=lambda path: self._sent[path].stamp.modified_ns)
        return {completeness.series(path): self._sent[path].stamp.size for path in lost}

    def _only_grew(self, path: str, stamp: _Stamp) -> bool:
        """Whether a file was only appended to since its upload. One that the bucket lacks counts too."""
        if not (sent := self._sent.get(path)):
            return True
        return stamp.size > sent.stamp.size and self._edges(path, sent.stamp.size) == sent.edges

    def _is_due(self, sent: _Sent | None, stamp: _Stamp) -> bool:
        return not sent or (sent.stamp != stamp and self._scans - sent.scan >= sent.stamp.size // _BYTES_A_SCAN)

    def _is_empty(self, path: str) -> bool:
        """Whether the bucket's copy is absent or empty, like a lock file, which must not outlive its deletion."""
        return path not in self._sent or not self._sent[path].stamp.size

    def _age(self, path: str) -> int:
        return self._scans - self._differs_since.get(path, self._scans)

    def _edges(self, path: str, size: int) -> bytes:
        with open(self._path / path, "rb") as file:
            return completeness.edges(file, size)

    def _look(self) -> dict[str, _Stamp]:
        found = self._scan()
        self._scans += 1
        differing = (*self._changed(found), *self._deleted(found))
        self._differs_since = {path: self._differs_since.get(path, self._scans) for path in differing}
        return found

    def _changed(self, found: Mapping[str, _Stamp]) -> dict[str, _Stamp]:
        new = {path: stamp for path, stamp in found.items() if stamp != self._abandoned.get(path)}
        return {path: stamp for path, stamp in new.items() if path not in self._sent or stamp != self._sent[path].stamp}

    def _deleted(self, found: Mapping[str, _Stamp]) -> set[str]:
        return (self._sent.keys() | self._sent_unfinished.keys()) - found.keys()

    def _send_all(self, whole: dict[str, _Stamp], logs: dict[str, _Stamp], unfinished: dict[str, _Stamp]) -> list[str]:
        """Return the whole files that changed on the way. A failure is raised only after all the others are up."""
        moving, failures = [], []
        stamps = {**whole, **logs, **unfinished}
        # A VM that is preempted has seconds left, so as many good files as possible go first.
        for path in sorted(stamps, key=lambda path: (path in unfinished, stamps[path].size)):
            try:
                if path in unfinished:
                    self._sent_unfinished[path] = self._send(path, UNFINISHED + path, stamps[path], may_grow=True)
                    continue
                self._sent[path] = self._send(path, path, stamps[path], may_grow=path in logs)
                self._open_at.pop(path, None)
                self._differs_since.pop(path, None)
                self._delete_unfinished(path)
            except FileNotFoundError:
                continue
            except Changed:
                moving += [path] * (path not in unfinished)
            except (GpuyardError, OSError, UnicodeError) as error:
                failures.append(f"{path!a}: {error}")
                # Without an answer, each further file would cost the same wait.
                if type(error) is GpuyardError:
                    break
        if failures:
            raise GpuyardError(failures[0])
        return moving

    def _send(self, path: str, name: str, stamp: _Stamp, may_grow: bool) -> _Sent:
        edges = self._edges(path, stamp.size)

        def is_intact(file: IO[bytes]) -> bool:
            about = os.fstat(file.fileno())
            if may_grow:
                return about.st_size >= stamp.size and completeness.edges(file, stamp.size) == edges
            return _Stamp.of(about) == stamp

        self._bucket.upload(self._kept + name, self._path / path, stamp.size, is_intact)
        return _Sent(stamp, edges, self._scans)

    def _delete(self, path: str) -> None:
        self._delete_unfinished(path)
        if path in self._sent:
            if len(self._layers) > 1:
                self._bucket.write(self._removed + path, b"removed\n")
            self._bucket.delete(self._kept + path)
            del self._sent[path]

    def _delete_unfinished(self, path: str) -> None:
        if path in self._sent_unfinished:
            self._bucket.delete(self._kept + UNFINISHED + path)
            del self._sent_unfinished[path]

    def _scan(self) -> dict[str, _Stamp]:
        """Return the stamp of each wanted file. A link to a file counts as that file."""
        found: dict[str, _Stamp] = {}
        for folder, folders, names in os.walk(self._path):
            below = f"{folder}/"[len(f"{self._path}/") :]
            folders[:] = [name for name in folders if self._wants(f"{below}{name}/")]
            for path in filter(self._wants, (below + name for name in names)):
                with contextlib.suppress(OSError):
                    about = os.stat(f"{self._path}/{path}")
                    if stat.S_ISREG(about.st_mode):
                        found[path] = _Stamp.of(about)
        return found

    def _wants(self, path: str) -> bool:
        """Whether to upload a path. A folder's path ends with a slash."""
        return True


class CodeFolder(Folder):
    """What a job makes or changes in its code, and in its tasks' own copies of it."""

    def __init__(self, bucket: Bucket, path: Path, layers: Sequence[Sequence[str]], job: JobPlan) -> None:
        super().__init__(bucket, path, "changes", layers)
        self._job = job

    def moved_sizes(self) -> dict[str, int]:
        """As `_deleted_sizes`, for the files that a task has moved from its own copy to the output."""
        sizes = self._deleted_sizes(self._scan())
        return {name.split("/", 3)[-1]: size for name, size in sizes.items() if name.startswith(TASK_COPIES)}

    def _wants(self, path: str) -> bool:
        if path.startswith(".gpuyard/plan-") or path.endswith("__pycache__/"):
            return False
        if self._job.hands_on_code and not path.startswith(TASK_COPIES):
            return True
        return TASK_COPIES.startswith(path) or self._job.is_result(path)

    def _scan(self) -> dict[str, _Stamp]:
        return {path: stamp for path, stamp in super()._scan().items() if not self._is_copy(path, stamp)}

    def _is_copy(self, path: str, stamp: _Stamp) -> bool:
        """Whether this is a task's unchanged copy of a file. Times count in seconds, all that some `cp` keep."""
        if path.startswith(TASK_COPIES):
            with contextlib.suppress(OSError):
                original = _Stamp.of((self._path / path.split("/", 3)[-1]).stat())
                return (original.size, original.modified_ns // 10**9) == (stamp.size, stamp.modified_ns // 10**9)
        return False


class Log:
    def __init__(self, bucket: Bucket, path: Path, run_id: str, job: str, index: int | None) -> None:
        self.path = path
        self._bucket, self._run_id, self._job, self._index = bucket, run_id, job, index
        self._sent = 0
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def upload(self) -> None:
        size = self.path.stat().st_size
        with open(self.path, "rb") as file:
            while self._sent < size:
                number = self._sent // LOG_PART
                file.seek(number * LOG_PART)
                part = file.read(LOG_PART)
                if number * LOG_PART + len(part) <= self._sent:
                    return
                self._bucket.write(prefix(self._run_id) + log_part(self._job, self._index, number), part)
                self._sent = number * LOG_PART + len(part)
