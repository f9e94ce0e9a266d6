"""The guard's first trial on a node: an ordinary user's login has to join that user's job, and be refused without one.

The admin's own login proves nothing of that, since it jumps over pam_slurm_adopt.
"""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...common.errors import GpuyardError
from ...common.process import Outcome, output_of
from ...slurm import squeue
from ...slurm.config import load
from ...slurm.folder import read_folder
from ...slurm.live import NodeState, read_nodes, read_partitions_up
from ...slurm.reservations import HOLD, reservations
from ..host import files
from ..node.reasons import NEW
from ..proof import jobs
from ..proof.probe import MARK
from . import guard, trial_login

_RESERVATION = "gpuyard-guard-"
_QUEUE_SECONDS_IDLE, _QUEUE_SECONDS_BUSY, _START_SECONDS, _END_SECONDS = 30, 5, 120, 40
# Says where it runs, and then lasts until its input is closed.
_JOB = f"""
import json, os, sys
said = dict(job=os.environ["SLURM_JOB_ID"], cgroups=open("/proc/self/cgroup").read())
print({MARK!r} + json.dumps(said), flush=True)
sys.stdin.read()
"""


class PutOffError(GpuyardError):
    """The trial cannot be made now, which says nothing of the guard."""


def begin(request: guard.Request, testers: Sequence[str]) -> dict[str, Any]:
    """Leave the guard on trial if it adopts, and off if it does not. The user is the first whose job Slurm takes."""
    try:
        node = _open_node(request.node)
        with _reserved(request.node, testers):
            refusal = f"{' and '.join(testers)} need no job to log in. Set gpuyard_verify_user to an ordinary user"
            for user in (user for user in testers if not _is_exempt(user, request)):
                try:
                    return _try_as(user, request, node)
                except jobs.Refused as error:
                    refusal = f"{error} Set gpuyard_verify_user to a user who may submit"
            raise PutOffError(refusal)
    except PutOffError as reason:
        return {"waiting": str(reason), "guarded": guard.is_guarded()}
    except GpuyardError as error:
        # A guard that an earlier release put there stays if the trial has not come as far as a login.
        return {"fault": str(error), "guarded": guard.is_guarded() and not guard.is_on_trial()}


def is_adopted(job: str, login: str) -> bool:
    """Given /proc/self/cgroup of both, return whether the login has the job's devices and would end with it."""
    jobs_own = {name: path.partition("/step_")[0] for name, path in _fences(job).items() if "/step_" in path}
    logins = _fences(login)
    return bool(jobs_own) and all(f"{path}/step_extern" in logins.get(name, "") for name, path in jobs_own.items())


def _fences(cgroups: str) -> dict[str, str]:
    """Return the path in cgroup v2's hierarchy, which has no name, and in those of v1 that fence and track a job."""
    rows = (line.split(":", 2) for line in cgroups.splitlines())
    return {row[1]: row[2] for row in rows if len(row) == 3 and row[1] in ("", "devices", "freezer")}


def _open_node(name: str) -> NodeState:
    """Return the node with those of its partitions that start jobs."""
    node = read_nodes().get(name)
    if node is None:
        raise PutOffError("it is not part of the cluster")
    # A new node is drained as well as held. The hold alone keeps users out until the proof has passed.
    is_new = node.reason == NEW and name in reservations().nodes(HOLD)
    if not node.registered or (not is_new and (node.closed or node.flags[0] == "DOWN")):
        raise PutOffError(f"it is {node}, so it runs no job for a login to join")
    up = read_partitions_up()
    if up.isdisjoint(node.partitions):
        raise PutOffError("none of its partitions is up, so it runs no job for a login to join")
    if is_new:
        output_of(["scontrol", "update", f"NodeName={name}", "State=UNDRAIN"])
    return replace(node, partitions=[each for each in node.partitions if each in up])


@contextlib.contextmanager
def _reserved(node: str, users: Sequence[str]) -> Iterator[None]:
    """Let these users' jobs past a hold, and past the queue."""
    reservations().make(_RESERVATION, node, ",".join(users))
    try:
        # So that it ends by itself if this process is killed.
        output_of(["scontrol", "update", f"ReservationName={_RESERVATION}{node}", "EndTime=now+10minutes"])
        yield
    finally:
        reservations().free(_RESERVATION, node)


