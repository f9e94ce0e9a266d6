"""Run one script to its end, its time limit or a stop, and upload on the side."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ...common.errors import GpuyardError
from ...common.process import pipe_to

# A spot VM has 30 s from the notice, and the last upload needs some of them.
_GRACE_S = 10


def run(
    argv: Sequence[str],
    folder: Path,
    env: Mapping[str, str],
    log: Path,
    limit_s: int,
    stop: Callable[[], bool],
    before_signal: Callable[[], None] = lambda: None,
) -> tuple[int, str | None]:
    """Return the exit status, and "timed_out" or "stopped" if it did not end of its own accord."""
    with open(log, "ab") as file, pipe_to(file) as output:
        child = subprocess.Popen(
            argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        deadline, cut = time.monotonic() + limit_s, None
        while child.poll() is None and not cut:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(0.2)
            if stop():
                cut = "stopped"
            elif child.poll() is None and time.monotonic() > deadline:
                cut = "timed_out"
        # Also what it left in the background, which would hold the GPU that the next task needs.
        deadline = time.monotonic() + _GRACE_S
        before_signal()
        _signal(child.pid, signal.SIGTERM)
        while (child.poll() is None or _signal(child.pid, 0)) and time.monotonic() < deadline:
            time.sleep(0.1)
        before_signal()
        _signal(child.pid, signal.SIGKILL)
        code = child.wait()
        return (128 - code if code < 0 else code), cut


def _signal(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


@contextlib.contextmanager
def meanwhile(interval_s: float, *actions: Callable[[], None]) -> Iterator[None]:
    """Repeat the actions during the block, failed or not.

    Each has a thread, so that a large checkpoint does not hold up the log.
    """
    over = threading.Event()

    def repeat(action: Callable[[], None]) -> None:
        while not over.wait(interval_s):
            with contextlib.suppress(GpuyardError, OSError):
                action()

    threads = [threading.Thread(target=repeat, args=(action,), daemon=True) for action in actions]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        over.set()
        for thread in threads:
            thread.join()


def kills_for_memory() -> int:
    with contextlib.suppress(OSError):
        for line in Path("/proc/vmstat").read_text(encoding="ascii").splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0
