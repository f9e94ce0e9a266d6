"""What a mirror needs of the place that it copies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from ...common.errors import GpuyardError

CHUNK = 1 << 20
FOLDER = -1


class Unreachable(GpuyardError):
    """This provider cannot give the data, though another may."""


class Down(Unreachable):
    """The source gave no answer, which is not the same as a refusal."""


class Changed(Unreachable):
    """The source is no longer what it listed."""


class Entry(NamedTuple):
    # Relative to the source's root.
    path: str
    # FOLDER for a folder.
    size: int
    # Differs whenever the content does.
    version: str = ""
    executable: bool = False


class Work(NamedTuple):
    # Each file may be there in part already.
    files: Sequence[tuple[Entry, Path]]
    # To call once a file is whole and checked.
    finish: Callable[[Path], None]
    # A temporary folder that lasts until the copy is whole.
    scratch: Path
    # The mirror's lock, to hand to a child that may outlive this process.
    lock: int


class Source(Protocol):
    def entries(self) -> list[Entry]: ...

    def fetch(self, work: Work) -> None:
        """Raise Changed unless every file that was finished is as it was listed."""


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def laid_out(entries: Iterable[Entry]) -> dict[str, Entry]:
    """Return the files and all their folders, by a path that stays inside the copy. Pure."""
    files: dict[str, Entry] = {}
    folders: dict[str, Entry] = {}
    for entry in entries:
        parts = [part for part in entry.path.split("/") if part not in ("", ".")]
        too_long = any(len(part.encode(errors="surrogateescape")) > 255 for part in parts)
        if ".." in parts or "\0" in entry.path or too_long or not (parts or entry.size == FOLDER):
            raise Unreachable(f"{entry.path!r} cannot be the name of a file in the copy. Rename it at the source")
        for end in range(1, len(parts) + (entry.size == FOLDER)):
            folders["/".join(parts[:end])] = Entry("/".join(parts[:end]), FOLDER)
        if entry.size != FOLDER and (other := files.setdefault("/".join(parts), entry)) != entry:
            raise Unreachable(f"{other.path!r} and {entry.path!r} would be one file. Rename one at the source")
    for path in files.keys() & folders.keys():
        # Some tools mark a folder with an empty object.
        if files.pop(path).size:
            raise Unreachable(f"{path!r} is both a file and a folder. Rename one at the source")
    return dict(sorted({**folders, **files}.items()))
