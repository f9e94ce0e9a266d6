"""The run as the driver reads it from plan.json in the work folder."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from ...common import versioned
from ...common.errors import GpuyardError

FORMAT = 1
DOCKER, PROCESSES = "docker", "processes"


@dataclass(frozen=True)
class JobPlan:
    name: str
    after: list[str] = field(default_factory=list)
    after_any: list[str] = field(default_factory=list)
    # Of an array: how many copies there are, and how many of them may run at once.
    size: int | None = None
    limit: int | None = None
    # The tasks' indices, unless they count from 0 without a gap.
    numbers: list[int] = field(default_factory=list)
    gpus: int = 0
    gpu_type: str | None = None
    gpu_vendor: str | None = None
    gpu_choice: list[int] = field(default_factory=list)
    cpus: int | None = None
    cpu_choice: list[int] = field(default_factory=list)
    memory_mib: int | None = None
    time_limit_s: int | None = None
    # Between TERM and KILL.
    grace_s: int = 30
    checkpoint_signal: str | None = None
    checkpoint_before_s: int = 0
    requeues: int = 0
    image: str = ""
    # Paths that have to exist before the run starts.
    sources: list[str] = field(default_factory=list)
    # Below the work folder.
    endpoint_file: str = ""
    # A task that fails after printing a line that starts so has kept a time limit of its own.
    timed_out_line: str = ""
    # Whether run.sh goes around docker.sh, and whether that has artifacts or blobs to look after.
    wrapped: bool = False
    storage: bool = False
    # How many processes the keeper of a task without a container starts.
    tasks: int = 1


@dataclass(frozen=True)
class Plan:
    run: str
    # Each after the jobs that it waits for.
    jobs: list[JobPlan]
    at_once: int | None = None
    runner: str = DOCKER
    # How many CPUs its running tasks may ask for between them. The first driver works that out.
    cpu_slots: int | None = None


def task_name(run_id: str, job: str, index: int | None) -> str:
    # The index is not last, where it could be taken for the end of another job's name.
    return f"gpuyard-{run_id}{'' if index is None else f'.{index}'}-{job}"


def read_plan(work: Path) -> Plan:
    path = work / "plan.json"
    try:
        data = versioned.loads(path.read_bytes(), FORMAT, path)
        jobs = [JobPlan(**job) for job in data["jobs"]]
        return Plan(data["run"], jobs, data.get("at_once"), data.get("runner", DOCKER), data.get("cpu_slots"))
    except (KeyError, TypeError, ValueError) as error:
        raise GpuyardError(f"{path} is damaged ({error!r}). Submit the run again.") from None
