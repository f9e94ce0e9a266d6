"""What a running slurmctld says of its nodes and its queue."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..common.process import output_of, run
from . import squeue
from .hostlist import expand

WAITING_JOB = "gpuyard-proof-wait"
# What sinfo shows for a node that has no reason.
NO_REASON = "none"

# Listed by what is over, so that a state that a later Slurm adds counts as a job to protect.
_FINISHED = re.compile("BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT")
REQUEST_FIELDS = ("tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task")
# Licenses and features may each hold a "|", so they come as one last field with a "^" between them.
JOB_FIELDS = ("JobID", "State", "Partition", "NodeList", "ReqNodes", *REQUEST_FIELDS, "Licenses:0^,Feature")
_OUT_OF_SERVICE = frozenset({"DRAIN", "DOWN", "FAIL", "INVALID_REG"})
_REGISTRATION_FAULT = re.compile(
    r"gres/\S+ (count|GRES) |Low (RealMemory|CPUs|socket\S* count|TmpDisk)( \(|$|, Low)|Not responding$"
)
# Slurm's reasons for a drain that only an admin ends.
_DRAINED_BY_SLURM = re.compile(
    r"Kill task failed|(Prolog|Epilog|Job env setup) error|Prolog/Epilog failure|batch job complete failure"
    r"|Duplicate jobid|SlurmdSpoolDir is full|Bad core count|switch_g_job_postfini failed|Node unexpectedly rebooted"
    r"|ResumeTimeout reached|reboot timed out|CoreSpec differ|Could not unpack gres data|Reported active features"
)


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    partitions: list[str]
    nodes: list[str] = field(default_factory=list)
    required_nodes: list[str] = field(default_factory=list)
    # As "gpu" or "gpu:a100".
    gres: list[str] = field(default_factory=list)
    # The names in its --constraint and --licenses.
    features: list[str] = field(default_factory=list)
    licenses: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class NodeState:
    flags: list[str]
    reason: str = ""
    gres: str = ""
    partitions: list[str] = field(default_factory=list)
    # When its slurmd started, or "" until it has registered with this slurmctld.
    started: str = ""
    # Sockets, cores per socket and threads per core.
    layout: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    comment: str = ""
    # Of its slurmd.
    version: str = ""
    # Slurm's indices of the GPUs that jobs hold. Known only where the details were asked for.
    gpus_in_use: list[int] = field(default_factory=list)

    @property
    def drained(self) -> bool:
        return "DRAIN" in self.flags

    @property
    def in_maintenance(self) -> bool:
        """It is in a maintenance reservation, as a node that gpuyard holds is."""
        return not {"MAINTENANCE", "MAINT"}.isdisjoint(self.flags)

    @property
    def invalid(self) -> bool:
        return "INVALID_REG" in self.flags

    @property
    def registered(self) -> bool:
        return bool(self.started) and not self.invalid and "NOT_RESPONDING" not in self.flags

    @property
    def out_by_slurm(self) -> bool:
        """Slurm itself took the node out, over its registration or its silence."""
        return bool(_REGISTRATION_FAULT.match(self.reason))

    @property
    def drained_by_slurm(self) -> bool:
        return bool(_DRAINED_BY_SLURM.match(self.reason))

    @property
    def tripped(self) -> bool:
        """A prolog or an epilog has failed on it."""
        return self.reason.startswith(("Prolog error", "Epilog error", "Prolog/Epilog failure", "Job env setup error"))

    @property
    def out_by_admin(self) -> bool:
        """Only an admin may resume it, which also holds where `drained_by_slurm` does."""
        return bool(self.reason) and not self.out_by_slurm and not self.reason.startswith("gpuyard ")

    @property
    def closed(self) -> bool:
        """It takes no new job, and stays so until someone says otherwise."""
        return self.drained or self.out_by_admin

    def __str__(self) -> str:
        return "+".join(self.flags).lower() + (f" ({self.reason})" if self.reason else "")


def read_jobs(env: Mapping[str, str] | None = None, node: str | None = None) -> list[Job]:
    """Return the jobs that have not ended, but for those in which the proof waits for a GPU: no change spares them."""
    jobs = jobs_in(squeue.read(JOB_FIELDS, "--states=all", *([f"--nodelist={node}"] if node else []), env=env))
    if any(job.required_nodes and not job.nodes for job in jobs):
        waiting = set(squeue.job_ids("--states=PENDING", f"--name={WAITING_JOB}", env=env))
        jobs = [job for job in jobs if job.id not in waiting]
    return jobs


def read_nodes(
    env: Mapping[str, str] | None = None, node: str | None = None, details: bool = False
) -> dict[str, NodeState]:
    options = ["--all", *["--details"] * details]
    return parse_nodes(output_of(["scontrol", *options, "show", "node", *([node] if node else [])], env=env))


def read_partitions(env: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return each partition's state: UP, DOWN, DRAIN or INACTIVE."""
    listed = output_of(["sinfo", "--all", "--noheader", "--format=%R %a"], env=env)
    states = re.findall(r"^(\S+) (up|down|drain|inact)", listed, re.MULTILINE)
    return {name: "INACTIVE" if state == "inact" else state.upper() for name, state in states}


