"""What a GPU's PCIe link should carry, and taking turns on the links that GPUs share."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

_DEVICES = "sys/bus/pci/devices"
# GB/s for each lane and GT/s. Sound cards copy 23 GB/s over 16 lanes at 16 GT/s.
_YIELD = 23 / 16 / 16
# A link that stays below PCIe 3 under load, where both ends can do it, is stuck.
_LEAST_SPEED = 8.0
_LONGEST_WAIT = 10


def link_gbps(root: Path, address: str) -> float | None:
    """Return what the narrowest link between the card and the CPU should carry. Call it right after a copy.

    This goes by the width and speed that the link has now, since a virtual machine hides what its slot can do. The
    health check finds a link that is narrower than its slot.
    """
    if not address:
        return None
    card = (root / _DEVICES / address).resolve()
    path = (card, *card.parents)
    floor = min(_number(device / "max_link_speed") or _LEAST_SPEED for device in path)
    links = [(_number(device / "current_link_width"), _number(device / "current_link_speed")) for device in path]
    rates = [width * max(speed, min(floor, _LEAST_SPEED)) * _YIELD for width, speed in links if width and speed]
    return round(min(rates), 1) if rates else None


@contextlib.contextmanager
def turn(root: Path) -> Iterator[None]:
    """Wait until no other test on this machine copies. GPUs behind one switch would halve each other's figures."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            # Every user can open this folder, so it serves as a lock that needs no file of ours.
            folder = os.open(root / _DEVICES, os.O_RDONLY)
            stack.callback(os.close, folder)
            deadline = time.monotonic() + _LONGEST_WAIT
            while not _lock(folder) and time.monotonic() < deadline:
                time.sleep(0.005)
        yield


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _number(file: Path) -> float:
    """Read "16" or "32.0 GT/s PCIe". This is 0 for "Unknown" and for a missing file."""
    try:
        return float(file.read_text().split()[0])
    except (OSError, ValueError, IndexError):
        return 0
