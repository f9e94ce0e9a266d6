"""Unpack a tar stream that a job had a hand in. Nothing lands outside the destination, and no link is followed."""

import contextlib
import io
import os
import shutil
import tarfile
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.log import logger


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._held = self._held or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._held))
        buffer[:count], self._held = self._held[:count], self._held[count:]
        return count


def as_file(chunks: Iterable[bytes]) -> "io.BufferedReader[_Stream]":
    return io.BufferedReader(_Stream(chunks), 1 << 20)


def extract(chunks: Iterable[bytes], destination: Path, left_out: Callable[[str], None] = logger.warning) -> None:
    Unpacker(destination, left_out).add(chunks)


class Unpacker:
    """Fills one folder from tar streams. Files of the same name are replaced, each whole or not at all."""

    def __init__(self, destination: Path, left_out: Callable[[str], None]) -> None:
        self._destination, self._left_out = destination, left_out
        # The files and links that it has made, by their paths below the destination.
        self.files: set[PurePosixPath] = set()

    def add(self, chunks: Iterable[bytes], below: str = ".") -> None:
        stream = as_file(chunks)
        try:
            with self._writing():
                self._destination.mkdir(parents=True, exist_ok=True)
                if stream.peek(1):
                    self._unpack(stream, below)
        except tarfile.TarError as error:
            raise GpuyardError(f"The output arrived damaged ({error}). Fetch it again.") from None
        finally:
            if isinstance(chunks, Generator):
                chunks.close()

    def _unpack(self, stream: IO[bytes], below: str) -> None:
        root = _below(self._destination, below)
        if root is None or (root != self._destination and root.is_symlink()):
            raise GpuyardError(f"A link is in the way of {self._destination / below}. Fetch into another folder.")
        regular: set[Path] = set()
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            for member in tar:
                if why := _place(tar, member, root, regular):
                    self._left_out(f"{member.name.removeprefix('./')!r} was not fetched: {why}.")
                elif not member.isdir():
                    self.files.add(PurePosixPath(below, member.name))
        # The sender may have more to report, and something to tidy.
        while stream.read(1 << 20):
            pass

    def is_free(self, path: PurePosixPath) -> bool:
        """Whether a file can go there without replacing one that this has made, or leading through a link."""
        above = [self._destination / each for each in path.parents[:-1]]
        if path in self.files or any(each.is_symlink() or (each.exists() and not each.is_dir()) for each in above):
            return False
        return (self._destination / path).is_symlink() or not (self._destination / path).is_dir()

    def move(self, source: PurePosixPath, target: PurePosixPath) -> None:
        """`target` has to be free."""
        old, new = self._destination / source, self._destination / target
        self.files.remove(source)
        with self._writing():
            if old.is_symlink() and not _stays_inside(link := os.readlink(old), len(target.parts) - 1):
                self._left_out(f"{str(target)!r} was not fetched: {_leads_out(link)}.")
                old.unlink()
                return
            new.parent.mkdir(parents=True, exist_ok=True)
            old.replace(new)
        self.files.add(target)

    def remove_empty(self, folders: Iterable[PurePosixPath]) -> None:
        for folder in folders:
            for path, _, _ in os.walk(self._destination / folder, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(path)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GpuyardError(f"Cannot write {error.filename or self._destination}: {error.strerror}.") from None


def _place(tar: tarfile.TarFile, member: tarfile.TarInfo, destination: Path, files: set[Path]) -> str | None:
    """Return why not, if the member was left out."""
    path = _below(destination, member.name)
    if path is None:
        return "its path leads through a link or out of the folder"
    if member.isdir():
        if path.is_symlink() and path != destination:
            path.unlink()
        path.mkdir(parents=True, exist_ok=True)
        return None
    if path == destination or (path.is_dir() and not path.is_symlink()):
        return "a folder of that name is in the way"
    path.parent.mkdir(parents=True, exist_ok=True)
    if member.issym():
        if not _stays_inside(member.linkname, len(path.relative_to(destination).parts) - 1):
            return _leads_out(member.linkname)
        files.discard(path)
        path.unlink(missing_ok=True)
        path.symlink_to(member.linkname)
        return None
    if member.islnk():
        twin = _below(destination, member.linkname)
        if twin is None or twin not in files:
            return "it is a hard link to something that was not fetched"
        content: IO[bytes] | None = twin.open("rb")
    else:
        content = tar.extractfile(member) if member.isfile() else None
    if content is None:
        return "it is a device or a pipe"
    with content:
        _write(content, path, member)
    files.add(path)
    return None


def _below(destination: Path, name: str) -> Path | None:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        return None
    if any(destination.joinpath(*parts[:depth]).is_symlink() for depth in range(1, len(parts))):
        return None
    return destination.joinpath(*parts)


def _stays_inside(link: str, depth: int) -> bool:
    """Whether a link stays in the folder. `..` after a name is refused, since that name may itself be a link."""
    parts = [part for part in link.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    return bool(link) and not link.startswith("/") and ups <= depth and ".." not in parts[ups:]


def _leads_out(link: str) -> str:
    return f"it is a link to {link!r}, which may be outside the folder"


def _write(content: IO[bytes], path: Path, member: tarfile.TarInfo) -> None:
    with atomic.writing(path, member.mode & 0o777 | 0o600, synced=False) as file:
        shutil.copyfileobj(content, file)
        file.flush()
        if 0 <= member.mtime < 2**33:
            os.utime(file.fileno(), (member.mtime, member.mtime))
