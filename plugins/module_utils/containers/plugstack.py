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


def other_pyxis(path: str, root: Path = Path("/"), depth: int = 0) -> str | None:
    """Return a file of the site's that loads pyxis too."""
    for kind, target, *_ in _entries(read_text(below(root, path)) or ""):
        if kind != "include" and posixpath.basename(target) == "spank_pyxis.so" and path != DROP_IN:
            return path
        if kind == "include" and depth < 5:
            for match in sorted(glob.glob(str(below(root, posixpath.join(posixpath.dirname(path), target))))):
                found = other_pyxis(f"/{Path(match).relative_to(root)}", root, depth + 1)
                if found:
                    return found
    return None


def _entries(text: str) -> Iterator[list[str]]:
    lines = (line.partition("#")[0].split() for line in text.split("\n"))
    return (words for words in lines if len(words) > 1)
