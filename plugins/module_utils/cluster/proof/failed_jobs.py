"""Mark the GPUs on which a user's job has failed, so that they are tested."""

from __future__ import annotations

import re

from ...slurm import squeue
from ...slurm.hostlist import expand
from ...slurm.live import REQUEST_FIELDS
from ..metrics import cluster
from .fleet import Fleet
from .settings import PROOF_USER

# Slurm shows a job for five minutes after its end, unless MinJobAge says otherwise.
_EVERY = 30
_FIELDS = ["JobID", "EndTime", "NodeList", "UserName", *REQUEST_FIELDS]


class FailedJobs:
    def __init__(self) -> None:
        self._read = 0.0
        self._seen: set[str] = set()

    def mark_suspects(self, fleet: Fleet, now: float) -> None:
        if 0 <= now - self._read < _EVERY:
            return
        self._read, failed = now, failed_gpu_jobs()
        news = [failed[job] for job in failed.keys() - self._seen]
        running = cluster.read().jobs if news else {}
        for ended, names in news:
            for name in (name for name in names if name in fleet.stored.nodes):
                # Slurm forgets which GPUs a job had. They are among those that no other job has held ever since.
                older = (job for job in running.get(name, ()) if (job["seconds"] or 0) > now - ended + 1)
                others = {index for job in older for index in job["indices"]}
                used = (gpu.id for index, gpu in enumerate(fleet.gpus(name)) if index not in others)
                fleet[name].suspects = sorted({*fleet[name].suspects, *used})
                fleet.save(name)
        self._seen = set(failed)


def failed_gpu_jobs() -> dict[str, tuple[int, list[str]]]:
    """Return when each of them ended, and its nodes."""
    rows = squeue.read(_FIELDS, "--states=FAILED,NODE_FAIL", env={"SLURM_TIME_FORMAT": "%s"})
    return {
        job: (int(ended), expand(nodes))
        for job, ended, nodes, user, *requests in rows
        if ended.isdigit() and nodes and user != PROOF_USER and re.search("gpu|shard", " ".join(requests))
    }
