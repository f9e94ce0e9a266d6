"""One built model as a Job, and what is needed later to turn its end into rows of perf.csv."""

import math
import os
import posixpath
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.run import JOB_FILES, Code, Job, Mount, Placement, Resources
from gpuyard.formats.models.context.settings import Settings, SlurmSettings
from gpuyard.formats.models.data.staging import Staged
from gpuyard.formats.models.model import Built, Machine, Model
from gpuyard.formats.models.run import k8s, script
from gpuyard.formats.models.run.distributed import plan_launch
from gpuyard.formats.models.run.options import RunOptions
from gpuyard.formats.models.run.script import PROJECT, InPod
from gpuyard.formats.models.tools.chain import plan_tools
from gpuyard.log import logger

_DEFAULT_TIMEOUT_S = 7200
_SERVERS = ("vllm", "sglang")


@dataclass(frozen=True)
class Placed:
    """What has been put on the target for one model."""

    # "" on a backend without containers.
    image: str
    data: Staged = Staged()  # noqa: RUF009
    checkout: str = ""
    commit: str = ""
    # On Kubernetes.
    in_pod: InPod = InPod()  # noqa: RUF009
    image_only_here: bool = False
    # The names under which further secrets travel: a registry's login, and by their own names those of `in_pod`.
    pull_login: str | None = None
    secrets: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Planned:
    built: Built
    settings: Settings
    machine: Machine
    options: RunOptions

    @property
    def model(self) -> Model:
        return self.built.model

    @property
    def gpus_per_node(self) -> int:
        wanted = self.settings.gpus_per_node
        found = len(self.settings.docker_gpus) or self.machine.gpus
        if wanted == -1 and not found:
            # Never on CPUs instead: a stopped driver would pass for a slow GPU.
            raise GpuyardError(
                'It asks for all GPUs, and none was found. Give a number as "n_gpus" in the context; 0 is for CPUs.'
            )
        return wanted if wanted != -1 or not found else found

    @property
    def args(self) -> str:
        own = self.model.args if self.settings.model_args is None else self.settings.model_args
        return f"{own} {self.model.more_args}".strip()

    @property
    def serves(self) -> bool:
        return bool(self.settings.distributed and self.settings.distributed.launcher in _SERVERS)

    @property
    def script(self) -> str:
        path = posixpath.normpath(self.model.scripts or ".")
        is_file = path.endswith((".sh", ".slurm", ".py")) or (self.options.root / path).is_file()
        return path if is_file else posixpath.normpath(f"{path}/run.sh")

    @property
    def timeout_s(self) -> int:
        """Return the model's limit, or 0 for none. On Slurm the default is none, so that `time` decides."""
        stated = self.options.timeout_s if self.options.timeout_s is not None else self.model.timeout_s
        if stated is None:
            stated = 0 if self.settings.target == "slurm" else _DEFAULT_TIMEOUT_S
        return math.ceil(stated * self.settings.timeout_multiplier)

    def missing_files(self) -> list[str]:
        paths = [self.script, *(each.path for each in (*self.settings.pre_scripts, *self.settings.post_scripts))]
        return [path for path in paths if not path.startswith("/") and not (self.options.root / path).is_file()]

    def columns(self, placed: Placed | None = None) -> dict[str, str]:
        built, settings = self.built, self.settings
        known = settings.gpus_per_node != -1 or settings.docker_gpus or self.machine.gpus
        return {
            "model": self.model.name,
            "n_gpus": str(self.gpus_per_node * settings.nodes) if known else "",
            "nnodes": str(settings.nodes),
            "gpus_per_node": str(self.gpus_per_node) if known else "",
            "training_precision": self.model.training_precision,
            "pipeline": os.environ.get("pipeline", ""),  # noqa: SIM112
            "args": self.args,
            "tags": ",".join(self.model.tags),
            "docker_file": built.dockerfile,
            "base_docker": built.base_docker,
            "docker_sha": built.docker_sha,
            "docker_image": built.registry_image or built.image,
            "git_commit": placed.commit if placed else "",
            "deployment_type": "local" if settings.target == "docker" else settings.target,
            "launcher": settings.distributed.launcher if settings.distributed else "",
            "gpu_architecture": self.machine.architecture if settings.gpus_per_node else "",
            "build_duration": f"{built.build_duration_s:.2f}",
            "build_number": os.environ.get("BUILD_NUMBER", "0"),
            "additional_docker_run_options": self.model.additional_docker_run_options,
            **(placed.data.columns if placed else {}),
        }


