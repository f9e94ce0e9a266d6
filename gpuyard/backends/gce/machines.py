"""The machine type, GPUs, boot disk and network that fit a job. Pure."""

import math
import re
from dataclasses import dataclass

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.run import Job

# With NVIDIA's driver. Jobs without a GPU get it too, so that all of a run's jobs find the same software.
_IMAGE = "deeplearning-platform-release/common-cu129-ubuntu-2404-nvidia-580"
_TPU_IMAGE = "ubuntu-os-accelerator-images/ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"
_DISK_GB = 128
_DEFAULT_GPU = "t4"

# The GPUs that are attached to an N1 machine, and the most vCPUs that each number of them may have.
_ATTACHED = {
    "t4": {1: 48, 2: 48, 4: 96},
    "p4": {1: 24, 2: 48, 4: 96},
    "p100": {1: 16, 2: 32, 4: 64},
    "v100": {1: 12, 2: 24, 4: 48, 8: 96},
}
_N1_MIB_PER_CPU = 6656
# Machine types with their GPUs built in, smallest first: the name, GPUs, vCPUs and GiB.
_Shape = tuple[str, int, int, int]
_BUILT_IN: dict[str, list[_Shape]] = {
    "l4": [
        (f"g2-standard-{cpus}", gpus, cpus, 4 * cpus)
        for gpus, cpus in ((1, 4), (1, 8), (1, 12), (1, 16), (1, 32), (2, 24), (4, 48), (8, 96))
    ],
    "a100": [*((f"a2-highgpu-{n}g", n, 12 * n, 85 * n) for n in (1, 2, 4, 8)), ("a2-megagpu-16g", 16, 96, 1360)],
    "a100-80gb": [(f"a2-ultragpu-{n}g", n, 12 * n, 170 * n) for n in (1, 2, 4, 8)],
    "h100": [(f"a3-highgpu-{n}g", n, 26 * n, 234 * n) for n in (1, 2, 4, 8)],
}
_WITHOUT_GPUS: list[_Shape] = [
    (f"n2-{kind}-{cpus}", 0, cpus, cpus * gib)
    for cpus in (2, 4, 8, 16, 32, 48, 64, 80)
    for kind, gib in (("standard", 4), ("highmem", 8))
]
# The TPUs of one host that Compute Engine offers as machine types. Only those can have a maximum run time.
_TPUS = {
    **{f"v5litepod-{chips}": f"ct5lp-hightpu-{chips}t" for chips in (1, 4, 8)},
    "v5p-8": "ct5p-hightpu-4t",
    **{f"v6e-{chips}": f"ct6e-standard-{chips}t" for chips in (1, 4, 8)},
}
_NAME = r"[a-z][a-z0-9-]{0,62}"
_SUBNET = rf"(projects/[a-z][a-z0-9.:-]*/regions/{_NAME}/subnetworks/)?{_NAME}"
# The series to which Google gives hard disks unless told otherwise. Newer ones get the kind of SSD that they can use.
_WITH_HARD_DISKS = r"(custom|n1|n2|n2d|e2|c2|c2d|t2a|t2d|m1|m2|a2|f1|g1)-"


@dataclass(frozen=True)
class Machine:
    type: str
    # PROJECT/FAMILY.
    image: str
    disk_gb: int
    spot: bool
    # Whether it has a GPU or a TPU, and so cannot be moved to another host.
    accelerated: bool
    # The type and number of the GPUs that are not part of the machine type.
    attached: tuple[str, int] | None = None
    # For these, None is Google's choice.
    disk_type: str | None = None
    service_account: str | None = None
    subnet: str | None = None
    private_address: bool = False


def machine_for(job: Job) -> Machine:
    vm, gpus = job.vm, job.resources.gpus_per_node
    own, attached = vm.machine_type and vm.machine_type.strip().lower(), None
    if own is not None and not re.fullmatch(_NAME, own):
        raise GpuyardError(f"{vm.machine_type!r} is not a machine type. Write one such as g2-standard-8.")
    if vm.image_family is not None and not re.fullmatch(rf"[a-z][a-z0-9.:-]*/{_NAME}", vm.image_family):
        raise GpuyardError(f"{vm.image_family!r} is not an image family. Write PROJECT/FAMILY.")
    if vm.disk_gb is not None and not 10 <= vm.disk_gb <= 65536:
        raise GpuyardError(f"A boot disk cannot have {vm.disk_gb} GB. Choose from 10 to 65,536.")
    for given, form, what in (
        (vm.disk_type, _NAME, "a disk type. Write one such as pd-ssd"),
        (vm.subnet, _SUBNET, "a subnet. Write NAME, or projects/PROJECT/regions/REGION/subnetworks/NAME"),
        (vm.service_account, r"[a-z0-9][a-z0-9-]*@[a-z0-9.-]+", "a service account. Write its email address"),
    ):
        if given is not None and not re.fullmatch(form, given):
            raise GpuyardError(f"{given!r} is not {what}.")
    if vm.tpu is not None:
        if gpus or own:
            raise GpuyardError("A TPU comes with its own machine type, and no GPU. Leave one of them out.")
        name = _tpu(vm.tpu)
    elif own:
        name, attached = own, _attached_to(own, job) if gpus else None
    elif gpus and (model := _model(job)) in _ATTACHED:
        name, attached = _n1(model, job), (f"nvidia-tesla-{model}", gpus)
    else:
        name = _smallest(_BUILT_IN[_model(job)] if gpus else _WITHOUT_GPUS, job)
    if re.fullmatch(r"a3-highgpu-[124]g", name) and not vm.spot:
        raise GpuyardError(f"Google offers {name} as a spot VM, and not on demand. Add --spot, or ask for 8 GPUs.")
    is_tpu = bool(re.match(r"ct\d|tpu", name))
    accelerated = bool(gpus or is_tpu or re.match(r"[ag]\d", name))
    image = vm.image_family or (_TPU_IMAGE if is_tpu else _IMAGE)
    return Machine(
        name,
        image,
        vm.disk_gb or _DISK_GB,
        vm.spot,
        accelerated,
        attached,
        disk_type=vm.disk_type or ("pd-balanced" if re.match(_WITH_HARD_DISKS, name) else None),
        service_account=vm.service_account,
        subnet=vm.subnet,
        private_address=vm.private_address,
    )


