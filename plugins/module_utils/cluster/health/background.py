"""Call something that may never return, such as a read from a dead driver or a dead file server."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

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
