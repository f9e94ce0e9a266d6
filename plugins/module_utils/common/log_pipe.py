"""A pipe between a task and its log. Given the file itself, a task would empty it with `echo > /dev/stderr`."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterator
from typing import BinaryIO

# For the last output to reach the log. Not for ever, since a daemon that the task has left may hold the pipe.
_DRAIN_S = 5


@contextlib.contextmanager
def pipe_to(log: BinaryIO | None = None) -> Iterator[int]:
    """Yield the end to write to. Without `log`, the pipe leads to our own standard output."""
    reading, writing = os.pipe()
    copier = subprocess.Popen(["/bin/sh", "-c", "trap '' TERM INT HUP; command -p cat"], stdin=reading, stdout=log)
    os.close(reading)
    try:
        yield writing
    finally:
        os.close(writing)
        with contextlib.suppress(subprocess.TimeoutExpired):
            copier.wait(_DRAIN_S)
