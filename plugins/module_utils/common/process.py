"""Run a program within a time limit, or with its output going to a log."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from .errors import GpuyardError

# For the last output to reach a log. Not for ever, since a daemon that the task has left may hold the pipe.
_DRAIN_S = 5


@dataclass(frozen=True)
class Outcome:
    """`code` is 127 for a program that could not be started, and None for one that ran out of time."""

    code: int | None
    stdout: str = ""
    stderr: str = ""

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def complaint(self) -> str:
        return self.stderr.strip() or self.stdout.strip() or f"exit status {self.code}"


def run(
    argv: Sequence[str],
    timeout: float = 60,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    sign_of_life: tuple[str, float] | None = None,
) -> Outcome:
    """Run `argv` with `env` added to the environment. Never raises, and never waits past `timeout`.

    `sign_of_life` is a pattern and a shorter limit, which holds until the pattern is in the standard output.
    """
    try:
        child = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "LC_ALL": "C", **(env or {})},
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        return Outcome(127, stderr=f"{argv[0]}: {error.strerror}")
    try:
        stdout, stderr = _wait(child, stdin, timeout, sign_of_life)
    except subprocess.TimeoutExpired as late:
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        # A tool stuck in a dead GPU's driver ignores SIGKILL, so the wait is bounded too.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=1)
        return Outcome(None, stderr=f"{argv[0]} gave no answer within {late.timeout:g} s")
    return Outcome(child.returncode, stdout, stderr)


def _wait(child: subprocess.Popen[str], stdin: str, timeout: float, sign: tuple[str, float] | None) -> tuple[str, str]:
    try:
        return child.communicate(stdin, sign[1] if sign else timeout)
    except subprocess.TimeoutExpired as late:
        if not sign or not re.search(sign[0].encode(), late.output or b""):
            raise
        return child.communicate(timeout=timeout - sign[1])


def output_of(argv: Sequence[str], timeout: float = 60, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
    """Return the standard output of a program that has to succeed."""
    outcome = run(argv, timeout, env, stdin)
    if not outcome.ok:
        raise GpuyardError(f"`{' '.join(argv)[:200]}` failed: {outcome.complaint}")
    return outcome.stdout


@contextlib.contextmanager
def pipe_to(log: BinaryIO | None = None) -> Iterator[int]:
    """Yield the end of a pipe that leads to `log`, or else to our own standard output.

    Given the file itself, a task would empty it with `echo > /dev/stderr`.
    """
    reading, writing = os.pipe()
    copier = subprocess.Popen(["/bin/sh", "-c", "trap '' TERM INT HUP; command -p cat"], stdin=reading, stdout=log)
    os.close(reading)
    try:
        yield writing
    finally:
        os.close(writing)
        with contextlib.suppress(subprocess.TimeoutExpired):
            copier.wait(_DRAIN_S)
