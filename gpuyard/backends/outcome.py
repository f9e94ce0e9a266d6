"""Why a task ended: the order of the causes, and their wording. Each backend gathers its own evidence. Pure."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gpuyard.core.status import State
from gpuyard.core.task_script import TIMED_OUT_LINE

TIME_LIMIT = "it reached its time limit"
# A line that our own scripts wrote to the log. On several nodes it has the node's number in front.
_OUR_LINE = re.compile(r"(?:\[node \d+\] )?(gpuyard: [^\r\n]*)")


class Ending(NamedTuple):
    state: State
    code: int | None = None
    reason: str = ""


def interruption(
    code: int | None = None,
    *,
    cancelled: bool = False,
    skipped_for: str | None = None,
    timed_out: bool = False,
    out_of_memory: bool = False,
) -> Ending | None:
    """Return the first cause that holds, or None for a task that ended by itself.

    Each cause may bring about the later ones: a cancel skips jobs, and a task that is killed looks as if it had run
    out of memory. `skipped_for` is the job that did not succeed, or "" if it is not known which.
    """
    if cancelled:
        return Ending(State.CANCELLED, code)
    if skipped_for is not None:
        return skipped(skipped_for)
    if timed_out:
        return Ending(State.TIMED_OUT, code, TIME_LIMIT)
    return Ending(State.OUT_OF_MEMORY, code, memory_reason()) if out_of_memory else None


def skipped(job: str = "") -> Ending:
    return Ending(State.SKIPPED, None, f"{job or 'a job that it waited for'} did not succeed")


def memory_reason(details: str = "", how: str = "") -> str:
    return f"it used more memory than it was given{details}. Ask for more{how}"


def failure(code: int | None, log: Iterable[str], error: str) -> Ending:
    """Explain a task that failed by itself. Our own lines in its log come before `error`, its program's."""
    ours = [found[1].rstrip(".") for found in map(_OUR_LINE.match, log) if found]
    if own_limit := next((line for line in ours if line.startswith(TIMED_OUT_LINE)), None):
        reason = "".join(filter(str.isprintable, own_limit.replace("gpuyard:", "it", 1)))
        return Ending(State.TIMED_OUT, code, reason[:200])
    causes = (re.fullmatch(r"gpuyard: (\S+ (?:has no|cannot) .*)", line) for line in ours)
    return Ending(State.FAILED, code, next((cause[1] for cause in causes if cause), error))


def vanished(scheduler: str, started: bool) -> str:
    """Why the state is unknown, of a task that has left the queue with no evidence of how it ended."""
    what = "it was stopped, and nothing says why" if started else "it left no sign of having started"
    return f"{scheduler} does not know the job, and {what}"
