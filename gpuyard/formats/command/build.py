"""From a command and its options to a Run. `gpuyard submit` and the Python API both go through this."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard.backends.registry import ON_KUBERNETES
from gpuyard.client.targets import default_partition, filled_in
from gpuyard.config import load_quietly
from gpuyard.core.launchers.parallelism import ALIASES, FRAMEWORKS
from gpuyard.core.run import (
    INTERACTIVE,
    Checkpoint,
    Code,
    Job,
    Mount,
    Parallel,
    Placement,
    Pod,
    Resources,
    Run,
    Target,
    Vm,
)
from gpuyard.core.secrets.names import is_secret
from gpuyard.core.validate import job_name
from gpuyard.formats.command.arguments import command_with_output, with_output
from gpuyard.formats.command.options import (
    Options,
    PathText,
    parse_array,
    parse_claim,
    parse_disk_size,
    parse_gpus,
    parse_memory,
    parse_mount,
    parse_notice,
    parse_secret,
    parse_signal,
    parse_time,
    parse_time_limit,
    parse_toleration,
)
from gpuyard.formats.command.sbatch import script as scripts
from gpuyard.formats.command.sbatch import syntax
from gpuyard.formats.command.sbatch.translate import Use, with_sbatch_options
from gpuyard.formats.command.snapshot_paths import kept_in_snapshot
from gpuyard.log import logger
from gpuyard.target.runtimes import is_image_file

# An image need not have the user's own shell.
_SHELL = ("sh", "-c", 'exec "$(command -v "${SHELL:-bash}" || command -v bash || echo sh)" -i')
_FOR_PODS = (
    *("gpu_resource", "service_account", "pull_secrets", "claims"),
    *("output_claim", "output_storage_class", "output_size", "output_in_log", "pod_patch", "retries", "gather"),
)
_FOR_VMS = (
    *("spot", "tpu", "machine_type", "disk_gb", "disk_type", "image_family", "vm_install"),
    *("vm_service_account", "subnet", "private_address"),
)


def build_target(options: Options) -> Target:
    host, folder = options.get("host"), _path(options.get("folder"))
    key = _path(options.get("ssh_key"))
    target = Target(
        (options.get("backend") or "slurm").lower(),
        (os.environ.get("GPUYARD_HOST") if host is None else host) or None,
        (os.environ.get("GPUYARD_FOLDER") if folder is None else folder) or None,
        _path(options.get("kubeconfig")),
        options.get("kube_context"),
        options.get("namespace"),
        jump_host=options.get("jump_host"),
        ssh_port=options.get("ssh_port"),
        ssh_key=key and _absolute(key),
        project=options.get("project"),
        zone=options.get("zone"),
        bucket=options.get("bucket"),
        max_vms=options.get("max_vms"),
        cluster=options.get("clusters"),
    )
    return filled_in(target, load_quietly())


def build_run(
    command: Sequence[str],
    options: Options,
    target: Target,
    *,
    ask: bool,
    interactive: bool = False,
    flags: Sequence[syntax.Option] = (),
) -> tuple[Run, Target]:
    """`flags` are those in sbatch's spelling. Without `ask`, the target is not asked for a script."""
    script = scripts.find(command, options, target, ask)
    why_one_task = _why_one_task(options, target, interactive)
    if target.backend != "slurm":
        use = Use.OTHER_BACKEND
    else:
        use = Use.BATCH_STEP if script and not why_one_task else Use.SLURM
    options, flags = _with_cluster_as_flag(options, flags)
    # Nearly every batch script names its memory, and that must not keep it from a try on a laptop.
    typed = options.get("memory") or any(each.name.startswith("mem") for each in flags)
    hints = () if typed else ("resources.memory_mib",)
    lines = syntax.directives(script.text, script.path) if script else []
    options = with_sbatch_options(options | {"clusters": target.cluster}, flags, lines, use)
    target = replace(target, cluster=options.get("clusters"))
    options = _with_unlimited(options, target)
    options["partition"] = options.get("partition") or default_partition(target, load_quietly())
    if script:
        options["launcher"] = "direct" if why_one_task else "script"
    name = options.get("name") or PurePath(script.path if script else command[0] if command else "shell").name
    job = _job(name, command or (_SHELL if interactive else ()), options, target)
    if script:
        job = script.as_command_of(job)
    if script and why_one_task:
        job = scripts.as_one_task(script, job)
        if faults := list(scripts.one_task_faults(script, job, why_one_task, target.backend == "slurm")):
            raise GpuyardError("\n".join(dict.fromkeys(faults)))
    for variable, value in job.environment.items():
        if is_secret(variable, value):
            logger.warning(f"{variable} looks like a secret, and will be in the run's record. Give it with --secret.")
    if job.code:
        job = kept_in_snapshot(job, job.code, script.commands() if script else ())
    environment = {variable: value and with_output(value) for variable, value in job.environment.items()}
    job = replace(job, command=command_with_output(job.command), environment=environment)
    labels = {INTERACTIVE: "true"} if interactive else {}
    if purpose := options.get("purpose"):
        labels["purpose"] = purpose
    is_here = not target.host and target.backend not in (*ON_KUBERNETES, "gce")
    return Run(name, (_from_here(job) if is_here else job,), labels=labels, hints=hints), target


