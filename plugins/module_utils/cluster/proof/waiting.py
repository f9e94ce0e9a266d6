"""Jobs that wait at the head of the queue for a GPU of a full node, which a user's job would otherwise take at once."""

from __future__ import annotations

import contextlib
import os
import re
import select
import time
from collections.abc import Collection

from ...common.errors import GpuyardError
from ...common.process import run
from ...slurm.live import WAITING_JOB
from ...slurm.reservations import TEST, reservations
from . import jobs
from .fleet import Fleet

# The other nodes wait for their turn.
_MOST = 64
_GRANTED = "gpuyard-granted"
# The highest that Slurm has. Its plugin priority/basic counts down from just below this.
_PRIORITY = 2**32 - 3
_END_SECONDS = 60


class Waiting:
    def __init__(self) -> None:
        self._jobs: dict[str, jobs.Job] = {}
        self._output: dict[str, str] = {}

    def keep(self, fleet: Fleet, names: Collection[str]) -> None:
        """Have a job wait on each of these nodes, and on no other."""
        self.end(self._jobs.keys() - set(names))
        for name in names:
            if name in self._jobs or len(self._jobs) >= _MOST:
                continue
            # A node that cannot be given a job says so in its own test.
            with contextlib.suppress(GpuyardError):
                user = fleet.settings.testers[name].user
                submitter = jobs.Submitter(name, fleet.open_to_jobs(name), fleet.config, user)
                if submitter.may_preempt:
                    continue
                gres = "--gres=gpu:1" if fleet.gpus(name) else "--gres=none"
                self._jobs[name] = submitter.spawn([gres], ["/bin/sh", "-c", f"echo {_GRANTED}; cat"], WAITING_JOB)
                self._output[name] = ""

    def end(self, names: Collection[str] | None = None) -> None:
        names = list(self._jobs if names is None else names)
        for name in names:
            if _GRANTED not in self._output.pop(name):
                self._jobs[name].terminate()
        jobs.finish([self._jobs.pop(name) for name in names])

    def sleep(self, seconds: float) -> None:
        """Return early when a job has been granted its GPU."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not self._granted():
            names = {job.stdout.fileno(): name for name, job in self._jobs.items() if job.stdout}
            for descriptor in select.select(list(names), [], [], left)[0]:
                self._read(names[descriptor], descriptor)

    def make_room(self, fleet: Fleet) -> list[str]:
        """Reserve each node whose job has started, end that job, and return those nodes with its GPU now free."""
        granted = [name for name in self._granted() if name in fleet.settings.testers]
        for name in granted:
            reservations().make(TEST, name, fleet.settings.testers[name].user)
        self.end(self._granted())
        for name in granted:
            jobs.await_end(name, _END_SECONDS, WAITING_JOB)
            fleet.refresh(name)
        return granted

    def _granted(self) -> list[str]:
        return [name for name, output in self._output.items() if _GRANTED in output]

    def _read(self, name: str, descriptor: int) -> None:
        chunk = os.read(descriptor, 4096).decode("utf-8", "replace")
        self._output[name] += chunk
        if not chunk:
            self.end([name])
        elif queued := re.search(r"job ([0-9]+) queued", chunk):
            run(["scontrol", "update", f"JobId={queued[1]}", f"Priority={_PRIORITY}"])
