"""What a model's script needs to start its own workers or server, under the names that madengine gives it. Pure."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.launchers import serving, training
from gpuyard.core.launchers.parallelism import ALIASES, FRAMEWORKS, Layout, lay_out
from gpuyard.core.run import Job, Parallel, Resources
from gpuyard.formats.models.context.settings import Distributed, Settings


@dataclass(frozen=True)
class Launch:
    # Holds nothing that the settings' own environment has.
    environment: Mapping[str, str]
    # POSIX sh, to run in the shell that then starts the model.
    lines: Sequence[str]
    # Shell text that takes the place of python3 before a .py script, or "".
    prefix: str = ""


def plan_launch(settings: Settings, gpus_per_node: int, script: str, args: str | None = None) -> Launch:
    """Return the launcher's variables and lines. `args` may name sizes, and defaults to model_args."""
    # Scripts use MAD_MULTI_NODE_RUNNER even where the context names no launcher.
    wanted = settings.distributed or Distributed("torchrun")
    if ALIASES.get(wanted.launcher, wanted.launcher) not in FRAMEWORKS:
        raise GpuyardError(f'There is no launcher "{wanted.launcher}". Choose from: {", ".join(FRAMEWORKS)}.')
    job = _as_job(settings, wanted, gpus_per_node, settings.model_args if args is None else args)
    layout = lay_out(job, for_script=True)
    serves = layout.framework.serves
    faults = [*layout.faults, *(() if serves else training.signal_faults(job))]
    if faults and settings.distributed:
        raise GpuyardError("\n".join(f"distributed ({layout.name}): {fault}" for fault in faults))

    environment = {**training.variables(layout), "GPUS_PER_NODE": str(gpus_per_node), **_hints(layout, wanted)}
    at_run_time = {**training.ranks(layout), "RANK": '"$GPUYARD_NODE_RANK"', "MAD_COLLECT_METRICS": '"$_first"'}
    if not settings.distributed:
        # The script runs once on each node. Alone under Docker it gets no rank, which would send it looking for others.
        environment["WORLD_SIZE"] = str(layout.nodes)
        if settings.target == "docker":
            del environment["WORLD_SIZE"], at_run_time["RANK"]
    lines = ['if [ "$GPUYARD_NODE_RANK" = 0 ]; then _first=true; else _first=false; fi']
    if serves:
        environment["MAD_MULTI_NODE_RUNNER"] = ""
        lines += serving.watcher(layout, str(layout.serve_port or layout.framework.usual_port))
    else:
        lines += training.torchrun(job, layout)
        at_run_time["MAD_MULTI_NODE_RUNNER"] = training.guarded_runner(job)
    return Launch(
        {name: value for name, value in environment.items() if name not in settings.environment},
        (*lines, *training.exports(job, at_run_time)),
        "$MAD_MULTI_NODE_RUNNER" if settings.distributed and not serves and script.endswith(".py") else "",
    )


def _as_job(settings: Settings, wanted: Distributed, gpus_per_node: int, args: str | None) -> Job:
    return Job(
        "model",
        _plain_words(args or ""),
        launcher=wanted.launcher,
        resources=Resources(nodes=settings.nodes, gpus_per_node=gpus_per_node),
        environment=settings.environment,
        checkpoint=settings.checkpoint,
        parallel=Parallel(
            processes=wanted.nproc_per_node,
            tensor=wanted.tensor_parallel_size,
            pipeline=wanted.pipeline_parallel_size,
            port=wanted.port,
            serve_port=wanted.serve_port,
        ),
    )


def _plain_words(text: str) -> tuple[str, ...]:
    """The words of shell text, less each flag whose value only the shell will know."""
    try:
        words = shlex.split(text)
    except ValueError:
        return ()
    unknown = [bool({"$", "`"} & set(word)) for word in words]
    later = [hidden and not word.startswith("-") for word, hidden in zip(words, unknown, strict=True)][1:]
    return tuple(word for word, *hidden in zip(words, unknown, [*later, False], strict=False) if not any(hidden))


def _hints(layout: Layout, wanted: Distributed) -> dict[str, str]:
    hints = {"DISTRIBUTED_BACKEND": wanted.backend} if wanted.backend else {}
    if layout.name == "deepspeed":
        hints["DEEPSPEED_LAUNCHER"] = "torchrun"
    if layout.name == "torchtitan":
        hints["TORCHTITAN_FSDP_ENABLED"] = str(int(layout.nodes > 1))
    if layout.name == "vllm":
        hints["VLLM_DISTRIBUTED_BACKEND"] = "auto" if layout.nodes == 1 else "none" if layout.replicas else "mp"
    if layout.serve_port:
        hints["GPUYARD_SERVE_PORT"] = str(layout.serve_port)
    return hints
