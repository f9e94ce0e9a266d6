"""Maintenance reservations of one node: the one way in which gpuyard keeps users off a node that has to run its jobs.

A drained node runs no job, not even the proof's. Maintenance reservations may overlap, and each admits its own jobs.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Mapping

from ..common.errors import GpuyardError
from ..common.process import output_of, run
from . import squeue

# How their names start. HOLD lasts until the node has passed, TEST for one run of the proof's jobs.
HOLD, TEST, REBOOT = "gpuyard-hold-", "gpuyard-test-", "gpuyard-reboot-"
# Of the nodes of closed partitions, while slurmctld reads new files.
CLOSED = "gpuyard-closed-"


class Reservations:
    def __init__(self, scontrol: Callable[..., str], env: Mapping[str, str] | None = None) -> None:
        self._scontrol, self._env = scontrol, env

    def nodes(self, *kinds: str) -> set[str]:
        shown = self._scontrol("show", "reservation")
        return set(re.findall(rf"^ReservationName=(?:{'|'.join(kinds)})(\S+)", shown, flags=re.MULTILINE))

    def make(self, kind: str, node: str, user: str = "root", nodes: str = "") -> None:
        """One that is there already stays as it is. It is named after `node`, and holds that or else `nodes`."""
        # MAINT also keeps out the jobs of other reservations on the node.
        terms = ["StartTime=now", "Duration=UNLIMITED", "Flags=MAINT,IGNORE_JOBS", f"Users={user}"]
        terms.append(f"Nodes={nodes or node}")
        try:
            self._scontrol("create", "reservation", f"ReservationName={kind}{node}", *terms)
        except GpuyardError:
            if node not in self.nodes(kind):
                raise

    def renew(self, kind: str, node: str) -> None:
        """Slurm takes UNLIMITED for one year."""
        self._scontrol("update", f"ReservationName={kind}{node}", "EndTime=now+365days")

    def free(self, kind: str, node: str, seconds: float = 60) -> None:
        """Slurm refuses while a job names the reservation, even one that is ending."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                self._scontrol("delete", f"ReservationName={kind}{node}")
                break
            except GpuyardError:
                if node not in self.nodes(kind):
                    return
                if time.monotonic() >= deadline:
                    raise
            time.sleep(0.3)
        self._release_stranded_jobs()

    def _release_stranded_jobs(self) -> None:
        """Before 24.11, Slurm holds for good a job of another reservation whose node ours has taken.

        It holds one again that really cannot run.
        """
        if not re.search("^ReservationName=(?!gpuyard-)", self._scontrol("show", "reservation"), re.MULTILINE):
            return
        with contextlib.suppress(GpuyardError):
            pending = squeue.read(["JobArrayID", "Reservation", "Reason"], "--states=PENDING", env=self._env)
            for job, reservation, reason in pending:
                if reason == "BadConstraints" and reservation not in ("", "(null)"):
                    run(["scontrol", "release", job], env=self._env)


def reservations(env: Mapping[str, str] | None = None) -> Reservations:
    return Reservations(lambda *arguments: output_of(["scontrol", *arguments], env=env), env)