def _why_one_task(options: Options, target: Target, interactive: bool) -> str:
    """What keeps a batch script out of Slurm's batch step, if anything does."""
    reasons = {
        f"on the backend {target.backend}": target.backend != "slurm",
        "with --image": options.get("image"),
        "with --checkpoint": _checkpoint(options),
        "with --interactive": interactive,
    }
    return next((words for words, holds in reasons.items() if holds), "")


def _with_cluster_as_flag(options: Options, flags: Sequence[syntax.Option]) -> tuple[Options, list[syntax.Option]]:
    """Every command of Slurm's needs the cluster, so it cannot be left to sbatch alone."""
    named, others, words = [], [], iter(options.get("sbatch") or ())
    for word in words:
        if found := re.fullmatch(r"--clusters?(?:=(.*))?|-M(.*)", word):
            named.append(syntax.Option("clusters", found[1] or found[2] or next(words, "")))
        else:
            others.append(word)
    return options | {"sbatch": others}, [*flags, *named]


def _with_unlimited(options: Options, target: Target) -> Options:
    """To Slurm, to ask for no limit differs from not asking. Elsewhere it is what a job gets by default."""
    memory, time, said = options.get("memory"), options.get("time"), []
    if memory is not None and not parse_memory(memory):
        if target.backend not in ("slurm", "local", "docker"):
            raise GpuyardError(
                f"--mem=0: the backend {target.backend} cannot hand out all of a node's memory. Give a size."
            )
        memory, said = None, ["--mem=0"]
    if time is not None and parse_time_limit(time) is None:
        time, said = None, [*said, "--time=UNLIMITED"]
    sbatch = [*(said if target.backend == "slurm" else ()), *(options.get("sbatch") or ())]
    return {**options, "memory": memory, "time": time, "sbatch": sbatch}


def _job(name: str, command: Sequence[str], options: Options, target: Target) -> Job:
    placement = _placement(options)
    launcher = (options.get("launcher") or "direct").lower()
    further = {"sbatch": options.get("sbatch"), "srun": options.get("srun"), "docker": options.get("docker")}
    further["qsub"] = options.get("qsub")
    array, snapshot = options.get("array"), options.get("snapshot")
    job = Job(
        job_name(name),
        tuple(command),
        image=_path(options.get("image")),
        runtime=(options.get("runtime") or "").lower() or None,
        stage_image=bool(options.get("stage_image")),
        resources=_resources(options, placement),
        placement=placement,
        launcher=launcher,
        environment=dict(options.get("env") or {}),
        secrets=tuple(map(parse_secret, options.get("secrets") or ())),
        mounts=tuple(map(parse_mount, options.get("mounts") or ())),
        workdir=_path(options.get("workdir")),
        array=None if array is None else parse_array(str(array)),
        options={program: tuple(given) for program, given in further.items() if given},
        checkpoint=_checkpoint(options),
        code=Code(_absolute("." if snapshot is True else os.fspath(snapshot))) if snapshot else None,
        parallel=_parallel(options, launcher),
        venv=_path(options.get("venv")),
        conda=_path(options.get("conda")),
        modules=tuple(options.get("modules") or ()),
        pod=_pod(options),
        vm=_vm(options, target),
    )
    if target.backend not in ON_KUBERNETES and (job.pod != Pod() or job.resources.gpu_resource):
        named = [name for name in _FOR_PODS if options.get(name)]
        raise GpuyardError(f"Only Kubernetes takes {', '.join(named)}. Leave that out, or use --backend k8s.")
    return job


def _path(given: PathText | None) -> str | None:
    return None if given is None else os.fspath(given)


def _placement(options: Options) -> Placement:
    def hosts(given: str | Sequence[str] | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys(hostlist.expand(given) if isinstance(given, str) else given or ()))

    return Placement(
        options.get("partition"),
        options.get("account"),
        options.get("qos"),
        tuple(options.get("constraints") or ()),
        hosts(options.get("nodelist")),
        hosts(options.get("exclude")),
        selector=dict(options.get("selector") or {}),
        tolerations=tuple(map(parse_toleration, options.get("tolerations") or ())),
    )


