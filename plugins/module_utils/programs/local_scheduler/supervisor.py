"""One small process for each running task. It is the task's parent, so it learns the exit status, driver or none."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from ...common.process import pipe_to
from .group import STOPS, Group
from .tasks import Task, write_state

# The names of the signals that the driver wants sent. The keeper holds a lock on this file for as long as it lives.
SIGNALS = "signals"
# The attempt and when it started, and later its exit code and a reason.
NOTES = "process"

_ROUND_S = 0.05
# One a second, while a full disk may yet be cleared. After that the exit status is lost.
_SAVE_TRIES = 600


def keep(task: Task, environment: Mapping[str, str]) -> None:
    notes = {"attempt": task.progress.attempt, "since": time.time()}
    group, stops = Group(), []
    for stop in STOPS:
        signal.signal(stop, lambda *_: stops.append(signal.SIGTERM))
    with pipe_to() as output, contextlib.closing(group), task.file(SIGNALS).open("rb", buffering=0) as signals:
        write_state(task.work, task.file(NOTES), notes)
        own = [{"GPUYARD_RANK": str(rank), "GPUYARD_LOCAL_RANK": str(rank)} for rank in range(task.job.tasks)]
        script = ["/bin/sh", str(task.folder / "task.sh")]
        ranks = group.start(script, [{**environment, **each} for each in own], output)
        code, reason = _watch(group, ranks, signals, stops, task.job.grace_s)
    for _ in range(_SAVE_TRIES):
        with contextlib.suppress(OSError):
            if task.folder.is_dir():
                write_state(task.work, task.file(NOTES), {**notes, "code": code, "reason": reason})
            return
        time.sleep(1)


def _watch(
    group: Group, ranks: Sequence[subprocess.Popen[bytes]], signals: BinaryIO, stops: Sequence[int], grace_s: int
) -> tuple[int, str]:
    """Wait for the task. `stops` collects signals from anyone but the driver, as at a shutdown."""
    sent: set[int] = set()
    deadline = None
    while True:
        wanted: list[int] = [signal.Signals[f"SIG{name}"] for name in signals.read().decode().split()]
        # With its work folder deleted, nobody could cancel it.
        if deadline is None and (stops or not os.fstat(signals.fileno()).st_nlink):
            deadline = time.monotonic() + grace_s
            wanted.append(signal.SIGTERM)
        elif deadline is not None and time.monotonic() > deadline:
            wanted.append(signal.SIGKILL)
        for number in wanted:
            group.signal(number)
            sent.add(number)
        codes = [rank.poll() for rank in ranks]
        failed = next((rank for rank, code in enumerate(codes) if code), None)
        code, reason = (0, "") if failed is None else _failure(codes[failed] or 0, failed, len(ranks))
        # The others would wait for a failed one for ever.
        if not sent and (code or None not in codes):
            return code, reason
        # A wrapper may die of a signal while the program below it is still saving its work.
        patient = deadline is not None or signal.SIGTERM in sent or code > 128
        if sent and (signal.SIGKILL in sent or (None not in codes and (not patient or group.is_empty))):
            # A program that exits with 0 when it is told to stop has not done its work.
            return code or 128 + signal.SIGTERM, "it was stopped by a signal"
        time.sleep(_ROUND_S)


def _failure(status: int, rank: int, ranks: int) -> tuple[int, str]:
    who = f"rank {rank}" if ranks > 1 else "it"
    if status < 0:
        return 128 - status, f"{who} was ended by signal {-status}"
    return status, f"{who} failed" if ranks > 1 else ""
