"""A context once its levels are merged and checked: what one model is built and run with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuyard.core.run import Checkpoint, Placement, Pod


@dataclass(frozen=True)
class Script:
    path: str
    # Shell text.
    args: str = ""


@dataclass(frozen=True)
class ToolUse:
    name: str
    # Shell text that replaces the tool's prefix.
    cmd: str | None = None
    env_vars: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LogRules:
    scan: bool = True
    # None is the built-in list.
    errors: tuple[str, ...] | None = None
    benign: tuple[str, ...] = ()


@dataclass(frozen=True)
class SlurmSettings:
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    time_s: int | None = None
    memory_mib: int | None = None
    cpus_per_task: int | None = None
    gpu_type: str | None = None
    exclusive: bool = False
    constraint: str | None = None
    nodelist: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    output_dir: str | None = None
    results_dir: str | None = None
    shared_workspace: str | None = None
    enable_node_check: bool = True
    verbose_node_check: bool = False
    # reservation, mail_user, mail_type and every other option of sbatch, each as --NAME[=VALUE].
    sbatch: tuple[str, ...] = ()


@dataclass(frozen=True)
class K8sSettings:
    namespace: str | None = None
    kubeconfig: str | None = None
    memory_mib: int | None = None
    memory_limit_mib: int | None = None
    millicpus: int | None = None
    millicpus_limit: int | None = None
    gpu_resource: str | None = None
    placement: Placement = Placement()  # noqa: RUF009
    pod: Pod = Pod()  # noqa: RUF009
    # Whether credential.json's login for the image's registry goes to the cluster.
    sends_login: bool = True
    output_dir: str | None = None
    data_claim: str | None = None
    # The path of a file.
    pod_patch: str | None = None


@dataclass(frozen=True)
class Distributed:
    # torchrun, deepspeed, megatron, torchtitan, vllm or sglang.
    launcher: str
    nproc_per_node: int | None = None
    backend: str | None = None
    port: int | None = None
    # From the block that is named after a serving launcher.
    tensor_parallel_size: int | None = None
    pipeline_parallel_size: int | None = None
    serve_port: int | None = None


@dataclass(frozen=True)
class Settings:
    # docker, slurm or k8s.
    target: str = "docker"
    # AMD or NVIDIA, or "" where none was given or found.
    gpu_vendor: str = ""
    guest_os: str = "UBUNTU"
    nodes: int = 1
    # -1 is all.
    gpus_per_node: int = 1
    # Presets, env_vars and docker_env_vars together, and what slurm.network_interface implies.
    environment: Mapping[str, str] = field(default_factory=dict)
    # The names in `environment` and `build_args` whose values must not be shown or recorded.
    secrets: tuple[str, ...] = ()
    build_args: Mapping[str, str] = field(default_factory=dict)
    # The host's path, by the container's.
    mounts: Mapping[str, str] = field(default_factory=dict)
    docker_gpus: tuple[int, ...] = ()
    docker_cpus: tuple[int, ...] = ()
    # MAD_CONTAINER_IMAGE.
    image: str | None = None
    model_args: str | None = None
    timeout_multiplier: float = 1
    pre_scripts: tuple[Script, ...] = ()
    encapsulate_script: str = ""
    post_scripts: tuple[Script, ...] = ()
    tools: tuple[ToolUse, ...] = ()
    # Further entries in the shape of data.json.
    data: Mapping[str, Any] = field(default_factory=dict)
    # mirrorlocal, or on Slurm shared_data.
    mirror: str | None = None
    log_rules: LogRules = LogRules()
    gen_sys_env_details: bool = True
    debug: bool = False
    checkpoint: Checkpoint | None = None
    slurm: SlurmSettings = SlurmSettings()
    k8s: K8sSettings = K8sSettings()
    distributed: Distributed | None = None
    # The merged context in madengine's keys, comments left out: for Dockerfiles' headers.
    raw: Mapping[str, Any] = field(default_factory=dict)
