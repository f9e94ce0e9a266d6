"""Run the worker in a process of its own, so that a crash or a hang inside the driver still ends in a report."""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from . import channel
from .channel import Report

# How long a worker gets to end, after its last report or after it was asked to stop.
_GRACE = 10
_TICK = 0.1
# Apptainer colours its errors even in a pipe.
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)


class Watcher:
    def __init__(self, start_limit: float, silence_limit: float) -> None:
        """The limits are the seconds until a worker's first message, and between two messages."""
        self._start_limit, self._silence_limit = start_limit, silence_limit
        self.stopping = False

    def stop(self, *_: object) -> None:
        self.stopping = True

    def reports(self, work: Callable[[], None], blank: Report) -> Iterator[Report]:
        """Yield the worker's reports, and one that says what became of it if it did not finish."""
        pid, requests, output = _fork(work)
        pending: Report | None = None
        said, ended = "", False
        try:
            for line in self._lines(output, requests):
                message = channel.parse(line)
                if message is None:
                    said = " ".join(_COLOUR.sub("", line).split())[:300] or said
                    continue
                kind, report = message
                pending = report if kind == channel.PENDING else blank
                ended = kind == channel.LAST
                if kind != channel.PENDING and report:
                    yield report
                if ended:
                    return
            hung = False
        except TimeoutError:
            hung = True
            _kill(pid)
        finally:
            os.close(output)
            code = _reap(pid)
        if self.stopping and not hung:
            cause = {"not_run": "the test was stopped"}
        elif pending is None:
            why = "it took too long" if hung else said or f"exit status {code}"
            cause = {"not_run": f"the test did not start: {why}"}
        else:
            cause = self._cause(hung, code, said)
        yield {**(pending or blank), **cause}

    def _cause(self, hung: bool, code: int | None, said: str) -> dict[str, str]:
        if hung and self.stopping:
            return {"not_run": "the test was stopped"}
        if hung or code is None:
            return {"error": f"the driver gave no answer within {self._silence_limit:g} s"}
        # A shell or a container runtime passes on a death by signal N as the status 128 + N.
        number = -code if code < 0 else code - 128
        detail = f": {said}" if said else ""
        if number in _CRASHES:
            return {"error": f"the driver crashed with {signal.Signals(number).name}{detail}"}
        if number == signal.SIGKILL:
            return {"not_run": "the test was killed, perhaps for want of host memory"}
        return {"not_run": f"the test ended early with status {code}{detail}"}

    def _lines(self, output: int, requests: int) -> Iterator[str]:
        """Yield the worker's output until it ends. Raises TimeoutError when it has sent no message for too long."""
        deadline, rest = time.monotonic() + self._start_limit, b""
        with open(requests, "wb") as to_worker:
            while True:
                if self.stopping and not to_worker.closed:
                    to_worker.close()
                    deadline = min(deadline, time.monotonic() + _GRACE)
                if select.select([output], [], [], _TICK)[0]:
                    chunk = os.read(output, 2**16)
                    if not chunk:
                        yield rest.decode(errors="replace")
                        return
                    *lines, rest = (rest[-(2**16) :] + chunk).split(b"\n")
                    for line in (raw.decode(errors="replace") for raw in lines):
                        yield line
                        if line.startswith(channel.PREFIX) and not to_worker.closed:
                            deadline = time.monotonic() + self._silence_limit
                if time.monotonic() > deadline:
                    raise TimeoutError


def _fork(work: Callable[[], None]) -> tuple[int, int, int]:
    """Return the worker's id, and the pipes to its input and from its output. A fork starts sooner than a Python."""
    its_input, requests = os.pipe()
    output, its_output = os.pipe()
    pid = os.fork()
    if not pid:
        os.close(requests)
        os.close(output)
        _become_worker(work, its_input, its_output)
    os.close(its_input)
    os.close(its_output)
    return pid, requests, output


def _become_worker(work: Callable[[], None], its_input: int, its_output: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        os.dup2(its_input, 0)
        os.dup2(its_output, 1)
        os.dup2(its_output, 2)
        work()
        os._exit(0)
    except BaseException as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _kill(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _reap(pid: int) -> int | None:
    """Wait until the worker has let go of the GPU. One that is stuck in the driver ignores SIGKILL, and gives None."""
    deadline = time.monotonic() + _GRACE
    while time.monotonic() < deadline:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        time.sleep(0.005)
    _kill(pid)
    return None
