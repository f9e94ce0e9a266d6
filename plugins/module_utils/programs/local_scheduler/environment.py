"""What plain processes get from this machine and from the shell that submitted them: variables, CPUs and GPUs."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from ...common.errors import GpuyardError
from ...hardware.model import Gpu
from . import gpus
from .plan import FORMAT, JobPlan, Plan
from .tasks import read_json, write_json

# Kept until the run has ended, for a driver that takes a dead one's place.
_SHELL_FILE = "shell.json"
_CUDA, _ROCR = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
# ROCm applies some of these one after the other, so an inherited one would hide what a task was given.
_NOT_INHERITED = (_CUDA, _ROCR, "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "GPUYARD_ARRAY_INDEX")


def save(work: Path, plan: Plan, variables: Mapping[str, str]) -> None:
    write_json(work / "plan.json", {"format": FORMAT, **asdict(plan)})
    with open(os.open(work / _SHELL_FILE, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump({name: value for name, value in variables.items() if name not in _NOT_INHERITED}, file)


def shell(work: Path) -> dict[str, str]:
    if not (work / _SHELL_FILE).exists():
        raise GpuyardError(f"{work / _SHELL_FILE}, which holds the job's variables, is gone.")
    return read_json(work / _SHELL_FILE)


def forget_shell(work: Path) -> None:
    (work / _SHELL_FILE).unlink(missing_ok=True)


def fitted(plan: Plan, variables: Mapping[str, str]) -> Plan:
    """Keep a run to the CPUs that we may use, and to the GPUs that the submitting shell could see."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    slots = variables.get("GPUYARD_CPU_SLOTS") or str(usable)
    if not re.fullmatch(r"[1-9][0-9]{0,5}", slots):
        raise GpuyardError(f"GPUYARD_CPU_SLOTS is {slots!r}. Set it to the number of CPUs that a run may use.")
    return replace(plan, jobs=[_among_visible(job, variables) for job in plan.jobs], cpu_slots=int(slots))


def _among_visible(job: JobPlan, variables: Mapping[str, str]) -> JobPlan:
    if not job.gpus or job.gpu_choice or not variables.keys() & {_CUDA, _ROCR} or not gpus.hardware().gpus:
        return job
    visible = [number for number, gpu in enumerate(gpus.hardware().gpus) if _is_visible(gpu, variables)]
    if not visible:
        raise GpuyardError(f"It asks for GPUs, but {_CUDA} or {_ROCR} hides them all. Unset that, and try again.")
    return replace(job, gpu_choice=visible)


def _is_visible(gpu: Gpu, variables: Mapping[str, str]) -> bool:
    listed = variables.get(_CUDA if gpu.vendor == "nvidia" else _ROCR)
    names = [name.strip() for name in (listed or "").split(",")]
    by_uuid = any(name[:4] in ("GPU-", "MIG-") and _name(gpu).startswith(name) for name in names)
    return listed is None or by_uuid or str(_position(gpu)) in names


def gpu_variables(given: Sequence[Gpu]) -> dict[str, str]:
    """Return the variables that show a task its GPUs. With none it sees none, since others may hold them."""
    if not given:
        return {_CUDA: "", _ROCR: ""}
    if given[0].vendor == "amd":
        return {_ROCR: ",".join(map(_name, given))}
    # Some programs, such as vLLM, take only numbers. Those are sure where CUDA sees the same whole cards as we do.
    machine = gpus.hardware()
    whole_cards = all(gpu.uuid and not gpu.profile for gpu in machine.gpus if gpu.vendor == "nvidia")
    by_number = whole_cards and not machine.problems
    names = (str(_position(gpu)) if by_number else _name(gpu) for gpu in given)
    return {_CUDA: ",".join(names), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def _name(gpu: Gpu) -> str:
    return gpu.uuid or str(_position(gpu))


def _position(gpu: Gpu) -> int:
    return [each.id for each in gpus.hardware().gpus if each.vendor == gpu.vendor].index(gpu.id)
