"""Write a file so that a reader, a crash or a full disk finds the old one or the new one, and never a part."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# How the name of an unfinished file starts. A killed writer leaves one.
DRAFT = ".draft-"


def is_draft(name: str) -> bool:
    return name.startswith(DRAFT) and bool(re.fullmatch("[0-9a-f]{16}", name[len(DRAFT) :]))


@contextlib.contextmanager
def writing(path: Path, mode: int = 0o666, synced: bool = True) -> Iterator[BinaryIO]:
    """The umask applies to `mode`. A link at `path` is replaced, not followed."""
    draft = path.with_name(DRAFT + os.urandom(8).hex())
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            if synced:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write(path: Path, content: bytes, mode: int = 0o666) -> None:
    with writing(path, mode) as file:
        file.write(content)
