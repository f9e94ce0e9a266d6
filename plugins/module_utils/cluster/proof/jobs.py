"""Start jobs of an ordinary user on one node, and talk to them while they hold their GPUs."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import re
import select
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ...common.errors import GpuyardError
from ...common.process import run
from ...hardware.text import number
from ...slurm import squeue
from ...slurm.config import Config, gpus_in
from ...slurm.live import NodeState
from ..fair_use.changes import UNCAPPED
from .probe import MARK

JOB_NAME = "gpuyard-proof"
Job = subprocess.Popen[bytes]


class NotStarted(GpuyardError):
    """Slurm found no room for the job in time."""


class Refused(GpuyardError):
    """The job cannot be submitted, which says nothing of the node."""


class Submitter:
    def __init__(self, name: str, node: NodeState, config: Config, user: str, reservation: str = "") -> None:
        try:
            self._user = pwd.getpwnam(user)
        except KeyError:
            raise Refused(f'the controller has no user "{user}". Run site.yml, or set gpuyard_verify_user.') from None
        partition = open_partition(node, config)
        self.options = [f"--nodelist={name}", f"--partition={partition}"]
        self.options += [f"--reservation={reservation}"] if reservation else []
        self.options += _share_of_memory(name, partition, config)
        uncapped = _past_the_cap(user, partition, config.settings)
        self.options += uncapped
        shared = [each for each, described in config.partitions.items() if name in described.nodes]
        # Whether Slurm might end a user's job to make room for one of these. Then they are only for an idle node.
        self.may_preempt = {
            "none": False,
            "qos": not uncapped,
            "partition_prio": any(_tier(each, config) < _tier(partition, config) for each in shared),
        }.get(_preemption(config), True)

    def spawn(self, options: Sequence[str], program: Sequence[str], name: str = JOB_NAME) -> Job:
        limits = ["--nodes=1", "--ntasks=1", "--time=15", "--time-min=1"]
        account = {"USER": self._user.pw_name, "HOME": self._user.pw_dir}
        return subprocess.Popen(
            ["srun", f"--job-name={name}", *self.options, *limits, *options, *program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/",
            env={"PATH": os.environ["PATH"], "LC_ALL": "C", **account},
            user=self._user.pw_uid,
            group=self._user.pw_gid,
            extra_groups=os.getgrouplist(self._user.pw_name, self._user.pw_gid),
        )


def open_partition(node: NodeState, config: Config) -> str:
    """Prefer a partition whose jobs preempt none, and that is up and open to all."""

    def restrictions(name: str) -> int:
        options = config.partitions[name].options if name in config.partitions else {}
        limits = [
            key for key in options if key.startswith(("allow", "deny", "rootonly", "reqresv", "exclusive", "min"))
        ]
        return len(limits) + 10 * (options.get("state", "up").lower() != "up")

    if not node.partitions:
        raise Refused("it is in no partition, so no job can use it. Add it to slurm_partitions.")
    by_tier = _preemption(config) == "partition_prio"
    return min(node.partitions, key=lambda name: (by_tier and _tier(name, config), restrictions(name)))


def _share_of_memory(node: str, partition: str, config: Config) -> list[str]:
    """With no default, as on many a cluster that was taken over, Slurm gives the first job all of a node's memory."""
    options = config.partitions[partition].options if partition in config.partitions else {}
    described = config.nodes.get(node, {})
    memory = (number(described.get("realmemory", "")) or 0) - (number(described.get("memspeclimit", "")) or 0)
    if memory <= 0 or any(key.startswith(("defmemper", "maxmemper")) for key in (*options, *config.settings)):
        return []
    return [f"--mem={memory // (gpus_in(described) + 2)}M"]


def _preemption(config: Config) -> str:
    return config.settings.get("preempttype", "none").lower().removeprefix("preempt/")


def _tier(partition: str, config: Config) -> int:
    options = config.partitions[partition].options if partition in config.partitions else {}
    return number(options.get("prioritytier", options.get("priority", "1"))) or 0


def _past_the_cap(user: str, partition: str, settings: Mapping[str, str]) -> list[str]:
    """One job for each GPU would soon meet a cap per user. slurm_fair_use gives the proof's user a QOS with none."""
    # Never ask `scontrol show assoc_mgr` for the QOS: without accounting, that crashes slurmctld 24.11.
    marks = {"accountingstorageenforce": "qos", "slurmctldparameters": "preempt_send_user_signal"}
    if not all(word in settings.get(key, "").lower().split(",") for key, word in marks.items()):
        return []
    option = f"--qos={UNCAPPED}"
    job = ["--chdir=/", f"--partition={partition}", option, "--wrap=true"]
    trial = run(["runuser", "-u", user, "--", "sbatch", "--test-only", *job])
    return [] if "Invalid qos" in trial.stderr else [option]


def tell(job: Job, message: object) -> None:
    """A job that has ended shows that in its `answer`."""
    if job.stdin:
        with contextlib.suppress(OSError):
            os.write(job.stdin.fileno(), json.dumps(message).encode() + b"\n")


def answer(job: Job, seconds: float) -> dict[str, Any]:
    """Return the probe's next line."""
    output, deadline = "", time.monotonic() + seconds
    poll = select.poll()
    if job.stdout:
        poll.register(job.stdout, select.POLLIN)
    while job.stdout and poll.poll(1000 * max(0, deadline - time.monotonic())):
        chunk = os.read(job.stdout.fileno(), 65536)
        output += chunk.decode("utf-8", "replace")
        if found := re.search(f"{MARK}(.*)\n", output):
            return dict(json.loads(found[1]))
        if not chunk:
            break
    said = " ".join(output.split())[-400:] or f"no answer within {seconds:g} s"
    if re.search("nodes are busy|Immediate execution impossible|Required node not available", output):
        raise NotStarted(said)
    if re.search("Unable to allocate resources|partition configuration not available", output):
        raise Refused(f"Slurm refuses the job: {said}")
    raise GpuyardError(f"a test job failed: {said}")


def await_end(node: str, seconds: float, job_name: str = JOB_NAME) -> None:
    """srun returns before its job's epilog has run, and the job's GPU is free only after that."""
    # A job that holds other GPUs for the next wave goes on running.
    ending = [f"--name={job_name}", f"--nodelist={node}", "--states=COMPLETING"]
    began = time.monotonic()
    with contextlib.suppress(GpuyardError):
        while squeue.job_ids(*ending) and (waited := time.monotonic() - began) < seconds:
            time.sleep(min(1, 0.05 + waited / 10))


def finish(jobs: Sequence[Job]) -> None:
    for job in jobs:
        if job.stdin:
            job.stdin.close()
    deadline = time.monotonic() + 10
    for job in jobs:
        try:
            job.wait(max(0.1, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            # srun cancels its job on this signal.
            job.terminate()
        if job.stdout:
            job.stdout.close()
