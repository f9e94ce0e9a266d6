"""The levels of a context below the user's own. Pure."""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Document

from gpuyard.formats.models.context.k8s import AMOUNTS, GPU_RESOURCES, doubled, millicpus
from gpuyard.formats.models.context.levels import Level, Rank, nested, read_level
from gpuyard.log import captured_warnings

_FALLBACKS = {"guest_os": "UBUNTU", "timeout_multiplier": 1, "gen_sys_env_details": True, "debug": False}
# Slurm's are those that sbatch itself reads.
_FROM_ENVIRONMENT = {
    "MAD_GPU_VENDOR": ("gpu_vendor",),
    "MAD_GUEST_OS": ("guest_os",),
    "MAD_CONTAINER_IMAGE": ("MAD_CONTAINER_IMAGE",),
    "SBATCH_PARTITION": ("slurm", "partition"),
    "SBATCH_ACCOUNT": ("slurm", "account"),
    "SBATCH_QOS": ("slurm", "qos"),
    "SBATCH_CONSTRAINT": ("slurm", "constraint"),
    "SBATCH_RESERVATION": ("slurm", "reservation"),
}
_THREADS = 8
_AMD = {"MIOPEN_FIND_MODE": "1", "MIOPEN_USER_DB_PATH": "/tmp/.miopen"}
_AMD_MULTI_NODE = {
    "GPU_MAX_HW_QUEUES": "2",
    "HSA_ENABLE_SDMA": "0",
    "HSA_FORCE_FINE_GRAIN_PCIE": "1",
    "RCCL_ENABLE_HIPGRAPH": "0",
}
_MULTI_NODE = {
    "NCCL_DEBUG": "WARN",
    "NCCL_DEBUG_SUBSYS": "INIT,NET",
    "NCCL_TIMEOUT": "600",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
    "TORCH_NCCL_HIGH_PRIORITY": "1",
}
_K8S = {"namespace": "default", "service_account": "default", "image_pull_policy": "IfNotPresent", "backoff_limit": 3}
_K8S_NVIDIA = {"NCCL_DEBUG": "INFO", "NCCL_P2P_DISABLE": "0"}
_K8S_NVIDIA_THREADS = 12
_K8S_GIB_PER_GPU, _K8S_CPUS_PER_GPU = 16, 8


def fallbacks() -> Level:
    return _level(_FALLBACKS, "built-in", Rank.FALLBACK)


def from_environment(environ: Mapping[str, str]) -> list[Level]:
    return [
        read_level(Document.of(nested({key: environ[name]}), f"environment: {name}"), Rank.ENVIRONMENT)
        for name, key in _FROM_ENVIRONMENT.items()
        if environ.get(name)
    ]


def slurm_presets(vendor: str, nodes: int, cpus_per_process: int | None, whole_node: bool) -> list[Level]:
    """Return the base, the vendor's and the profiles, lowest first. `vendor` is "" for a job without GPUs."""
    threads = max(1, min(_THREADS, _THREADS if cpus_per_process is None else cpus_per_process))
    presets: dict[str, dict[str, Any]] = {"base": {"env_vars": {"OMP_NUM_THREADS": str(threads)}}}
    if vendor == "AMD":
        presets["AMD"] = {"env_vars": _AMD | (_AMD_MULTI_NODE if nodes > 1 else {})}
    if nodes > 1:
        presets["multi-node"] = {"slurm": {"time": "24:00:00"}, "env_vars": _MULTI_NODE}
    else:
        presets["single-node"] = {"slurm": {"time": "12:00:00"}, "env_vars": {"NCCL_DEBUG": "WARN"}}
    if whole_node:
        presets["all GPUs"] = {"slurm": {"exclusive": True}}
    return [_level(values, f"preset: {name}", Rank.PRESET) for name, values in presets.items()]


def k8s_presets(
    vendor: str, nodes: int, gpus: int, processes: int, given: Mapping[str, Any], may_launch: bool
) -> list[Level]:
    """Return the defaults on Kubernetes. Missing requests and limits are fitted to the user's, in `given`."""
    usual = {"memory": f"{_K8S_GIB_PER_GPU * max(gpus, 1)}Gi", "cpu": str(_K8S_CPUS_PER_GPU * max(gpus, 1))}
    requests = {
        name: given.get(name) or min(amount, given.get(f"{name}_limit") or amount, key=AMOUNTS[name])
        for name, amount in usual.items()
    }
    limits = {f"{name}_limit": doubled(amount) for name, amount in requests.items()}
    share = millicpus(given.get("cpu_limit") or limits["cpu_limit"]) // 1000 // max(processes, 1)

    def threads(most: int) -> dict[str, str]:
        return {"OMP_NUM_THREADS": str(max(1, min(most, share)))}

    presets: dict[str, dict[str, Any]] = {"base": {"k8s": _K8S, "env_vars": threads(_THREADS)}}
    if vendor:
        several = {**_AMD, **_AMD_MULTI_NODE, "NCCL_DEBUG": "WARN", "TORCH_NCCL_HIGH_PRIORITY": "1"}
        own = _K8S_NVIDIA | threads(_K8S_NVIDIA_THREADS) if vendor == "NVIDIA" else several if gpus * nodes > 1 else {}
        presets[vendor] = {"k8s": {"gpu_resource_name": GPU_RESOURCES[vendor]}, "env_vars": own}
    presets[f"{gpus} GPU{'' if gpus == 1 else 's'}"] = {"k8s": requests}
    presets["twice the request"] = {"k8s": limits}
    if gpus > 1 and may_launch:
        presets["multi-GPU"] = {"distributed": {"launcher": "torchrun"}}
    if nodes > 1:
        names = ("NCCL_DEBUG_SUBSYS", "NCCL_TIMEOUT", "TORCH_NCCL_ASYNC_ERROR_HANDLING")
        presets["multi-node"] = {"k8s": {"host_ipc": True}, "env_vars": {name: _MULTI_NODE[name] for name in names}}
    return [_level(values, f"preset: {name}", Rank.PRESET) for name, values in presets.items()]


def _level(values: Mapping[str, Any], origin: str, rank: Rank) -> Level:
    with captured_warnings():
        return read_level(Document.of(values, origin), rank)