def _pod(options: Options) -> Pod:
    gather, patch, size = options.get("gather"), options.get("pod_patch"), options.get("output_size")
    return Pod(
        service_account=options.get("service_account"),
        pull_secrets=tuple(options.get("pull_secrets") or ()),
        retries=options.get("retries") or 0,
        claims=tuple(map(parse_claim, options.get("claims") or ())),
        output_storage_class=options.get("output_storage_class"),
        output_claim=options.get("output_claim"),
        gather_s=Pod.gather_s if gather is None else parse_notice(gather),
        output_mib=None if size is None else parse_disk_size(size),
        output_in_log=bool(options.get("output_in_log")),
        patch=_pod_patch(Path(patch)) if patch else {},
    )


def _pod_patch(path: Path) -> Mapping[str, Any]:
    # Imported here, so that other jobs do not wait for YAML to load.
    from gpuyard.core.pod_patch import read_patch

    return read_patch(path)


def _vm(options: Options, target: Target) -> Vm:
    if target.backend != "gce" and (named := [name for name in _FOR_VMS if options.get(name)]):
        raise GpuyardError(f"Only Compute Engine takes {', '.join(named)}. Leave that out, or use --backend gce.")
    return Vm(
        spot=bool(options.get("spot")),
        machine_type=options.get("machine_type"),
        tpu=options.get("tpu"),
        disk_gb=options.get("disk_gb"),
        image_family=options.get("image_family"),
        install=_path(options.get("vm_install")),
        service_account=options.get("vm_service_account"),
        subnet=options.get("subnet"),
        private_address=bool(options.get("private_address")),
        disk_type=options.get("disk_type"),
    )


def _resources(options: Options, placement: Placement) -> Resources:
    nodes, tasks, memory, time = (
        options.get("nodes"),
        options.get("tasks_per_node"),
        options.get("memory"),
        options.get("time"),
    )
    gpu_type, gpus = parse_gpus(str(options.get("gpus") or 0))
    return Resources(
        nodes=len(placement.nodes) or 1 if nodes is None else nodes,
        tasks_per_node=1 if tasks is None else tasks,
        gpus_per_node=gpus,
        gpu_type=gpu_type,
        cpus_per_task=options.get("cpus"),
        memory_mib=None if memory is None else parse_memory(memory),
        time_limit_s=None if time is None else parse_time(time),
        exclusive=bool(options.get("exclusive")),
        gpu_resource=options.get("gpu_resource"),
    )


def _checkpoint(options: Options) -> Checkpoint | None:
    given: dict[str, Any] = {}
    if (signal := options.get("checkpoint_signal")) is not None:
        given["signal"] = parse_signal(signal)
    if (before := options.get("checkpoint_before")) is not None:
        given["before_s"] = parse_notice(before)
    if (requeues := options.get("requeues")) is not None:
        given["requeues"] = requeues
    return Checkpoint(**given) if given or options.get("checkpoint") else None


def _parallel(options: Options, launcher: str) -> Parallel:
    port, framework = options.get("port"), FRAMEWORKS.get(ALIASES.get(launcher, launcher))
    serves = framework is not None and framework.serves
    return Parallel(
        processes=options.get("processes"),
        tensor=options.get("tensor_parallel"),
        pipeline=options.get("pipeline_parallel"),
        context=options.get("context_parallel"),
        port=None if serves else port,
        serve_port=port if serves else None,
    )


def _absolute(path: str) -> str:
    try:
        return os.path.abspath(os.path.expanduser(path))
    except FileNotFoundError:
        raise GpuyardError("The current folder has been deleted. Change to one that exists.") from None


def _from_here(job: Job) -> Job:
    """On this machine, relative paths start at the current folder, and without a snapshot the job does too."""
    here = _absolute(".")
    if not job.image:
        return replace(
            job,
            workdir=job.workdir if job.code else _absolute(job.workdir or here),
            venv=job.venv and _absolute(job.venv),
            conda=_absolute(job.conda) if job.conda and "/" in job.conda else job.conda,
        )
    mounts = [
        replace(mount, source=_absolute(mount.source), target=_absolute(mount.target))
        if mount.source == mount.target
        else replace(mount, source=_absolute(mount.source))
        for mount in job.mounts
    ]
    workdir, venv = job.workdir, job.venv
    if not job.code and not (workdir or "").startswith("/") and here != "/":
        # The user's own mount of this folder, read-only perhaps, is not undone by a second one.
        own = next((mount.target for mount in mounts if here in (mount.source, mount.target)), None)
        mounts += [] if own else [Mount(here, here)]
        workdir = os.path.normpath(os.path.join(own or here, workdir or ""))
        if venv and not venv.startswith("~"):
            venv = os.path.normpath(os.path.join(own or here, venv))
    image = _absolute(job.image) if is_image_file(job.image) else job.image
    return replace(job, image=image, mounts=tuple(mounts), workdir=workdir, venv=venv)
