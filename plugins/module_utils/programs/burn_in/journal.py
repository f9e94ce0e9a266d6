"""Print a job's events, from any thread."""

from __future__ import annotations

import threading

from .events import Copied, End, Event, Found, Loaded, line


class Journal:
    def __init__(self) -> None:
        self._lock, self._count = threading.Lock(), 0
        # Whether anything so far will fail the node, for the line of progress.
        self.faulty = False

    def add(self, event: Event) -> None:
        with self._lock:
            self.faulty |= _is_fault(event)
            self._count += 1
            print(line(event), flush=True)

    def close(self) -> None:
        self.add(End(self._count))


def _is_fault(event: Event) -> bool:
    if isinstance(event, Loaded):
        return bool(event.result.error or event.result.wrong_words or event.result.wrong_answers)
    if isinstance(event, Copied):
        return bool(event.error or event.wrong_words)
    return isinstance(event, Found) and event.finding.drains