def as_job(planned: Planned, name: str, placed: Placed, secrets: Mapping[str, str], local: bool) -> Job:
    """Return a model's job. `secrets` maps variables to the secrets that carry them; `local` is this machine."""
    settings, options, secrets = planned.settings, planned.options, {**secrets, **placed.secrets}
    samplers = [use.name for use in settings.tools if use.name.startswith("gpu_info_")]
    if samplers and not planned.gpus_per_node:
        raise GpuyardError(f"tools: {', '.join(samplers)} would have no GPU to sample. Remove that, or ask for a GPU.")
    tooling = plan_tools(settings.tools, options.tools_config, settings.gpu_vendor)
    launch = plan_launch(settings, planned.gpus_per_node, planned.script, planned.args)
    # With checkpoints the limit has to be the backend's, which sends the signal ahead of it.
    own_limit = 0 if settings.checkpoint else planned.timeout_s
    steps = script.Steps(
        planned.model,
        settings,
        planned.machine,
        planned.script,
        planned.args,
        tooling,
        launch,
        first=[f'export {own}="${sent}"; unset {sent}' for own, sent in secrets.items() if own != sent],
        data=placed.data.lines,
        timeout_s=own_limit,
        skip_model_run=options.skip_model_run,
        skip_gpu_arch=options.skip_gpu_arch,
        in_pod=placed.in_pod,
    )
    environment = {
        **_mad_variables(planned),
        **placed.data.environment,
        **launch.environment,
        **settings.environment,
        **tooling.environment,
    }
    mounts = [_mount(source, target, local) for target, source in settings.mounts.items()]
    mounts += [*placed.data.mounts, *([Mount(placed.checkout, script.CHECKOUT, True)] if placed.checkout else [])]
    job = Job(
        name,
        ("sh", f"{JOB_FILES}/{script.first_file(settings)}"),
        image=placed.image or None,
        resources=Resources(nodes=settings.nodes, gpus_per_node=planned.gpus_per_node),
        environment={key: value for key, value in environment.items() if key not in secrets},
        secrets=tuple(secrets.values()),
        mounts=tuple(mounts),
        files=script.files(steps),
        checkpoint=settings.checkpoint,
        code=_code(planned),
    )
    job = replace(job, resources=replace(job.resources, time_limit_s=_outer_limit(planned)))
    if settings.target == "docker":
        job = replace(job, placement=Placement(gpus=settings.docker_gpus, cpus=settings.docker_cpus))
        if job.image:
            return replace(job, options={"docker": tuple(_docker_words(planned.model))})
    more, variables = _as_far_as_possible(planned, local)
    job = replace(
        job,
        environment={**variables, **job.environment},
        mounts=tuple({mount.target: mount for mount in (*job.mounts, *more)}.values()),
    )
    if settings.target == "k8s":
        return k8s.for_k8s(job, settings.k8s, placed.image_only_here, placed.pull_login)
    return _for_slurm(job, settings.slurm) if settings.target == "slurm" else job


def results_folder(settings: Settings) -> Path:
    usual = f"{'model' if settings.target == 'docker' else settings.target}_results"
    return Path(os.path.expanduser(settings.slurm.output_dir or settings.k8s.output_dir or usual))


def _mad_variables(planned: Planned) -> dict[str, str]:
    return {
        "MAD_MODEL_NAME": planned.model.name,
        "MAD_GPU_VENDOR": planned.settings.gpu_vendor,
        "MAD_GUEST_OS": planned.settings.guest_os,
        "MAD_SYSTEM_NGPUS": str(max(planned.machine.gpus or 0, planned.gpus_per_node)),
        "MAD_RUNTIME_NGPUS": str(planned.gpus_per_node),
        "MAD_OUTPUT_CSV": planned.model.multiple_results.strip(),
        "JENKINS_BUILD_NUMBER": os.environ.get("BUILD_NUMBER", "0"),
    }


