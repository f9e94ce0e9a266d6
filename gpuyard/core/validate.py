"""What no backend could run as it was meant. Pure."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import LIMIT

from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.run import Job, Run
from gpuyard.core.shell import STAND_IN

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_NAME_RULE = "Use up to 63 letters, digits, dots, hyphens and underscores, starting with a letter or digit."
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
SHELLS_OWN = {"_", "BASHOPTS", "BASH_VERSINFO", "EUID", "IFS", "OPTIND", "PPID", "SHELLOPTS", "SHLVL", "UID"}
# Runtimes split a mount at the first two, and pass paths through a shell or a pattern of their own.
_UNMOUNTABLE = re.compile(r"""[,:"'`$\\\x00-\x1f\x7f]""")
# JSON and Python can spell these. The surrogates in between stand for bytes that are not UTF-8, and arrive as such.
_NO_CHARACTER = re.compile(r"[\ud800-\udc7f\udd00-\udfff]")
# Those that a program can catch, and that nothing else sends it in the course of a job.
CHECKPOINT_SIGNALS = ("USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "URG")


def job_name(text: str) -> str:
    """Return the nearest name that a job may have."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("_.-")[:63] or "job"


def validate(run: Run, more: Sequence[str] = (), has_containers: bool = True) -> None:
    """Raise all faults at once, with the `more` that a backend has found."""
    faults = [] if run.jobs else ["The run has no job."]
    earlier: dict[str, Job] = {}
    for job in run.jobs:
        own = (*_faults(job), *_container_faults(job, has_containers), *_graph_faults(job, earlier))
        faults += [job_prefix(run, job) + fault for fault in own]
        earlier[job.name] = job
    if (size := sum(job.array.size if job.array else 1 for job in run.jobs)) > LIMIT:
        faults.append(f"The run has {size:,} jobs, and the limit is {LIMIT:,}. Split it.")
    if run.is_interactive and (len(run.jobs) > 1 or any(job.array or job.checkpoint for job in run.jobs)):
        faults.append("An interactive run is one job, with no array and no checkpoint. Leave those out.")
    if (past := run.continues) and not (past.work.startswith("/") and _NAME.fullmatch(past.job)):
        faults.append(f"The run cannot continue {past.job!r} of {past.work!r}. Give a job's name, and a full path.")
    if faults or more:
        raise GpuyardError("\n".join([*faults, *more]))


def job_prefix(run: Run, job: Job) -> str:
    """Starts a message about one job of several."""
    return f"{job.name}: " if len(run.jobs) > 1 else ""


def job_faults(run: Run, *checks: Callable[[Job], Iterable[str]]) -> list[str]:
    return [job_prefix(run, job) + fault for job in run.jobs for check in checks for fault in check(job)]


def path_faults(what: str, path: str) -> Iterator[str]:
    if found := _UNMOUNTABLE.search(STAND_IN.sub("", path)):
        yield f"{what} {path!r} holds {found[0]!r}, which container runtimes cannot take. Rename it, or use a link."
    elif not path:
        yield f"{what} is empty. Give a path."


def _faults(job: Job) -> Iterator[str]:
    for name in (job.name, *job.files, *(artifact.name for artifact in (*job.inputs, *job.outputs))):
        if not _NAME.fullmatch(name):
            yield f"{name!r} cannot name a job, a file or an artifact. {_NAME_RULE}"
    launcher, first, counts = LAUNCHERS.get(job.launcher), "".join(job.command[:1]), list(_count_faults(job))
    if not launcher:
        yield f'There is no launcher "{job.launcher}". Choose from: {", ".join(LAUNCHERS)}.'
    elif not first or (first.startswith("-") and not launcher.takes_flags):
        yield f"The command starts with {first!r}, which is no program."
    elif not counts:
        yield from launcher.faults(job)
    for name in (*job.environment, *job.prepend, *job.secrets):
        if not VARIABLE_NAME.fullmatch(name):
            yield f"{name!r} cannot name a variable. Use letters, digits and underscores, and no digit first."
        elif name in SHELLS_OWN:
            yield f"The variable {name} belongs to the shell, and would not arrive unchanged. Use another name."
    for name in set(job.secrets) & set(job.environment):
        yield f"{name} is given both as a variable and as a secret. Keep one."
    options = (option for each in job.options.values() for option in each)
    texts = (*job.command, *job.environment.values(), *job.prepend.values(), *options, *job.modules)
    for text in (*texts, job.workdir, job.venv, job.conda):
        if "\0" in STAND_IN.sub("", text or ""):
            yield f"{text!r} holds a NUL character, which no program can be given. Remove it."
        elif found := _NO_CHARACTER.search(text or ""):
            yield f"{text!r} holds {found[0]!r}, which is only half of a character. Remove it."
    yield from counts
    yield from _checkpoint_faults(job)
    yield from _code_faults(job)
    yield from _environment_faults(job)


def _count_faults(job: Job) -> Iterator[str]:
    wanted = job.resources
    least = {
        "nodes": (wanted.nodes, 1),
        "tasks per node": (wanted.tasks_per_node, 1),
        "GPUs": (wanted.gpus_per_node, 1 if wanted.gpu_type else 0),
        "CPUs": (wanted.cpus_per_task, 1),
        "MiB of memory": (wanted.memory_mib, 1),
        "seconds": (wanted.time_limit_s, 1),
        "copies in the array": (job.array and job.array.size, 1),
        "copies at once": (job.array and job.array.limit, 1),
        "processes per node": (job.parallel.processes, 1),
        "tensor-parallel ranks": (job.parallel.tensor, 1),
        "pipeline-parallel ranks": (job.parallel.pipeline, 1),
        "context-parallel ranks": (job.parallel.context, 1),
        "requeues": (job.checkpoint and job.checkpoint.requeues, 0),
    }
    for port in (job.parallel.port, job.parallel.serve_port):
        if port is not None and not 0 < port < 65536:
            yield f"{port} is not a port. Choose one from 1 to 65535."
    for what, numbers in (("GPU", job.placement.gpus), ("CPU", job.placement.cpus)):
        if any(number < 0 for number in numbers) or len(set(numbers)) < len(numbers):
            yield f"{list(numbers)} is not a set of {what}s. Give each number once, counting from 0."
    numbers = job.array.numbers if job.array else ()
    if numbers and (numbers[0] < 0 or list(numbers) != sorted(set(numbers))):
        yield "An array's indices have to rise, from 0 or above."
    for what, (count, minimum) in least.items():
        if isinstance(count, int) and count < minimum:
            yield f"{count} {what} were asked for. Ask for at least {minimum}."


def _container_faults(job: Job, has_containers: bool) -> Iterator[str]:
    """A backend that has no containers makes mounts in a way of its own, or refuses them."""
    given = [*(artifact.path for artifact in job.inputs), *(blob.path for blob in job.blobs)]
    # A job may hand on what it was given.
    targets = [*(mount.target for mount in job.mounts), *given]
    targets += [path for path in dict.fromkeys(artifact.path for artifact in job.outputs) if path not in given]
    if has_containers and not job.image:
        if targets or job.runtime or job.stage_image:
            yield "Mounts, a runtime and staging need a container. Give an image, or leave them out."
        return
    targets += [job.code.path] if job.code and job.image else []
    for mount in job.mounts:
        yield from path_faults("The mount's source", mount.source)
    for target in dict.fromkeys(targets):
        yield from path_faults("The mount point", target)
        if not target.startswith("/") or not target.strip("/"):
            yield f"The mount point {target!r} has to be an absolute path, and not / itself."
        if targets.count(target) > 1:
            yield f"Two things are mounted at {target!r}. Keep one."


def _checkpoint_faults(job: Job) -> Iterator[str]:
    if not job.checkpoint:
        return
    signal, before, limit = job.checkpoint.signal, job.checkpoint.before_s, job.resources.time_limit_s
    if signal not in CHECKPOINT_SIGNALS:
        yield f"{signal!r} cannot be the checkpoint signal. Choose from: {', '.join(CHECKPOINT_SIGNALS)}."
    # The upper bound is Slurm's.
    if not 0 < before < 65536:
        yield f"The checkpoint signal cannot come {before} s before the time limit. Choose from 1 s to 18 h."
    elif limit and before >= limit:
        yield (
            f"The checkpoint signal would come {before} s before a time limit of {limit} s, so the job would never "
            "get to work. Give it more time, or have the signal come later."
        )


def _code_faults(job: Job) -> Iterator[str]:
    if not job.code:
        return
    if not job.code.source or "\0" in job.code.source:
        yield f"{job.code.source!r} cannot be the folder of the code. Give a path."
    for path in (*job.code.leave_out, *job.code.keep):
        if not path or path.startswith("/") or ".." in path.split("/") or "\0" in path:
            yield f"{path!r} is not a path below {job.code.source}. Give it relative to that folder."


def _environment_faults(job: Job) -> Iterator[str]:
    if job.venv is not None and job.conda is not None:
        yield "Both a virtual environment and a conda environment are given. Keep one."
    for what, name in (("virtual environment", job.venv), ("conda environment", job.conda)):
        if name is not None and (not name or name.startswith("-") or ":" in name):
            yield f"{name!r} cannot be a {what}, which goes on PATH. Give one with no colon, and no hyphen first."
    for module in job.modules:
        if not module or module.startswith("-"):
            yield f"{module!r} is not an environment module. `module avail` lists them."


def _graph_faults(job: Job, earlier: dict[str, Job]) -> Iterator[str]:
    if job.name in earlier:
        yield "Two jobs have this name. Rename one."
    for name in (*job.after, *job.after_any):
        if name not in earlier:
            yield f'It waits for "{name}", which is not an earlier job of the run.'
    if job.shares is not None:
        other = earlier.get(job.shares)
        if not other:
            yield f'It shares the folders of "{job.shares}", which is not an earlier job of the run.'
        elif other.shares:
            yield f'It shares the folders of "{other.name}", which has those of "{other.shares}". Name that job.'
        elif job.code and (not other.code or replace(job.code, path=other.code.path) != other.code):
            yield f'It shares the code of "{other.name}", but names other code. Leave that out.'
    made = {artifact.name for name in job.after if name in earlier for artifact in earlier[name].outputs}
    for artifact in job.inputs:
        if artifact.name not in made and not artifact.from_work:
            yield f'It reads the artifact "{artifact.name}", which none of the jobs that it waits for writes.'
