"""Calls that may never return, such as a read from a dead driver or a dead file server."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from ...hardware.text import hexadecimal, pairs
from ..host.files import read_text

T = TypeVar("T")


class Background(Generic[T]):
    """Starts at once. Unlike an executor's thread, this one does not keep the program from ending."""

    def __init__(self, call: Callable[[], T], timeout: float) -> None:
        self._deadline = time.monotonic() + timeout
        self._result: T | None = None
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(call,), daemon=True)
        self._thread.start()

    def result(self) -> T | None:
        """Return what the call returned, or raise what it raised. None means that its time ran out."""
        self._thread.join(max(0, self._deadline - time.monotonic()))
        if self._error:
            raise self._error
        return self._result

    def _run(self, call: Callable[[], T]) -> None:
        try:
            self._result = call()
        except Exception as error:
            self._error = error


def tool_is_stuck(proc: Path = Path("/proc")) -> bool:
    """Return whether an nvidia-smi that was killed is still inside the driver. Another would only join it."""
    for path in proc.glob("[0-9]*"):
        if read_text(path / "comm") == "nvidia-smi\n":
            status = pairs(read_text(path / "status") or "", ":")
            pending = (hexadecimal(status.get("ShdPnd")) or 0) | (hexadecimal(status.get("SigPnd")) or 0)
            if pending >> (signal.SIGKILL - 1) & 1 and not status.get("State", "").startswith(("Z", "X")):
                return True
    return False