def _tpu(given: str) -> str:
    name = given.strip().lower().replace("v5e-", "v5litepod-")
    if name not in _TPUS:
        raise GpuyardError(
            f"The TPU {given!r} is not one that gpuyard starts. Older types and slices of several hosts need "
            f"`gcloud compute tpus tpu-vm`, whose VMs have no maximum run time. Choose from: {', '.join(_TPUS)}."
        )
    return _TPUS[name]


def _model(job: Job) -> str:
    given = job.resources.gpu_type or _DEFAULT_GPU
    model = re.sub(r"^(nvidia-)?(tesla-)?", "", given.strip().lower().replace("_", "-"))
    model = {"a100-40gb": "a100", "h100-80gb": "h100"}.get(model, model)
    if model not in (known := [*_ATTACHED, *_BUILT_IN]):
        raise GpuyardError(
            f"No machine type is known for the GPU {given!r}. Choose from: {', '.join(known)}. "
            "Or name a machine type that has its GPUs built in."
        )
    return model


def _attached_to(name: str, job: Job) -> tuple[str, int] | None:
    """A job must not get fewer GPUs than it asked for, or others."""
    gpus, given = job.resources.gpus_per_node, job.resources.gpu_type
    if name.startswith(("n1-", "custom-")):
        if (model := _model(job)) in _ATTACHED:
            _most_cpus(model, gpus)
            return f"nvidia-tesla-{model}", gpus
    elif has := [(model, shape[1]) for model, shapes in _BUILT_IN.items() for shape in shapes if shape[0] == name]:
        if has[0][1] >= gpus and (not given or _model(job) == has[0][0]):
            return None
    elif re.match(r"[ag]\d", name):
        return None
    raise GpuyardError(f"The machine type {name} cannot have {gpus} x {given or 'GPU'}. Leave the machine type out.")


def _wanted(job: Job) -> tuple[int, int]:
    """vCPUs and MiB."""
    wanted = job.resources
    return wanted.cpus_per_task or math.ceil((wanted.millicpus or 0) / 1000), wanted.memory_mib or 0


def _most_cpus(model: str, gpus: int) -> int:
    if gpus not in _ATTACHED[model]:
        raise GpuyardError(f"A VM cannot have {gpus} x {model}. Choose from: {', '.join(map(str, _ATTACHED[model]))}.")
    return _ATTACHED[model][gpus]


def _n1(model: str, job: Job) -> str:
    gpus, (cpus, mib) = job.resources.gpus_per_node, _wanted(job)
    cpus = 2 * math.ceil(max(cpus or 4 * gpus, mib / _N1_MIB_PER_CPU) / 2)
    if cpus > (most := _most_cpus(model, gpus)):
        raise GpuyardError(
            f"A VM with {gpus} x {model} has at most {most} vCPUs and {most * _N1_MIB_PER_CPU // 1024} GiB. "
            "Ask for less, or for more GPUs."
        )
    return f"custom-{cpus}-{256 * math.ceil(max(mib or 3840 * cpus, 1024 * cpus) / 256)}"


def _smallest(shapes: list[_Shape], job: Job) -> str:
    gpus, (cpus, mib) = job.resources.gpus_per_node, _wanted(job)
    if not (fitting := [shape for shape in shapes if shape[1] == gpus]):
        counts = ", ".join(dict.fromkeys(str(shape[1]) for shape in shapes))
        raise GpuyardError(f"A VM cannot have {gpus} x {job.resources.gpu_type}. Choose from: {counts}.")
    for name, _, its_cpus, gib in fitting:
        if its_cpus >= cpus and gib * 1024 >= mib:
            return name
    name, _, its_cpus, gib = fitting[-1]
    raise GpuyardError(f"{name} has only {its_cpus} vCPUs and {gib} GiB. Ask for less, or name a machine type.")
