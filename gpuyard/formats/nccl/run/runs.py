"""A request as a Run. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.run import JOB_FILES, Job, Mount, Resources, Run
from gpuyard.formats.nccl.request import NEEDS, BuildRequest, Request, Setting
from gpuyard.formats.nccl.run.fabrics import profile
from gpuyard.formats.nccl.run.search import Group

TEST_TIME_S = 15 * 60
BUILD_TIME_S = 30 * 60

_ONLY_IN_NCCL_TESTS = ("hypercube", "avg", "mulsum", "uint32", "uint64", "f8e4m3", "f8e5m2")
# On two nodes NCCL's other algorithms send half as much over the network, and so hide a weak link.
_RING = {"NCCL_ALGO": "Ring"}
# A test takes whole nodes by default, which only a batch scheduler can grant.
_HINTS = ("resources.exclusive",)


@dataclass(frozen=True)
class Plan:
    """A request, with what the cluster had to be asked."""

    request: Request
    nodes: int
    gpus_per_node: int
    # The folder of the build of nccl-tests that is to run.
    build: str | None = None
    # Whether to make the network the limit. A published floor holds only for NCCL's own choice of algorithm.
    ring: bool = False

    @property
    def binary(self) -> str | None:
        """Return the program of nccl-tests, or None for our own test."""
        return self.request.binary or (self.build and f"{self.build}/build/{self.request.operation}_perf")

    @property
    def gpus_per_task(self) -> int:
        return self.request.gpus_per_task or 1

    @property
    def tasks_per_node(self) -> int:
        return self.gpus_per_node // self.gpus_per_task or self.request.tasks_per_node or 1

    @property
    def ranks(self) -> int:
        return self.nodes * (self.gpus_per_node or self.tasks_per_node)


def collective_run(plan: Plan) -> Run:
    job = _test_job(plan)
    return Run(f"nccl {job.name}", (job,), kind="nccl", needs=NEEDS.names, hints=_HINTS)


def pairs_run(plan: Plan, number: int, pairs: Sequence[Group]) -> Run:
    """One round of a search, with a job for each pair or single node, in their order."""
    job, kind = _test_job(plan), "pair" if plan.nodes == 2 else "node"
    jobs = tuple(
        replace(job, name=f"{kind}-{position}", placement=replace(job.placement, nodes=pair))
        for position, pair in enumerate(pairs, 1)
    )
    return Run(f"nccl {job.name}, round {number}", jobs, kind="nccl", needs=NEEDS.names, hints=_HINTS)


def build_run(request: BuildRequest, folder: str, has_exclusive: bool = True) -> Run:
    """Run make in `folder`, which holds the source."""
    job = replace(
        _job(request, "build", ("sh", f"{JOB_FILES}/make.sh", folder, *request.make_option)),
        resources=Resources(
            gpus_per_node=request.gpus_per_node or 0,
            cpus_per_task=request.cpus,
            memory_mib=request.memory_mib,
            time_limit_s=request.time_limit_s or BUILD_TIME_S,
            # A job that names no CPUs would get a single one.
            exclusive=has_exclusive and request.cpus is None,
        ),
        mounts=_mounts(request, Mount(folder, folder)),
        files=_files("make.sh"),
    )
    # Slurm would give the job every node that is listed.
    job = replace(job, placement=replace(job.placement, nodes=job.placement.nodes[:1]))
    return Run("nccl build", (job,), kind="nccl", needs=NEEDS.names, hints=_HINTS)


def _test_job(plan: Plan) -> Job:
    request, binary = plan.request, plan.binary
    _check(plan)
    fabric = profile(request.fabric, plan.nodes, plan.gpus_per_node)
    if binary:
        program = [binary]
    else:
        # Named, so that GPUs which torch cannot use are a failure, and never a quiet test of the CPUs.
        backend = "nccl" if plan.gpus_per_node else "gloo"
        program = [request.python, f"{JOB_FILES}/collective.py", request.operation, "--backend", backend]
    watch = ("sh", f"{JOB_FILES}/watch.sh", "all" if _is_verbose(request.env) else "few")
    named = {"--mpi": request.mpi, "--cpu-bind": request.cpu_bind, "--export": request.export}
    srun = (*(f"{name}={value}" for name, value in named.items() if value), *request.srun)
    algorithm = _RING if plan.ring and plan.gpus_per_node else {}
    job = _job(request, request.operation, (*watch, *program, *_arguments(plan)))
    return replace(
        job,
        resources=Resources(
            nodes=plan.nodes,
            tasks_per_node=plan.tasks_per_node,
            gpus_per_node=plan.gpus_per_node,
            cpus_per_task=request.cpus,
            memory_mib=request.memory_mib,
            time_limit_s=request.time_limit_s or TEST_TIME_S,
            exclusive=request.exclusive is not False,
        ),
        launcher="mpi" if binary else "ranks",
        environment={**algorithm, **fabric.environment, **request.env, **_debug(request.env)},
        prepend=fabric.prepend,
        mounts=_mounts(request, *fabric.mounts, *([Mount(plan.build, plan.build, True)] if plan.build else [])),
        files=_files("watch.sh") if binary else _files("watch.sh", "collective.py"),
        options={**job.options, "srun": srun} if srun else job.options,
    )


def _is_verbose(env: Mapping[str, str]) -> bool:
    return env.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE")


def _debug(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make NCCL name its network, as it does at level INFO of the subsystem INIT."""
    debug = {"NCCL_DEBUG_FILE": env.get("NCCL_DEBUG_FILE", "/dev/stderr")}
    if not _is_verbose(env):
        return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT", **debug}
    chosen = env.get("NCCL_DEBUG_SUBSYS", "ALL")
    if not chosen.startswith("^") and {"INIT", "ALL"}.isdisjoint(chosen.upper().split(",")):
        debug["NCCL_DEBUG_SUBSYS"] = f"{chosen},INIT"
    return debug