def _mount(source: str, target: str, local: bool) -> Mount:
    # madengine pastes both into `-v SOURCE:TARGET`, so people write the mode after the target.
    read_only = target.endswith(":ro")
    source = os.path.abspath(os.path.expanduser(source)) if local else source
    return Mount(source, target.removesuffix(":ro").removesuffix(":rw"), read_only)


def _code(planned: Planned) -> Code:
    options, settings = planned.options, planned.settings
    root = options.root.absolute()
    ours = [options.output, options.manifest_output, results_folder(settings), *options.own_files]
    ours += [root / "model_results", root / "slurm_results", root / "k8s_results", root / "credential.json"]
    ours += [root / os.path.expanduser(settings.mirror)] if settings.mirror else []
    inside = (path.relative_to(root) for path in map(Path, map(os.path.abspath, ours)) if path.is_relative_to(root))
    needed = [planned.script, *(each.path for each in (*settings.pre_scripts, *settings.post_scripts))]
    keep = (path for path in map(posixpath.normpath, needed) if not path.startswith(("/", "../")))
    return Code(str(root), PROJECT, tuple(dict.fromkeys(str(path) for path in inside if path.parts)), tuple(keep))


def _outer_limit(planned: Planned) -> int | None:
    """Return the job's limit, which ends what hangs around the model. The script keeps the model's own."""
    settings, limit = planned.settings, planned.timeout_s
    if not limit or settings.checkpoint:
        return limit or None
    if planned.model.data:
        # A custom provider, or any in a pod, downloads within the job, for however long that takes.
        return None
    return limit + 3600 + script.SCRIPT_LIMIT_S * (len(settings.pre_scripts) + len(settings.post_scripts))


def _for_slurm(job: Job, slurm: SlurmSettings) -> Job:
    limits = [slurm.time_s, job.resources.time_limit_s]
    return replace(
        job,
        resources=replace(
            job.resources,
            gpu_type=slurm.gpu_type,
            cpus_per_task=slurm.cpus_per_task,
            memory_mib=slurm.memory_mib,
            time_limit_s=min(filter(None, limits), default=None),
            exclusive=slurm.exclusive,
        ),
        placement=Placement(
            slurm.partition,
            slurm.account,
            slurm.qos,
            (slurm.constraint,) if slurm.constraint else (),
            slurm.nodelist,
            slurm.exclude,
        ),
        modules=slurm.modules,
        options={"sbatch": slurm.sbatch} if slurm.sbatch else {},
    )


def _docker_words(model: Model) -> list[str]:
    try:
        words = shlex.split(model.additional_docker_run_options)
    except ValueError as error:
        raise GpuyardError(f"additional_docker_run_options cannot be split into words ({error}).") from None
    # Not other variables, which may hold secrets: the words go on a command line and on record.
    places = {"$HOME": os.path.expanduser("~"), "$PWD": os.getcwd(), "$(pwd)": os.getcwd()}
    for text, path in places.items():
        words = [word.replace(text, path).replace(f"${{{text[1:]}}}", path) for word in words]
    return words


def _as_far_as_possible(planned: Planned, local: bool) -> tuple[list[Mount], dict[str, str]]:
    """Return the mounts and variables among Docker's options, and warn of the other options."""
    model, cluster = planned.model, {"slurm": "Slurm", "k8s": "Kubernetes"}.get(planned.settings.target, "a process")
    mounts, variables, rest = [], {}, []
    words = iter(_docker_words(model))
    for word in words:
        flag, equals, value = word.partition("=")
        if flag not in ("-v", "--volume", "-e", "--env"):
            rest.append(word)
            continue
        value = value if equals else next(words, "")
        first, parted, second = value.partition("=" if flag in ("-e", "--env") else ":")
        if not parted:
            rest += [flag, value]
        elif flag in ("-e", "--env"):
            variables[first] = second
        else:
            mounts.append(_mount(first, second, local))
    if rest:
        logger.warning(f"{model.name}: additional_docker_run_options: {cluster} has no use for {shlex.join(rest)}.")
    return mounts, variables
