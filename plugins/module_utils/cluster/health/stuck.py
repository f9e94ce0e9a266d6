"""Notice an nvidia-smi that cannot be killed."""

from __future__ import annotations

import signal
from pathlib import Path

from ...hardware.text import hexadecimal, pairs
from ..host.files import read_text


def tool_is_stuck(proc: Path = Path("/proc")) -> bool:
    """Return whether an nvidia-smi that was killed is still inside the driver. Another would only join it."""
    for path in proc.glob("[0-9]*"):
        if read_text(path / "comm") == "nvidia-smi\n":
            status = pairs(read_text(path / "status") or "", ":")
            pending = (hexadecimal(status.get("ShdPnd")) or 0) | (hexadecimal(status.get("SigPnd")) or 0)
            if pending >> (signal.SIGKILL - 1) & 1 and not status.get("State", "").startswith(("Z", "X")):
                return True
    return False
