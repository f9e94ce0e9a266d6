"""For what is read only when someone looks: once an interval and one at a time, however many people do."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Cache(Generic[Value]):
    def __init__(self, interval: float, size: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._interval, self._size, self._clock = interval, size, clock
        self._kept: dict[Hashable, tuple[Value, float]] = {}
        self._reading = threading.Lock()

    def get(self, key: Hashable, read: Callable[[Value | None], Value]) -> Value:
        """`read` is given what it returned the last time."""
        if (kept := self._kept.get(key)) and self._clock() - kept[1] < self._interval:
            return kept[0]
        with self._reading:
            if (kept := self._kept.get(key)) and self._clock() - kept[1] < self._interval:
                return kept[0]
            value = read(kept[0] if kept else None)
            self._kept[key] = value, self._clock()
            if len(self._kept) > self._size:
                del self._kept[min(self._kept, key=lambda each: self._kept[each][1])]
            return value
