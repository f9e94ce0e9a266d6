"""Read a Slurm configuration folder from disk."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from pathlib import Path

from ..common.errors import GpuyardError
from ..common.text import SIZE_LIMIT, decode
from .config import MAIN_FILES, TOPOLOGY_FILE, TOPOLOGY_YAML
from .syntax import parse


def read_folder(folder: Path) -> dict[str, str]:
    """Return the main and topology files that exist and all that they include, by name relative to `folder`.

    A file outside the folder goes by its absolute path. A missing or circular Include is left for `load` to report.
    """
    return {name: decode(data, str(folder / name)) for name, data in read_folder_bytes(folder).items()}


def read_folder_bytes(folder: Path, decode: Callable[[bytes, str], str] = decode) -> dict[str, bytes]:
    """Return the same files as `read_folder`, as they are on disk. `decode` serves to find their Include lines."""
    found: dict[str, bytes] = {}
    texts: dict[str, str | None] = {}
    inside = os.path.join(os.path.abspath(folder), "")

    def text_of(name: str) -> str | None:
        if name not in texts:
            # The parser goes on to ask for a file of this folder by its relative name.
            data = None if name.startswith(inside) else _read(folder / name)
            texts[name] = None if data is None else decode(data, str(folder / name))
            if data is not None:
                found[name] = data
        return texts[name]

    for name in (*MAIN_FILES, TOPOLOGY_FILE):
        parse(name, text_of)
    text_of(TOPOLOGY_YAML)
    return found


def _read(path: Path) -> bytes | None:
    try:
        mode = path.stat().st_mode
        if stat.S_ISREG(mode):
            with path.open("rb") as stream:
                return stream.read(SIZE_LIMIT + 1)
        if os.path.samefile(path, os.devnull):
            return b""
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return None
        raise GpuyardError(f"{path}: cannot be read: {error.strerror}. Check its permissions and links.") from error
    kind = "a folder" if stat.S_ISDIR(mode) else "a device, pipe or socket"
    raise GpuyardError(f"{path}: this is {kind}, where Slurm needs a text file. Name a file instead.")