def _is_exempt(user: str, request: guard.Request) -> bool:
    own, exempt = os.getgrouplist(user, pwd.getpwnam(user).pw_gid), set()
    for name in request.groups:
        with contextlib.suppress(KeyError):
            exempt.add(grp.getgrnam(name).gr_gid)
    return user in request.exempt_users or not exempt.isdisjoint(own)


def _try_as(user: str, request: guard.Request, node: NodeState) -> dict[str, Any]:
    _require_no_other_job(user, request.node)
    job, said = _start_job(user, request.node, node)
    with contextlib.ExitStack() as on_failure:
        try:
            with trial_login.logins(user) as log_in:
                if not guard.is_guarded() and not (plain := log_in()).ok:
                    raise GpuyardError(f"sshd does not let {user} in even without the guard: {_last_output(plain)}.")
                on_failure.callback(guard.undo)
                begun = guard.start_trial(request)
                _judge(user, request.node, log_in, job, said)
        finally:
            jobs.finish([job])
        on_failure.pop_all()
    return begun


def _start_job(user: str, name: str, node: NodeState) -> tuple[jobs.Job, dict[str, Any]]:
    config = load(read_folder(files.CONF_DIR if (files.CONF_DIR / "slurm.conf").exists() else files.CONFIGLESS_DIR))
    submitter, idle = jobs.Submitter(name, node, config, user, _RESERVATION + name), node.flags[0] == "IDLE"
    if submitter.may_preempt and not idle:
        raise PutOffError("it is busy, and the trial's job might preempt a user's")
    wait = f"--immediate={_QUEUE_SECONDS_IDLE if idle else _QUEUE_SECONDS_BUSY}"
    job = submitter.spawn([wait, "--gres=none", "--time=5"], ["/usr/bin/python3", "-IS", "-c", _JOB])
    try:
        return job, jobs.answer(job, _START_SECONDS)
    except GpuyardError as error:
        jobs.finish([job])
        if isinstance(error, jobs.NotStarted):
            raise PutOffError("it has no room for a job that a login could join") from None
        raise


def _judge(user: str, node: str, log_in: Callable[[], Outcome], job: jobs.Job, said: dict[str, Any]) -> None:
    with_job = log_in()
    fault = None
    if not with_job.ok:
        fault = f"{user} was refused although job {said['job']} was running: {_last_output(with_job)}"
    elif not is_adopted(said["cgroups"], with_job.stdout):
        where = ", ".join(dict.fromkeys(_fences(with_job.stdout).values()))
        fault = f"the login of {user} did not join job {said['job']}, and runs in the cgroup {where}"
    else:
        jobs.finish([job])
        _await_end(user, node, said["job"])
        without = log_in()
        if without.ok:
            fault = f"{user} got in with no job"
        elif "pam_slurm_adopt" not in without.stderr:
            fault = f"the login of {user} with no job failed, but not at the guard: {_last_output(without)}"
    if fault:
        # The proof's jobs are that user's too, and a login may have joined one of those.
        _require_no_other_job(user, node, said["job"])
        selinux = files.read_text(Path("/sys/fs/selinux/enforce")) == "1"
        raise GpuyardError(f"{fault}." + " SELinux needs the policy in pam_slurm_adopt's manual." * selinux)


def _jobs_of(user: str, node: str) -> set[str]:
    states = "--states=CONFIGURING,RUNNING,SUSPENDED,STOPPED,COMPLETING"
    return set(squeue.job_ids(f"--user={user}", f"--nodelist={node}", states))


def _require_no_other_job(user: str, node: str, ours: str = "") -> None:
    if others := _jobs_of(user, node) - {ours}:
        raise PutOffError(f"job {min(others)} of {user}, whose login is to be tried, is running there")


def _await_end(user: str, node: str, job: str) -> None:
    deadline = time.monotonic() + _END_SECONDS
    while job in _jobs_of(user, node):
        if time.monotonic() > deadline:
            raise PutOffError(f"the trial's job {job} did not end within {_END_SECONDS} s")
        time.sleep(0.2)


def _last_output(outcome: Outcome) -> str:
    lines = [line for line in outcome.complaint.splitlines() if line.strip() and "Permanently added" not in line]
    return "; ".join(lines[-4:]).rstrip(".")
