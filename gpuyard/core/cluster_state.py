"""A cluster at one moment, whichever scheduler runs it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker.plan import ALIVE
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres_text import Gpus


@dataclass(frozen=True)
class GpuUse:
    """What a node's exporter measured. None for what it could not."""

    percent: int | None
    used_mib: int | None
    total_mib: int | None
    watts: int | None
    idle_s: int


def mean_percent(gpus: Sequence[GpuUse | None]) -> int | None:
    """None unless all are known: the mean of some would pass for that of all."""
    known = [gpu.percent for gpu in gpus if gpu and gpu.percent is not None]
    return round(sum(known) / len(known)) if gpus and len(known) == len(gpus) else None


@dataclass(frozen=True)
class IdleGpu:
    node: str
    index: int
    seconds: int


@dataclass(frozen=True)
class Node:
    name: str
    state: str
    # Whether it takes new jobs.
    available: bool
    gpus: Sequence[Gpus] = ()
    partitions: Sequence[str] = ()
    reason: str = ""
    # With all of its CPUs taken, no job can get at its other GPUs.
    full: bool = False
    # Those of its partitions through which no job can reach it.
    closed_partitions: Sequence[str] = ()
    # By the scheduler's indices. Empty on a cluster without exporters.
    use: Sequence[GpuUse | None] = ()


@dataclass(frozen=True)
class Holding:
    """The GPUs that a job has on one node. `indices` are the scheduler's numbers for them, where it tells."""

    node: str
    gpus: int
    indices: Sequence[int] = ()


@dataclass(frozen=True)
class QueuedJob:
    id: str
    name: str
    user: str
    partition: str
    state: str
    waiting: bool
    # For each task: what it holds, or while it waits what it asks for.
    gpus: int = 0
    # Parts of GPUs that other jobs may share.
    shards: int = 0
    # More than one for the waiting part of an array.
    tasks: int = 1
    nodes: str = ""
    reason: str = ""
    # How long it has run, or waited.
    seconds: int | None = None
    holdings: Sequence[Holding] = ()
    # The mean over its GPUs, if all are known.
    use_percent: int | None = None
    idle: Sequence[IdleGpu] = ()


@dataclass(frozen=True)
class Cluster:
    nodes: Sequence[Node]
    # None where the backend shows no queue.
    jobs: Sequence[QueuedJob] | None = None
    # Seconds without work after which a job's GPU counts as idle. None where use is not measured.
    idle_after: int | None = None
    simulated: bool = False
    use_problem: str | None = None


@dataclass(frozen=True)
class RentedVm:
    name: str
    zone: str
    state: str
    run: str
    machine_type: str = ""
    created: str = ""

    @property
    def alive(self) -> bool:
        return self.state in ALIVE
