"""The options of a job, as `gpuyard submit` and the Python API both take them. core/options.py says how to add one."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, TypedDict

from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.options import COUNT, PORT, Option, PathText, PlacementOptions, TargetOptions
from gpuyard.core.run import Checkpoint
from gpuyard.formats.command import values
from gpuyard.target.runtimes import RUNTIMES

_Text = str | None
_Texts = Sequence[str] | None
_Number = int | None
_Amount = int | str | None
_Switch = bool | None
_Path = PathText | None
_Time = str | timedelta | None


def _count(field: str, help: str, flags: str = "") -> Option:
    return Option(field, "N", help, flags=flags, limits=COUNT)


class ResourceOptions(TypedDict, total=False):
    nodes: Annotated[_Number, _count("resources.nodes", "[default: 1, or those of --nodelist]", "--nodes -N")]
    tasks_per_node: Annotated[_Number, _count("resources.tasks_per_node", "Copies of the command on each node.")]
    gpus: Annotated[_Amount, Option("resources.gpus", "[TYPE:]N", "On each node.", values.parse_gpus)]
    cpus: Annotated[_Number, _count("resources.cpus_per_task", "For each task.")]
    memory: Annotated[_Amount, Option("resources.memory_mib", "SIZE", "On each node: 16G.", values.parse_memory)]
    time: Annotated[
        _Time,
        Option("resources.time_limit_s", "TIME", "A limit: 1h30m, 1:30:00.", values.parse_time_limit, "--time -t"),
    ]
    exclusive: Annotated[_Switch, Option("resources.exclusive", "", "Share no node with other jobs.")]
    array: Annotated[_Amount, Option("array", "N[%CAP]", "N copies, or a list such as 1,3,5-9.", values.parse_array)]


class EnvironmentOptions(TypedDict, total=False):
    image: Annotated[_Path, Option("image", "URI|FILE", "Run in this container: an image's name, a .sqsh or a .sif.")]
    runtime: Annotated[_Text, Option("runtime", "", "[default: the node's]", values.parse_choice, choices=RUNTIMES)]
    stage_image: Annotated[_Switch, Option("stage_image", "", "Copy the image to the nodes' own disks first.")]
    mounts: Annotated[
        _Texts, Option("mounts", "SOURCE[:TARGET][:ro]", "A path for the container.", values.parse_mount, "--mount")
    ]
    workdir: Annotated[_Path, Option("workdir", "DIR", "[default: this folder, which a container gets as a mount]")]
    snapshot: Annotated[
        bool | PathText | None,
        Option("code", "", "Run in a copy of this folder, which later edits do not reach.", values.parse_snapshot),
    ]
    venv: Annotated[_Path, Option("venv", "DIR", "Run in this virtual environment.")]
    conda: Annotated[_Path, Option("conda", "NAME|DIR", "Run in this conda environment.")]
    modules: Annotated[_Texts, Option("modules", "NAME", "Load this environment module first.", flags="--module")]
    env: Annotated[
        Mapping[str, str] | None,
        Option("environment", "NAME[=VALUE]", "Set a variable, or pass it on.", values.parse_variable, "--env -e"),
    ]
    secrets: Annotated[
        Sequence[str] | Mapping[str, str] | None,
        Option("secrets", "NAME", "Pass on a variable without recording it.", values.parse_secret, "--secret"),
    ]


class CheckpointOptions(TypedDict, total=False):
    checkpoint: Annotated[
        _Switch, Option("checkpoint.wanted", "", "Signal the job before its time limit or preemption, and requeue it.")
    ]
    checkpoint_signal: Annotated[
        _Text, Option("checkpoint.signal", "NAME", f"[default: {Checkpoint.signal}]", values.parse_signal)
    ]
    checkpoint_before: Annotated[
        _Time, Option("checkpoint.before_s", "TIME", f"[default: {Checkpoint.before_s}s]", values.parse_notice)
    ]
    requeues: Annotated[
        _Number, Option("checkpoint.requeues", "N", f"At most.  [default: {Checkpoint.requeues}]", limits=(0, None))
    ]


class LauncherOptions(TypedDict, total=False):
    launcher: Annotated[_Text, Option("launcher", "", "[default: direct]", values.parse_choice, choices=LAUNCHERS)]
    processes: Annotated[_Number, _count("parallel.processes", "On each node.  [default: one for each GPU]")]
    tensor_parallel: Annotated[_Number, _count("parallel.tensor", "A size for the launcher.")]
    pipeline_parallel: Annotated[_Number, _count("parallel.pipeline", "A size for the launcher.")]
    context_parallel: Annotated[_Number, _count("parallel.context", "A size for the launcher.")]
    port: Annotated[_Number, Option("parallel.port", "PORT", "Where a server listens, or ranks meet.", limits=PORT)]


class PassedOptions(TypedDict, total=False):
    sbatch: Annotated[_Texts, Option("options.sbatch", "OPTION", "One more for sbatch: --sbatch=--reservation=x.")]
    srun: Annotated[_Texts, Option("options.srun", "OPTION", "One more for srun: --srun=--label.")]
    qsub: Annotated[_Texts, Option("options.qsub", "OPTION", "One more for qsub: --qsub='-l scratch=10G'.")]
    docker: Annotated[_Texts, Option("options.docker", "OPTION", "One more for docker run.")]


class PodOptions(TypedDict, total=False):
    gpu_resource: Annotated[
        _Text, Option("resources.gpu_resource", "NAME", "Such as amd.com/gpu.  [default: what the nodes offer]")
    ]
    service_account: Annotated[_Text, Option("pod.service_account", "NAME", "The pods run as this.")]
    pull_secrets: Annotated[
        _Texts, Option("pod.pull_secrets", "NAME", "A Secret with a registry's login.", flags="--pull-secret")
    ]
    claims: Annotated[_Texts, Option("pod.claims", "NAME:PATH[:ro]", "Mount a claim.", values.parse_claim, "--claim")]
    output_claim: Annotated[_Text, Option("pod.output_claim", "NAME", "Keep the output on this claim.")]
    output_storage_class: Annotated[
        _Text, Option("pod.output_storage_class", "NAME", "Keep the output on a new claim of this class.")
    ]
    output_size: Annotated[
        _Amount, Option("pod.output_mib", "SIZE", "Of a new claim.  [default: 100G]", values.parse_disk_size)
    ]
    output_in_log: Annotated[
        _Switch, Option("pod.output_in_log", "", "Make no claim, and send up to 6 MiB of output through the log.")
    ]
    pod_patch: Annotated[_Path, Option("pod.patch", "FILE", "Lay this YAML over each pod, as `kubectl patch` would.")]
    retries: Annotated[_Number, Option("pod.retries", "N", "After a lost pod.  [default: 0]", limits=(0, 1000))]
    gather: Annotated[
        _Time, Option("pod.gather_s", "TIME", "How long pods wait for the others.  [default: 10m]", values.parse_notice)
    ]


class VmOptions(TypedDict, total=False):
    spot: Annotated[_Switch, Option("vm.spot", "", "Use spot VMs.")]
    tpu: Annotated[_Text, Option("vm.tpu", "TYPE", "Such as v6e-4.")]
    machine_type: Annotated[_Text, Option("vm.machine_type", "NAME", "[default: the smallest that fits]")]
    disk_gb: Annotated[_Number, _count("vm.disk_gb", "Of the boot disk.  [default: 128]")]
    disk_type: Annotated[_Text, Option("vm.disk_type", "NAME", "Of the boot disk, such as pd-ssd.")]
    image_family: Annotated[
        _Text, Option("vm.image_family", "PROJECT/FAMILY", "Of the boot disk.  [default: a Deep Learning VM]")
    ]
    vm_install: Annotated[_Path, Option("vm.install", "SCRIPT", "A script in the snapshot, which a new VM runs first.")]
    vm_service_account: Annotated[_Text, Option("vm.service_account", "EMAIL", "[default: the project's]")]
    subnet: Annotated[_Text, Option("vm.subnet", "NAME", "[default: that of the network default]")]
    private_address: Annotated[_Switch, Option("vm.private_address", "", "Give the VMs no public address.")]


class RunOptions(TypedDict, total=False):
    name: Annotated[_Text, Option("run.name", "NAME", "For `gpuyard list`.  [default: the program's]")]
    purpose: Annotated[_Text, Option("run.purpose", "TEXT", "What the run is for.  [env: GPUYARD_PURPOSE]")]


class Options(
    RunOptions,
    TargetOptions,
    ResourceOptions,
    PlacementOptions,
    EnvironmentOptions,
    CheckpointOptions,
    LauncherOptions,
    PassedOptions,
    PodOptions,
    VmOptions,
    total=False,
):
    """None is the same as leaving one out."""


# The command's help has them in this order.
HEADINGS = {
    "Options": RunOptions,
    "Target": TargetOptions,
    "Resources": ResourceOptions,
    "Which nodes": PlacementOptions,
    "Environment": EnvironmentOptions,
    "Long jobs": CheckpointOptions,
    "Distributed training and serving": LauncherOptions,
    "Passed on": PassedOptions,
    "Pods": PodOptions,
    "VMs": VmOptions,
}
