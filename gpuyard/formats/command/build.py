"""From a command and its options to a Run. `gpuyard submit` and the Python API both go through this."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import Needs, backends_for, capabilities
from gpuyard.client.targets import default_partition, filled_in
from gpuyard.config import load_quietly
from gpuyard.core.launchers.parallelism import ALIASES, FRAMEWORKS
from gpuyard.core.options import TargetOptions, absolute, declared, fields_from, placement_from, target_from
from gpuyard.core.run import INTERACTIVE, Checkpoint, Job, Mount, Parallel, Pod, Resources, Run, Target, Vm
from gpuyard.core.secrets.names import is_secret
from gpuyard.core.validate import job_name
from gpuyard.formats.command.arguments import command_with_output, with_output
from gpuyard.formats.command.options import Options
from gpuyard.formats.command.sbatch import script as scripts
from gpuyard.formats.command.sbatch import syntax
from gpuyard.formats.command.sbatch.translate import Use, with_sbatch_options
from gpuyard.formats.command.values import absolute_mount, parse_memory, parse_time_limit
from gpuyard.log import logger
from gpuyard.target.runtimes import is_image_file

# An image need not have the user's own shell.
_SHELL = ("sh", "-c", 'exec "$(command -v "${SHELL:-bash}" || command -v bash || echo sh)" -i')


def build_target(options: Options) -> Target:
    variables = {name: each.variable for name, each in declared(TargetOptions).items() if each.variable}
    defaults = {name: os.environ.get(variable) for name, variable in variables.items() if options.get(name) is None}
    return filled_in(target_from({**options, **defaults}), load_quietly())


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
    on_slurm = scripts.takes_batch_scripts(target)
    use = Use.SLURM if on_slurm else Use.OTHER_BACKEND
    if script and not why_one_task:
        use = Use.BATCH_STEP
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
        if faults := list(scripts.one_task_faults(script, job, why_one_task, on_slurm)):
            raise GpuyardError("\n".join(dict.fromkeys(faults)))
    for variable, value in job.environment.items():
        if is_secret(variable, value):
            logger.warning(f"{variable} looks like a secret, and will be in the run's record. Give it with --secret.")
    if job.code:
        from gpuyard.formats.command.snapshot_paths import kept_in_snapshot

        job = kept_in_snapshot(job, job.code, script.commands() if script else ())
    environment = {variable: value and with_output(value) for variable, value in job.environment.items()}
    job = replace(job, command=command_with_output(job.command), environment=environment)
    labels = {INTERACTIVE: "true"} if interactive else {}
    if purpose := options.get("purpose"):
        labels["purpose"] = purpose
    is_here = not target.host and "host" in capabilities(target.backend).target_fields
    return Run(name, (_from_here(job) if is_here else job,), labels=labels, hints=hints), target


def _why_one_task(options: Options, target: Target, interactive: bool) -> str:
    """What keeps a batch script out of Slurm's batch step, if anything does."""
    reasons = {
        f"on the backend {target.backend}": not scripts.takes_batch_scripts(target),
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
    memory, time, unlimited = options.get("memory"), options.get("time"), []
    if memory is not None and not parse_memory(memory):
        if not capabilities(target.backend).all_memory:
            raise GpuyardError(
                f"--mem=0: the backend {target.backend} cannot hand out all of a node's memory. Give a size."
            )
        memory, unlimited = None, ["--mem=0"]
    if time is not None and parse_time_limit(time) is None:
        time, unlimited = None, [*unlimited, "--time=UNLIMITED"]
    sbatch = [*(unlimited if scripts.takes_batch_scripts(target) else ()), *(options.get("sbatch") or ())]
    return {**options, "memory": memory, "time": time, "sbatch": sbatch}


def _job(name: str, command: Sequence[str], options: Options, target: Target) -> Job:
    """Most options go straight to the field that they declare. Those here are the ones that depend on another."""
    fields = functools.partial(fields_from, Options, options)
    own, resources, parallel = fields(""), fields("resources"), fields("parallel")
    placement = placement_from(options)
    launcher = own["launcher"] = own.get("launcher") or "direct"
    resources.setdefault("nodes", len(placement.nodes) or 1)
    resources["gpu_type"], resources["gpus_per_node"] = resources.pop("gpus", (None, 0))
    if resources.get("gpu_resource") and not capabilities(target.backend).has("pod.patch"):
        others = " or ".join(backends_for(Needs("a pod", ("pod.patch",))))
        raise GpuyardError(f"--gpu-resource is for pods. Leave that out, or use the backend {others}.")
    if (framework := FRAMEWORKS.get(ALIASES.get(launcher, launcher))) and framework.serves:
        parallel["serve_port"] = parallel.pop("port", None)
    return Job(
        job_name(name),
        tuple(command),
        resources=Resources(**resources),
        placement=placement,
        options={program: given for program, given in fields("options").items() if given},
        checkpoint=_checkpoint(options),
        parallel=Parallel(**parallel),
        pod=pod_from(options),
        vm=Vm(**fields("vm")),
        **own,
    )


def pod_from(options: Mapping[str, Any]) -> Pod:
    fields = fields_from(Options, options, "pod")
    if patch := fields.pop("patch", None):
        # Imported here, so that other jobs do not wait for YAML to load.
        from gpuyard.core.pod_patch import read_patch

        fields["patch"] = read_patch(Path(patch))
    return Pod(**fields)


def _checkpoint(options: Options) -> Checkpoint | None:
    given = fields_from(Options, options, "checkpoint")
    return Checkpoint(**given) if given.pop("wanted", False) or given else None


def _from_here(job: Job) -> Job:
    """On this machine, relative paths start at the current folder, and without a snapshot the job does too."""
    here = absolute(".")
    if not job.image:
        return replace(
            job,
            workdir=job.workdir if job.code else absolute(job.workdir or here),
            venv=job.venv and absolute(job.venv),
            conda=absolute(job.conda) if job.conda and "/" in job.conda else job.conda,
        )
    mounts = [absolute_mount(mount) for mount in job.mounts]
    workdir, venv = job.workdir, job.venv
    if not job.code and not (workdir or "").startswith("/") and here != "/":
        # The user's own mount of this folder, read-only perhaps, is not undone by a second one.
        own = next((mount.target for mount in mounts if here in (mount.source, mount.target)), None)
        mounts += [] if own else [Mount(here, here)]
        workdir = os.path.normpath(os.path.join(own or here, workdir or ""))
        if venv and not venv.startswith("~"):
            venv = os.path.normpath(os.path.join(own or here, venv))
    image = absolute(job.image) if is_image_file(job.image) else job.image
    return replace(job, image=image, mounts=tuple(mounts), workdir=workdir, venv=venv)
