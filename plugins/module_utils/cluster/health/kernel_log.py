"""Read the driver's Xid lines from the kernel's log, and wait for new ones."""

from __future__ import annotations

import contextlib
import os
import select
import time
from collections.abc import Iterator
from pathlib import Path

from ...hardware.snapshot import is_simulated
from ..host import files
from . import xids

_DEVICE = "dev/kmsg"
_SIMULATED_LOG = "kernel.log"
# Seconds between looks at a simulated log, and between attempts to open the real one.
_POLL = 0.2
_RETRY = 5.0


def read(root: Path, remember: bool = False) -> str | None:
    """Return the Xid lines of this boot, or None if there is no way to know them.

    The kernel's buffer forgets old lines, and that must not pass for a cure. So with `remember` they are also kept
    in /run, which a reboot empties.
    """
    if is_simulated(root):
        return xids.essence(files.read_text(root / _SIMULATED_LOG) or "")
    seen = files.read_text(root / xids.SEEN_FILE)
    try:
        with _opened(root / _DEVICE) as descriptor:
            lines = xids.essence(f"{seen or ''}\n{_records(descriptor)}")
    except OSError:
        return seen
    if remember and lines != (seen or ""):
        # The lines are still in the buffer, and a full /run must not stop the check.
        with contextlib.suppress(OSError):
            files.write(root / xids.SEEN_FILE, lines)
    return lines


def follow(root: Path) -> Iterator[None]:
    """Yield whenever a line that drains is logged, and at the start if one already is. Never ends."""
    before = ""
    while True:
        # A simulated machine's folder is gone for a moment while the lab changes its hardware.
        text = files.read_text(root / _SIMULATED_LOG) if is_simulated(root) else None
        if text is not None:
            # Half a line waits for its end.
            text = text[: text.rfind("\n") + 1]
            if xids.drains(text.removeprefix(before)):
                yield
        # A simulated machine's dev is a link to the real one, whose log is another machine's.
        elif os.path.exists(root / _DEVICE) and not os.path.islink(root / "dev"):
            yield from _follow_device(root / _DEVICE)
            time.sleep(_RETRY)
        before = text or ""
        time.sleep(_POLL)


def _follow_device(path: Path) -> Iterator[None]:
    """End when the device cannot be read, or does not behave as the kernel's log does."""
    with contextlib.suppress(OSError), _opened(path) as descriptor:
        waiter = select.poll()
        waiter.register(descriptor, select.POLLIN)
        while waiter.poll() and (text := _records(descriptor)):
            if xids.drains(text):
                yield


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        # Start after the last `dmesg --clear`, which is how an admin says that a card was reset.
        with contextlib.suppress(OSError):
            os.lseek(descriptor, 0, os.SEEK_DATA)
        yield descriptor
    finally:
        os.close(descriptor)


def _records(descriptor: int) -> str:
    """Return all that can be read without waiting."""
    records = []
    while True:
        try:
            record = os.read(descriptor, 8192)
        except BrokenPipeError:  # The kernel overwrote the next record. Reading goes on at the oldest.
            continue
        except BlockingIOError:
            break
        if not record:
            break
        records.append(record)
    return b"".join(records).decode("utf-8", "replace")
