"""A task's processes, held so that a signal for them can never reach another process that has got an old number."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Group:
    """The group's number is the pid of an anchor, our child, and is not given out again while that is unreaped.

    The anchor also kills the group should we die, since nobody could stop it after that. So does a guard, with another
    name and session, for when both are killed at once, as by `pkill -9 python`.
    """

    def __init__(self) -> None:
        dying, self._alive = os.pipe()
        self._anchor = os.fork()
        if not self._anchor:
            try:
                os.close(self._alive)
                for stop in STOPS:
                    signal.signal(stop, signal.SIG_IGN)
                os.read(dying, 1)
                os.killpg(os.getpid(), signal.SIGKILL)
            finally:
                os._exit(0)
        os.setpgid(self._anchor, self._anchor)
        guard = f"trap '' TERM INT HUP; read -r _; kill -s KILL -- -{self._anchor} 2> /dev/null"
        self._guard = subprocess.Popen(["/bin/sh", "-c", guard], stdin=dying, start_new_session=True)
        os.close(dying)
        # Descendants that have left the group, as torchrun's workers do: a pidfd by pid.
        self._strays: dict[int, int] = {}

    def start(
        self, argv: Sequence[str], environments: Sequence[Mapping[str, str]], output: int
    ) -> list[subprocess.Popen[bytes]]:
        started = [
            subprocess.Popen(argv, env=each, stdout=output, stderr=output, preexec_fn=self._join)
            for each in environments
        ]
        # Outside, the anchor gets none of the group's signals, and does not keep it from being empty.
        os.setpgid(self._anchor, os.getpgrp())
        return started

    def signal(self, number: int) -> None:
        # Find them before any signal, while their parents still show whose they are.
        self._find_strays()
        with contextlib.suppress(OSError):
            os.killpg(self._anchor, number)
        for stray in self._strays.values():
            with contextlib.suppress(OSError):
                signal.pidfd_send_signal(stray, number)

    @property
    def is_empty(self) -> bool:
        try:
            os.killpg(self._anchor, 0)
        except OSError:
            return all(map(_has_ended, self._strays.values()))
        return False

    def close(self) -> None:
        """Kill what is left."""
        self.signal(signal.SIGKILL)
        os.close(self._alive)
        self._guard.wait()
        os.waitpid(self._anchor, 0)

    def _join(self) -> None:
        os.setpgid(0, self._anchor)
        # A signal that the submitting shell ignored could not even be trapped.
        for number in (*STOPS, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGURG):
            signal.signal(number, signal.SIG_DFL)

    def _find_strays(self) -> None:
        """Find descendants that left the group. This needs Linux's pidfd; elsewhere only the group is signalled."""
        if not hasattr(os, "pidfd_open"):
            return
        pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
        table = {pid: facts for pid in pids if (facts := _facts(pid))}
        family = [pid for pid, (_, group, _) in table.items() if group == self._anchor]
        for parent in family:
            for pid, facts in table.items():
                if facts[0] != parent or facts[1] == self._anchor:
                    continue
                family.append(pid)
                with contextlib.suppress(OSError):
                    handle = os.pidfd_open(pid)
                    # Looked at again, so the handle is known to be that of the process which was seen.
                    if pid not in self._strays and _facts(pid) == facts:
                        self._strays[pid] = handle
                    else:
                        os.close(handle)


def _has_ended(handle: int) -> bool:
    watched = select.poll()
    watched.register(handle, select.POLLIN)
    return bool(watched.poll(0))


def _facts(pid: int) -> tuple[int, int, int] | None:
    """A process's parent, group and time of birth."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return int(fields[1]), int(fields[2]), int(fields[19])
    except (OSError, IndexError, ValueError):
        return None
