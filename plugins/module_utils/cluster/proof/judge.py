"""From what the files say and what jobs saw, to faults in words. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...hardware.model import Gpu
from ...slurm.config import GresLine, node_gres

_FENCED = "EPERM"
_UNFENCED_FIX = "Check ConstrainDevices=yes in cgroup.conf and task/cgroup in TaskPlugin."


@dataclass(frozen=True)
class Sighting:
    """What one job found."""

    uid: int
    # For each device file, "open" or the name of the error.
    devices: dict[str, str]
    # The indexes of the GPUs that Slurm says it gave the job.
    given: list[int]
    cuda: dict[str, Any] | None = None
    # Likewise, for the files that every job on such a GPU needs.
    shared: dict[str, str] = field(default_factory=dict)


def judge_count(gpus: Sequence[Gpu], slurm_gres: str) -> list[str]:
    in_slurm = Counter({kind or "gpu": n for (name, kind), n in node_gres(slurm_gres).items() if name == "gpu"})
    present = Counter(gpu.type for gpu in gpus)
    if +in_slurm == present:
        return []
    return [f"Slurm has {describe(in_slurm)}, but the hardware has {describe(present)}."]


def judge_gres_conf(gpus: Sequence[Gpu], lines: Sequence[GresLine]) -> list[str]:
    written = [(line.type or "gpu", devices) for line in lines if line.name == "gpu" for devices in line.devices]
    present = [(gpu.type, tuple(gpu.devices)) for gpu in gpus]
    wrong = [(kind, ",".join(devices)) for kind, devices in written if (kind, devices) not in present]
    missing = [(kind, ",".join(devices)) for kind, devices in present if (kind, devices) not in written]
    faults = [f"gres.conf gives {paths} as {kind}, which is no such GPU here." for kind, paths in wrong]
    return faults + [f"gres.conf leaves out {paths} ({kind})." for kind, paths in missing]


def judge_job_without_gpu(seen: Sighting) -> list[str]:
    # The kernel answers these before it asks the job's cgroup, so they say nothing of the fence.
    if shut := [(path, result) for path, result in seen.devices.items() if result in ("EACCES", "ENOENT")]:
        return [f"no job can open {path} ({result}): {_cause(result)}." for path, result in shut]
    reached = [path for path, result in seen.devices.items() if result != _FENCED]
    return [f"a job that asked for no GPU is not refused {', '.join(reached)}. {_UNFENCED_FIX}"] if reached else []


def reached_gpu(seen: Sighting, gpus: Sequence[Gpu]) -> int | None:
    """Return the index of the GPU whose files, and no others, the kernel let the job through to."""
    reached = {path for path, result in seen.devices.items() if result != _FENCED}
    return next((index for index, gpu in enumerate(gpus) if set(gpu.devices) == reached), None)


def judge_job_with_gpu(seen: Sighting, gpus: Sequence[Gpu], simulated: bool, indexes_known: bool) -> list[str]:
    index = reached_gpu(seen, gpus)
    if index is None:
        reached = [path for path, result in seen.devices.items() if result != _FENCED]
        if not reached:
            return ["a job that was given a GPU is refused every one. Check the File= entries of gres.conf."]
        return [f"a job that was given one GPU is not refused {', '.join(reached)}. {_UNFENCED_FIX}"]
    gpu = gpus[index]
    if indexes_known and seen.given != [index]:
        given = ", ".join(map(str, seen.given)) or "none"
        return [f"Slurm gave a job GPU {given}, but it reached GPU {index} ({gpu.devices[-1]})."]
    for path, result in {**{path: seen.devices[path] for path in gpu.devices}, **seen.shared}.items():
        # A simulated GPU has no driver behind its file, so getting as far as ENXIO is getting through the fence.
        if result != "open" and not (simulated and result == "ENXIO"):
            return [f"a job cannot open its own {path} ({result}): {_cause(result)}."]
    return [] if simulated or gpu.vendor != "nvidia" else _judge_cuda(seen, gpu)


def _cause(result: str) -> str:
    if result == "EACCES":
        return "its mode or group keeps ordinary users out"
    return "the file is missing" if result == "ENOENT" else "no working driver is behind it"


def _judge_cuda(seen: Sighting, gpu: Gpu) -> list[str]:
    cuda = seen.cuda or {"error": "it was not tried"}
    if "error" in cuda:
        return [f"CUDA does not start on {gpu.id}: {cuda['error']}."]
    if cuda["count"] != 1:
        return [f"CUDA shows {cuda['count']} GPUs to a job that was given one."]
    if gpu.uuid and gpu.uuid.replace("-", "").lower()[3:] != cuda["uuid"]:
        return [f"CUDA shows the GPU with UUID {cuda['uuid']}, but the job was given {gpu.uuid} ({gpu.id})."]
    return []


def describe(types: Counter[str]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in types.items() if count) or "no GPU"
