"""A folder as a store, such as one on a network file system or a disk that is plugged in."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.buckets import CHUNK, Missing, Unreachable


class Folder:
    def __init__(self, root: Path) -> None:
        self._root, self.url = root, str(root)

    def list(self, prefix: str = "") -> dict[str, int]:
        def unless_absent(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        found = {}
        with self._explained("list", prefix):
            for folder, _, names in os.walk(self._path(prefix.rpartition("/")[0]), onerror=unless_absent):
                for path in (Path(folder, name) for name in names if not name.startswith(atomic.DRAFT)):
                    if (name := path.relative_to(self._root).as_posix()).startswith(prefix) and path.is_file():
                        found[name] = path.stat().st_size
        return found

    def size(self, name: str) -> int | None:
        with self._explained("read", name):
            return path.stat().st_size if (path := self._path(name)).is_file() else None

    def get(self, name: str, offset: int = 0) -> Iterator[bytes]:
        if self.size(name) is None:
            raise Missing(f"{self.url} has no {name}.")
        with self._explained("read", name), self._path(name).open("rb") as file:
            file.seek(offset)
            yield from iter(lambda: file.read(CHUNK), b"")

    def put(self, name: str, content: bytes | Path) -> None:
        path = self._path(name)
        with self._explained("write", name):
            self._root.mkdir(mode=0o700, exist_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic.writing(path) as file:
                if isinstance(content, bytes):
                    file.write(content)
                else:
                    with content.open("rb") as source:
                        shutil.copyfileobj(source, file, CHUNK)

    def delete(self, name: str) -> None:
        with self._explained("delete", name):
            self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        if name.startswith("/") or ".." in name.split("/") or "\0" in name:
            raise GpuyardError(f"{name!r} is no name of a file in {self.url}.")
        # Otherwise a disk that is not mounted would be made up on the root disk.
        if not os.path.isdir(self._root.parent):
            raise Unreachable(f"There is no folder {self._root.parent}. Mount it or make it, and try again.")
        return self._root / name

    @contextlib.contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GpuyardError(f"Cannot {verb} {self.url}/{name}: {error.strerror}.") from None