def read_partitions_up() -> set[str]:
    return {name for name, state in read_partitions().items() if state == "UP"}


def read_settings(env: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the keys of slurm.conf that are in force, in lower case."""
    pairs = re.findall(r"^(\w+) += (.*)", output_of(["scontrol", "show", "config"], env=env), flags=re.MULTILINE)
    return {key.lower(): value for key, value in pairs}


def is_finished(state: str) -> bool:
    return bool(_FINISHED.fullmatch(state))


def jobs_in(rows: list[squeue.Row]) -> list[Job]:
    jobs = []
    for row in rows:
        job_id, state, partitions, nodes, required, *requests, last = map(_given, row)
        licenses, _, features = last.partition("^")
        if not is_finished(state):
            asked = _gres(requests), _names(features), _names(licenses)
            jobs.append(Job(job_id, state, partitions.split(","), expand(nodes), expand(required), *asked))
    return jobs


def parse_nodes(text: str) -> dict[str, NodeState]:
    nodes = {}
    for block in re.split(r"^NodeName=", text, flags=re.MULTILINE)[1:]:
        flags = _flags(_field(r"^\s+State=(\S+)", block))
        # Without accounting, 24.11 goes on showing the reason of a node that has been resumed.
        reason = _field(r"^\s+Reason=(.*)", block) if _OUT_OF_SERVICE.intersection(flags) else ""
        reason = re.sub(r" \[[^\[\]]*@[^\[\]]*\]$", "", reason)
        nodes[block.split()[0]] = NodeState(
            flags=flags,
            reason="" if reason == NO_REASON and "DRAIN" not in flags else reason,
            gres=re.sub(r"\(S:[^)]*\)", "", _field(r"^\s+Gres=(\S+)", block)),
            partitions=[name for name in _field(r"^\s+Partitions=(\S+)", block).split(",") if name],
            started=_field(r"\sSlurmdStartTime=(\S+)", block),
            layout=[_field(rf"\s{key}=(\S+)", block) for key in ("Sockets", "CoresPerSocket", "ThreadsPerCore")],
            features=[name for name in _field(r"^\s+AvailableFeatures=(\S+)", block).split(",") if name],
            comment=_field(r"^\s+Comment=(.*)", block),
            version=_field(r"\sVersion=(\S+)", block),
            gpus_in_use=gpu_indices(_field(r"^\s+GresUsed=(\S+)", block)),
        )
    return nodes


def gpu_indices(text: str) -> list[int]:
    """Read each "gpu:a100:2(IDX:0,3)" in what `scontrol --details` shows of a node or a job."""
    ranges = re.findall(r"gpu[^\s,(]*(?:\(null\)[^\s,(]*)?\(IDX:([0-9,-]+)\)", text)
    return sorted(int(index) for each in ranges for index in expand(f"[{each}]"))


def busy_nodes(jobs: list[Job]) -> set[str]:
    return {node for job in jobs for node in job.nodes}


def _flags(state: str) -> list[str]:
    return re.findall(r"[A-Z_]+", state.replace("*", "+NOT_RESPONDING"))


def _field(pattern: str, block: str) -> str:
    match = re.search(pattern, block, flags=re.MULTILINE)
    return _given(match[1].strip()) if match else ""


def _given(value: str) -> str:
    return "" if value in ("N/A", "(null)", "None") else value


def _names(expression: str) -> list[str]:
    """Read "[a*2&b]|c" and "matlab:2,ansys@db"."""
    return sorted(set(re.findall(r"[^\s&|,()\[\]!]+", re.sub(r"[*:=][0-9]+\b", "", _given(expression.strip())))))


def _gres(requests: list[str]) -> list[str]:
    """Read "gres:gpu:a100:2" (22.05), "gres/gpu:a100:2" and "gres/gpu:a100=2"."""
    named = (re.match(r"gres[:/](.+?)(?:[:=][0-9]+[KMGkmg]?)?$", item) for item in ",".join(requests).split(","))
    return sorted({match[1] for match in named if match})


def has_database(settings: Mapping[str, str]) -> bool:
    """Return whether accounting goes to slurmdbd. `settings` are slurm.conf's keys, in lower case."""
    return "slurmdbd" in settings.get("accountingstoragetype", "")


def database_trouble() -> str:
    """Return why the accounting database gives no answer, or "". Unlike a ping, this goes through to MariaDB."""
    outcome = run(["sacctmgr", "--noheader", "--parsable2", "list", "clusters", "format=Cluster"], timeout=15)
    if outcome.ok and outcome.stdout.strip():
        return ""
    return " ".join(outcome.stderr.split())[:500] or "sacctmgr lists no cluster"
