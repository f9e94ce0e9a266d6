"""Write a file so that a reader, a crash or a full disk finds the old one or the new one, and never a part."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# How the name of an unfinished file starts. A killed writer leaves one.
DRAFT = ".draft-"


def is_draft(name: str) -> bool:
    return name.startswith(DRAFT) and bool(re.fullmatch("[0-9a-f]{16}", name[len(DRAFT) :]))


@contextlib.contextmanager
def writing(path: Path, mode: int = 0o666, synced: bool = True, locked: bool = False) -> Iterator[BinaryIO]:
    """Yield a draft, which becomes `path` unless the block raises. A link at `path` is replaced, not followed.

    The umask applies to `mode`. With `locked`, the caller is the only writer, and clears a killed writer's draft.
    """
    draft = path.with_name(f".{path.name}.new" if locked else DRAFT + os.urandom(8).hex())
    if locked:
        draft.unlink(missing_ok=True)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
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


@contextlib.contextmanager
def editing(path: Path, mode: int = 0o666, locked: bool = False) -> Iterator[BinaryIO]:
    """As `writing`, for a user's file: follow links, and keep its owner, group and mode. `mode` is for a new file."""
    real = Path(os.path.realpath(path))
    old = real.stat() if real.exists() else None
    with writing(real, 0o600 if old else mode, locked=locked) as file:
        if old:
            # Only root can give a file away. Anyone else can at most choose one of their own groups.
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), *owner)
            os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        yield file
