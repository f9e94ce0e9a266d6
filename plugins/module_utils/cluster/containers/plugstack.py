"""plugstack.conf, which is shared with the site's other plugins: gpuyard adds at most one line to it."""

from __future__ import annotations

import fnmatch
import glob
import posixpath
from collections.abc import Iterator
from pathlib import Path

from ..host.files import read_text
from .layout import DROP_IN, below

_INCLUDE = f"include {DROP_IN}"


def including(text: str) -> str:
    """Return the text with the line that includes pyxis, unless one of its own does that, as Debian's does."""
    # A relative pattern does not count: a configless node reads this file from another folder.
    if any(words[0] == "include" and fnmatch.fnmatchcase(DROP_IN, words[1]) for words in _entries(text)):
        return text
    return text + "\n" * (not text.endswith("\n") and bool(text)) + f"{_INCLUDE}\n"


def without(text: str) -> str:
    return "".join(line for line in text.splitlines(keepends=True) if line != f"{_INCLUDE}\n")


def other_pyxis(path: str, root: Path = Path("/")) -> str | None:
    """Return a file of the site's that loads pyxis too."""
    for name, entries in _files_read(path, root):
        plugins = [posixpath.basename(target) for kind, target, *_ in entries if kind != "include"]
        if "spank_pyxis.so" in plugins and name != DROP_IN:
            return name
    return None


def reaches_pyxis(path: str, root: Path = Path("/")) -> bool:
    """Return whether Slurm, starting at this file, comes to gpuyard's line or to one of the site's own."""
    return DROP_IN in dict(_files_read(path, root)) or other_pyxis(path, root) is not None


def _files_read(path: str, root: Path, depth: int = 0) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield the file and each one that it includes, with their lines."""
    entries = list(_entries(read_text(below(root, path)) or ""))
    yield path, entries
    for kind, target, *_ in entries:
        if kind == "include" and depth < 5:
            for match in sorted(glob.glob(str(below(root, posixpath.join(posixpath.dirname(path), target))))):
                yield from _files_read(posixpath.normpath(f"/{Path(match).relative_to(root)}"), root, depth + 1)


def _entries(text: str) -> Iterator[list[str]]:
    lines = (line.partition("#")[0].split() for line in text.split("\n"))
    return (words for words in lines if len(words) > 1)
