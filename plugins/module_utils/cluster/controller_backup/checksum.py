"""Checksums of files of any size."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import IO

from ...common.errors import GpuyardError


def of_stream(stream: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return of_stream(stream)


def require(path: Path, expected: str) -> None:
    if checksum(path) != expected:
        raise GpuyardError("A part of the backup was damaged on its way to this host. Is its disk full? Run again.")
