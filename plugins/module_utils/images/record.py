"""What a .sqsh was made from, kept in the file itself, so that one rename or one copy takes both."""

from __future__ import annotations

import json
import os
import stat
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from ..common import versioned
from ..common.errors import GpuyardError

FORMAT = 1

_SQUASHFS = b"hsqs"
# The record follows the file system's last block, where no reader looks. A file that is cut short loses it, so
# ours are also marked at the front: in the superblock's creation time, which nothing depends on.
_MARK, _MARK_AT = b"dypg", 8
_BLOCK = 4096


@dataclass(frozen=True)
class Record:
    """`stamp` tells an unchanged archive without reading it."""

    source: str
    digest: str
    architecture: str
    compression: str
    method: str
    stamp: str = ""


@dataclass(frozen=True)
class Existing:
    """Without a record, the file is someone else's (`foreign`), or absent, empty or a damaged one of ours."""

    record: Record | None = None
    foreign: bool = False
    damaged: bool = False


def examine(path: Path) -> Existing:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise GpuyardError(f"{path} is not a regular file. Choose another name for the image.")
        with path.open("rb") as file:
            head = file.read(_MARK_AT + len(_MARK))
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _BLOCK))
            tail = file.read()
    except FileNotFoundError:
        return Existing()
    if not (head.startswith(_SQUASHFS) and head[_MARK_AT:] == _MARK):
        return Existing(foreign=size > 0)
    try:
        stored = versioned.loads(tail.rstrip(b"\0"), FORMAT, path, "Upgrade gpuyard, or remove the file.")
        if stored["size"] == size:
            return Existing(Record(**{field.name: stored[field.name] for field in fields(Record)}))
    except (ValueError, KeyError, TypeError):
        pass
    return Existing(damaged=True)


def seal(path: Path, record: Record) -> None:
    """Add the record to a new file system, and see it onto the disk."""
    with path.open("r+b") as file:
        superblock = file.read(96)
        size = file.seek(0, os.SEEK_END)
        if not superblock.startswith(_SQUASHFS) or size < max(96, int.from_bytes(superblock[40:48], "little")):
            raise GpuyardError(f"The new image in {path.parent.parent} is incomplete. Is that disk or its quota full?")
        size += -size % _BLOCK
        stored = {"format": FORMAT, **asdict(record), "source": record.source[-300:], "size": size + _BLOCK}
        file.seek(size)
        file.write(json.dumps(stored).encode().ljust(_BLOCK, b"\0"))
        file.seek(_MARK_AT)
        file.write(_MARK)
        file.flush()
        os.fsync(file.fileno())