def _check(plan: Plan) -> None:
    request, spell = plan.request, plan.request.spell
    needs_build = f"Build nccl-tests first, or name its program with {spell('binary')}."
    for asked in (request.operation, request.op, request.datatype):
        if not plan.binary and asked in _ONLY_IN_NCCL_TESTS:
            raise GpuyardError(f"gpuyard's own test has no {asked}. {needs_build}")
    if not plan.binary and plan.gpus_per_task != 1:
        raise GpuyardError(f"{spell('gpus_per_task')}: gpuyard's own test has one GPU for each task. {needs_build}")
    if plan.gpus_per_node % plan.gpus_per_task:
        raise GpuyardError(
            f"{spell('gpus_per_task')}: {plan.gpus_per_node} GPUs on a node cannot be shared out in "
            f"{request.gpus_per_task}s. Choose a number that divides {spell('gpus_per_node')}."
        )
    if request.root is not None and request.root >= plan.ranks:
        raise GpuyardError(f"{spell('root')}: found {request.root}, but the ranks are 0 to {plan.ranks - 1}.")


def _arguments(plan: Plan) -> list[str]:
    request = plan.request
    smallest, largest = request.sizes(on_gpus=plan.gpus_per_node > 0)
    values = {
        "-b": _size(smallest),
        "-e": _size(largest),
        "-f": request.factor,
        "-g": plan.gpus_per_task,
        "-w": request.warmup_iters,
        "--iters": request.iters,
        "-c": request.check,
        "-o": request.op,
        "-d": request.datatype,
        "-r": request.root,
    }
    given = (str(word) for flag, value in values.items() if value is not None for word in (flag, value))
    return [*given, *request.test_option]


def _size(count: int) -> str:
    units = ((1 << 30, "G"), (1 << 20, "M"), (1 << 10, "K"), (1, ""))
    return next(f"{count // unit}{letter}" for unit, letter in units if count % unit == 0)


def _job(setting: Setting, name: str, command: tuple[str, ...]) -> Job:
    return Job(
        name,
        command,
        image=setting.image,
        runtime=setting.runtime,
        stage_image=setting.stage_image,
        placement=setting.placement,
        environment=setting.env,
        options={"sbatch": setting.sbatch} if setting.sbatch else {},
    )


def _mounts(setting: Setting, *ours: Mount) -> tuple[Mount, ...]:
    """Return the user's mounts and, in a container, ours for the places that theirs leave free."""
    taken = {mount.target for mount in setting.mount}
    return (*(mount for mount in ours if setting.image and mount.target not in taken), *setting.mount)


def _files(*names: str) -> dict[str, str]:
    return {name: Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names}
