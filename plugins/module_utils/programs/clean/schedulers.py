"""What the target's schedulers have in their queues."""

from __future__ import annotations

import functools
import os
import re
import shutil
import time
from collections.abc import Iterator

from ...common.process import Outcome, run

RUN_ID = r"[0-9]{8}-[0-9]{6}-[0-9]{3}[a-z2-7]{5}"
_ENDED = ("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE")


class Schedulers:
    """Each is asked once. A Slurm cluster goes by its name, and "" is the login node's own."""

    def __init__(self, cluster: str = "") -> None:
        self.since = time.time()
        self._clusters = {"", cluster}
        self._queues: dict[str, list[list[str]] | None] = {}

    def in_slurm(self, cluster: str) -> set[str] | None:
        """The ids of jobs and of runs."""
        rows = self._queue(cluster)
        return None if rows is None else {each for row in rows for each in (row[0], *re.findall(RUN_ID, row[3]))}

    @property
    def slurm_is_silent(self) -> bool:
        unanswered = any(self._queue(each) is None for each in self._clusters)
        return unanswered and bool(shutil.which("squeue", path=self._path))

    @functools.cached_property
    def in_grid_engine(self) -> set[str] | None:
        answer = run(["qstat", "-xml", "-u", "*", "-s", "prs"])
        ids = {*re.findall(RUN_ID, answer.stdout), *re.findall(r"<JB_job_number>([0-9]+)<", answer.stdout)}
        return ids if answer.ok and "<job_info" in answer.stdout else None

    def other_scripts(self, user: str, known: set[str]) -> Iterator[str]:
        """Yield the scripts of the user's Slurm jobs that belong to none of the `known` runs."""
        for cluster in sorted({*self._clusters, *self._queues}):
            own = [row for row in self._queue(cluster) or () if row[2] == user]
            for job in {row[0] for row in own if not known & set(re.findall(RUN_ID, row[3]))}:
                yield self._slurm(cluster, "scontrol", "write", "batch_script", job, "-").stdout

    def _queue(self, cluster: str) -> list[list[str]] | None:
        if cluster not in self._queues:
            answer = self._slurm(cluster, "squeue", "--all", "--noheader", "--states=all", "--format=%F %T %u %j")
            rows = (line.split(" ", 3) for line in answer.stdout.splitlines())
            queued = [row for row in rows if len(row) == 4 and row[1] not in _ENDED]
            self._queues[cluster] = queued if answer.ok else None
        return self._queues[cluster]

    def _slurm(self, cluster: str, *command: str) -> Outcome:
        # A user's SQUEUE_PARTITION and its kin would hide jobs.
        hiding = [name for name in os.environ if name.startswith("SQUEUE_") or name == "SLURM_CLUSTERS"]
        settings = [f"PATH={self._path}", *([f"SLURM_CLUSTERS={cluster}"] if cluster else [])]
        return run(["env", *(word for name in hiding for word in ("-u", name)), *settings, *command])

    @functools.cached_property
    def _path(self) -> str:
        """As in the backend's commands.sh: many sites put Slurm on PATH only in the profile."""
        path = os.environ.get("PATH", os.defpath)
        if shutil.which("squeue"):
            return path
        return ":".join([path, *run(["bash", "-lc", 'echo; echo "$PATH"']).stdout.splitlines()[-1:]])
