"""Ask the targets about runs, put their ends on record, and have what they held released."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from gpuyard.backends.base import Backend, PollRequest
from gpuyard.client import origin
from gpuyard.core.history import History
from gpuyard.core.records import Record
from gpuyard.core.run import Target
from gpuyard.core.status import RunStatus

# In the folder of a run that has ended, until what it held has been released.
_UNRELEASED = ".unreleased"
# In the folder of a run that is over with an unknown end, which is asked about again and again.
_RELEASED = ".released"
# Longer than both tries of a submission may take.
_SUBMISSION_S = 3600


def statuses(
    records: Sequence[Record],
    backend: Callable[[Target], Backend],
    note: Callable[..., None],
    release: Callable[[Record], bool],
    look_only: bool,
) -> list[RunStatus]:
    """Each target is asked once, and only about tasks whose end is not on record.

    `release` returns False if it has to be called again.
    """
    histories = {record.id: History.of(record) for record in records}
    polls: defaultdict[Target, list[PollRequest]] = defaultdict(list)
    fresh = {}
    for record in records:
        if (tasks := histories[record.id].open_tasks) and (why := origin.out_of_reach(record)):
            fresh[record.id] = histories[record.id].unreached(why)
        elif tasks:
            polls[replace(record.target, folder=None)].append(PollRequest(record, tasks, look_only))
        elif not look_only and (record.folder / _UNRELEASED).exists():
            _release(record, release, has_ended=True)
    for target, asked in polls.items():
        answer = backend(target).poll(asked)
        for record in (polled.record for polled in asked):
            history = histories[record.id]
            status = history.status(answer.tasks[record.id], answer.reached)
            if answer.reached and _is_submitted(record, history):
                status = replace(status, absent=frozenset(answer.absent.get(record.id, ())))
            fresh[record.id] = status
            has_ended = all(task.state.ended for task in status.tasks)
            # With its end on record and no mark, nobody would ever release it.
            if has_ended and not _mark(record, _UNRELEASED) and look_only:
                continue
            if ended := [task for task in status.tasks if task.state.ended and task.key not in history.ended]:
                note(record, "ended", tasks=list(map(asdict, ended)))
            if status.is_over and not look_only and (has_ended or not (record.folder / _RELEASED).exists()):
                _release(record, release, has_ended)
    return [fresh.get(record.id) or histories[record.id].status() for record in records]


def _is_submitted(record: Record, history: History) -> bool:
    """Whether the submission is over. Until then, a job that the scheduler lacks may be about to reach it."""
    with contextlib.suppress(OSError):
        if time.time() - (record.folder / "run.json").stat().st_mtime > _SUBMISSION_S:
            return True
    return bool(history.ids) or history.cancelled


def _release(record: Record, release: Callable[[Record], bool], has_ended: bool) -> None:
    if not release(record):
        return
    if not has_ended:
        _mark(record, _RELEASED)
    with contextlib.suppress(OSError):
        (record.folder / _UNRELEASED).unlink()


def _mark(record: Record, name: str) -> bool:
    try:
        (record.folder / name).touch()
    except OSError:
        return False
    return True
