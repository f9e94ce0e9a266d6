"""Ask on a clock of our own, so that looking costs the scheduler nothing."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

# An answer may take this long beyond two intervals before the last one counts as stale.
_GRACE_S = 10


@dataclass(frozen=True)
class _Latest:
    data: Any = None
    # By the wall clock, which unlike the monotonic one goes on while a laptop sleeps.
    at: float | None = None
    error: str | None = None


class Feed:
    """Keeps the last good answer, and why there is no newer one."""

    def __init__(self, ask: Callable[[], Any], interval: float, clock: Callable[[], float] = time.time) -> None:
        self._ask, self._interval, self._clock = ask, interval, clock
        self._latest = _Latest()

    def refresh(self) -> None:
        try:
            self._latest = _Latest(self._ask(), self._clock())
        except Exception as error:
            # Whatever went wrong, the view has to say so, and the next round has to come.
            words = str(error) if isinstance(error, GpuyardError | OSError) else repr(error)
            self._latest = replace(self._latest, error=words[:1000])

    def follow(self, stopped: threading.Event) -> None:
        while not stopped.is_set():
            self.refresh()
            # From the end of a poll, so that a scheduler which is slow already is not asked without a pause.
            stopped.wait(self._interval)

    def view(self) -> dict[str, Any]:
        latest = self._latest
        age = None if latest.at is None else round(max(0, self._clock() - latest.at), 1)
        stale = latest.error is not None or age is None or age > 2 * self._interval + _GRACE_S
        return {"stale": stale, "age_s": age, "error": latest.error, "data": latest.data}
