"""Signs that a file is, or is not, written to its end."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import stat
import zipfile
from pathlib import Path
from typing import IO

_LOG = re.compile(r"(?s).*(\.(log|txt|out|err|csv|tsv|jsonl|ndjson)|\.tfevents\.[^/]*)")
_LARGEST_JSON = 16 << 20
_EDGE = 64 << 10


def is_log(path: str) -> bool:
    """Whether the name is that of a file whose first part is of use without the rest."""
    return bool(_LOG.fullmatch(path))


def series(path: str) -> str:
    """Return what the names of step-100.pt and step-200.pt have in common."""
    return re.sub(r"[0-9]+", "#", path)


def open_for_writing() -> set[tuple[int, int]]:
    """Return the device and inode of each such file, for all processes, also those in containers."""
    found = set()
    for process in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError), os.scandir(f"/proc/{process}/fd") as descriptors:
            for link in descriptors:
                with contextlib.suppress(OSError):
                    # The link's own mode says how the file was opened.
                    if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        about = link.stat()
                        found.add((about.st_dev, about.st_ino))
    return found


def has_its_end(path: Path) -> bool | None:
    """Whether a zip or JSON file is complete, or None for any other. PyTorch's and NumPy's archives are zips."""
    with open(path, "rb") as file:
        if file.read(4) == b"PK\x03\x04":
            return zipfile.is_zipfile(file)
        if path.suffix != ".json" or os.fstat(file.fileno()).st_size > _LARGEST_JSON:
            return None
        file.seek(0)
        content = file.read()
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        # It may have a document on each line.
        return None if content.endswith(b"\n") else False
    return True


def edges(file: IO[bytes], size: int) -> bytes:
    """Return a digest of both ends of the first `size` bytes. Appending keeps it, and rewriting does not."""
    length = min(size, _EDGE)
    return hashlib.sha256(os.pread(file.fileno(), length, 0) + os.pread(file.fileno(), length, size - length)).digest()
