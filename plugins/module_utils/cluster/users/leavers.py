"""On the controller: keep the queued jobs of removed users from starting. No job is ended."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ...common.errors import GpuyardError
from ...common.listing import listed
from ...common.process import run
from ...slurm import squeue
from ...slurm.live import is_finished
from ..control import daemon, store

_MOST_JOBS = 50


class Job(NamedTuple):
    id: str
    user: str
    state: str
    priority: str
    reason: str

    @property
    def may_start(self) -> bool:
        """A user can lift their own hold, through a session that is still open or from a running job."""
        return self.state == "PENDING" and (self.priority != "0" or self.reason == "JobHeldUser")


def hold_jobs(users: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the jobs that were held now, and warnings that say which jobs the users still have."""
    stored = store.load()
    with daemon.client(stored) as env:
        if env is None:
            todo = f"`squeue --user={','.join(users)}` lists their jobs, and `scontrol hold` holds one"
            silent = f"slurmctld does not answer, so no job of a removed user was held. Once it does, {todo}."
            return [], [silent] if daemon.has_saved_queue(stored) else []
        due = [job.id for job in _read(users, env) if job.may_start]
        # It fails for a job that has just ended, so the queue decides and not its status.
        said = [run(["scontrol", "hold", ",".join(due[at : at + 500])], env=env) for at in range(0, len(due), 500)]
        jobs = _read(users, env)
    if missed := [job.id for job in jobs if job.may_start and job.id in due]:
        raise GpuyardError(f"Slurm did not hold job {listed(missed)} of a removed user: {said[-1].complaint}")
    return due, [warning for user in users if (warning := format_jobs(user, jobs))]


def format_jobs(user: str, jobs: Collection[Job]) -> str:
    """Return "" for a user who has no job."""
    own = [job for job in jobs if job.user == user]
    kinds = {
        "Still running": [job.id for job in own if job.state != "PENDING"],
        "Held": [job.id for job in own if job.state == "PENDING" and not job.may_start],
        "Submitted just now, and not held": [job.id for job in own if job.may_start],
    }
    lists = " ".join(f"{kind}: job {listed(ids, _MOST_JOBS)}." for kind, ids in kinds.items() if ids)
    return lists and f"{user} is removed, but has jobs. {lists} `scancel --user={user}` ends them all."


def _read(users: Collection[str], env: Mapping[str, str]) -> list[Job]:
    # Not by --user, which fails on a name that the controller does not know.
    rows = squeue.read(["JobID", "UserName", "State", "PriorityLong", "Reason"], "--states=all", env=env)
    jobs = (Job(*row) for row in rows)
    return [job for job in jobs if job.user in users and not is_finished(job.state)]
