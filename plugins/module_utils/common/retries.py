"""The one policy for repeating an HTTP request: which statuses may pass, and how long to wait in between.

The caller decides how many tries its service needs, and repeats only a request that is safe to send twice.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

_Response = TypeVar("_Response")

# Four tries span about 3.5 s, seven 30 s, and ten two minutes.
TRIES = 4
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 30


def is_transient(status: int) -> bool:
    """Whether a later try may succeed. Waiting does not mend 501, 505 or 507 (Insufficient Storage)."""
    return status in (408, 429) or (status >= 500 and status not in (501, 505, 507))


def pause(failures: int, retry_after_s: float = 0) -> None:
    """Wait ahead of a try, twice as long with each failure. Jitter spreads out clients that failed together."""
    if failures:
        backoff_s = min(FIRST_PAUSE_S * 2 ** (failures - 1), LONGEST_PAUSE_S) * random.uniform(0.75, 1.25)
        time.sleep(max(backoff_s, min(retry_after_s, LONGEST_PAUSE_S)))


def attempts(tries: int = TRIES) -> Iterator[int]:
    """Yield once for each try, with a pause in between. Leave the loop on success."""
    for failures in range(tries):
        pause(failures)
        yield failures


def repeated(
    send: Callable[[], _Response],
    again: Callable[[_Response], bool],
    retry_after_s: Callable[[_Response], float] = lambda _: 0,
) -> _Response:
    """Return the first response for which `again` is false, or else the last."""
    response = send()
    for failures in range(1, TRIES):
        if not again(response):
            break
        pause(failures, retry_after_s(response))
        response = send()
    return response
