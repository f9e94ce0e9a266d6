"""Which GPUs of one node Slurm schedules, and the gres.conf lines that say so."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..hardware.model import Cpus, Gpu, Hardware, Problem

UNSET_TYPE = "gpu"
AUTODETECT_PLUGINS = {"nvidia": "nvml", "amd": "rsmi"}
_ENV_FLAGS = {"nvidia": "nvidia_gpu_env", "amd": "amd_gpu_env"}


@dataclass(frozen=True)
class GresChoices:
    """One node's `slurm_gres_*` variables."""

    enabled: bool = True
    autodetect: bool = False
    gpu_type: str = UNSET_TYPE
    shards_per_gpu: int = 0
    # The admin's own list, which replaces detection: device file and type ("" where none was given).
    devices: list[list[str]] = field(default_factory=list)


def scheduled_gpus(hardware: Hardware, choices: GresChoices) -> list[Gpu]:
    """Return the GPUs that Slurm gets, in its index order, under the types that it knows them by."""
    if not choices.enabled:
        return []
    broken = {problem.pci_address for problem in hardware.problems}
    gpus = [gpu for gpu in hardware.gpus if gpu.pci_address not in broken]
    if choices.gpu_type != UNSET_TYPE:
        # A slice keeps its own type: one name for slices of several sizes would make them interchangeable.
        gpus = [gpu if gpu.profile else replace(gpu, type=choices.gpu_type) for gpu in gpus]
    if choices.devices:
        return by_type(_listed(gpus, choices))
    if choices.autodetect:
        # NVML names a slice by model and profile, and the type has to be a part of that name.
        return [replace(gpu, type=gpu.profile) if gpu.profile and gpu.vendor == "nvidia" else gpu for gpu in gpus]
    return by_type(gpus)


def by_type(gpus: list[Gpu]) -> list[Gpu]:
    """Slurm numbers all GPUs of the first type in the node's `Gres=`, then those of the next."""
    types = list(dict.fromkeys(gpu.type for gpu in gpus))
    if len(types) == 1:
        return gpus
    order = sorted(range(len(gpus)), key=lambda index: types.index(gpus[index].type))
    return [
        replace(gpu, links=[gpu.links[index] for index in order]) if gpu.links and len(gpu.links) == len(gpus) else gpu
        for gpu in map(gpus.__getitem__, order)
    ]


def relevant_problems(hardware: Hardware, choices: GresChoices) -> list[Problem]:
    """Broken cards are no concern where Slurm gets no GPU, or only listed ones that are all sound."""
    if not choices.enabled or (choices.devices and all(gpu.pci_address for gpu in scheduled_gpus(hardware, choices))):
        return []
    return hardware.problems


def _listed(detected: Sequence[Gpu], choices: GresChoices) -> list[Gpu]:
    types = {entry[0]: entry[1] for entry in choices.devices}
    gpus = []
    for gpu in detected:
        if len(gpu.devices) == 1 and gpu.devices[0] in types:
            gpus.append(replace(gpu, type=types.pop(gpu.devices[0]) or gpu.type))
    for path, gpu_type in types.items():
        vendor = "nvidia" if path.startswith("/dev/nvidia") else "unknown"
        gpus.append(Gpu(path, vendor, None, gpu_type or choices.gpu_type, "", [path]))
    return gpus


def gres_value(gpus: Sequence[Gpu], shards_per_gpu: int = 0) -> str:
    """Return the node's `Gres=` for slurm.conf."""
    parts = [f"gpu:{gpu_type}:{count}" for gpu_type, count in Counter(gpu.type for gpu in gpus).items()]
    if gpus and shards_per_gpu:
        parts.append(f"shard:{len(gpus) * shards_per_gpu}")
    return ",".join(parts)


def gres_lines(gpus: Sequence[Gpu], cpus: Cpus | None) -> list[str]:
    """Return one line for each GPU, without `NodeName=`. Slurm numbers GPUs by line, so the order is kept."""
    # Slurm stops on flags that differ within a node, so a node with two vendors names both on every line.
    flags = ",".join(sorted({_ENV_FLAGS[gpu.vendor] for gpu in gpus if gpu.vendor in _ENV_FLAGS}))
    lines = []
    for gpu, cores, links in zip(gpus, _cores(gpus, cpus), _links(gpus)):
        optional = {"Cores": cores, "Links": links, "Flags": flags}
        lines.append(" ".join([_identity(gpu), *(f"{key}={value}" for key, value in optional.items() if value)]))
    return lines


def autodetect_lines(gpus: Sequence[Gpu]) -> list[str]:
    """Return the lines that leave the details to Slurm's own plugin."""
    lines = [f"AutoDetect={AUTODETECT_PLUGINS[gpus[0].vendor]}"]
    # Slurm discards a type that is no part of the detected name ("rtx4090"), unless a line gives its file.
    if not all(gpu.profile or gpu.type.lower() in (gpu.model or "").lower().replace(" ", "_") for gpu in gpus):
        lines += [_identity(gpu) for gpu in gpus]
    return lines


def _identity(gpu: Gpu) -> str:
    key = "File" if len(gpu.devices) == 1 else "MultipleFiles"
    return f"Name=gpu Type={gpu.type} {key}={','.join(gpu.devices)}"


def _cores(gpus: Sequence[Gpu], cpus: Cpus | None) -> list[str]:
    """Whole sockets, on every line or on none: anything else makes the node invalid from 24.11."""
    sockets = [gpu.socket for gpu in gpus if gpu.socket is not None]
    if cpus is None or not cpus.uniform or len(sockets) != len(gpus) or max(sockets, default=0) >= cpus.sockets:
        return [""] * len(gpus)
    size = cpus.cores_per_socket
    return [f"{socket * size}-{(socket + 1) * size - 1}" if size > 1 else str(socket) for socket in sockets]


def _links(gpus: Sequence[Gpu]) -> list[str]:
    rows = [gpu.links or [] for gpu in gpus]
    whole = all(len(row) == len(gpus) and row[index] == -1 for index, row in enumerate(rows))
    if not whole or any(len(gpu.devices) > 1 for gpu in gpus) or not any(max(row) > 0 for row in rows):
        return [""] * len(gpus)
    return [",".join(map(str, row)) for row in rows]
