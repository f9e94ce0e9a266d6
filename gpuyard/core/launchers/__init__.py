"""How a job's command becomes its processes. Launchers read GPUYARD_* variables, so they serve every backend."""

from collections.abc import Callable, Iterable, Iterator

from gpuyard.core import shell
from gpuyard.core.launchers import serving, training
from gpuyard.core.launchers.parallelism import ALIASES, FRAMEWORKS
from gpuyard.core.run import Job, Parallel
from gpuyard.frozen import frozen


@frozen
class Launcher:
    # The last lines of the script that each task runs.
    lines: Callable[[Job], list[str]]
    # Whether the backend has to start the tasks as one MPI program.
    mpi: bool = False
    # What it could not run as it was meant.
    faults: Callable[[Job], Iterable[str]] = lambda job: _plain_faults(job)
    # Whether it brings the program, so that the command may start with a flag.
    takes_flags: bool = False
    # Whether the command is a batch script, which runs once, on the first node, and starts the job's tasks itself.
    once: bool = False


def _plain_faults(job: Job) -> Iterator[str]:
    # A command may start a server of its own, whose port a backend then publishes.
    if job.parallel != Parallel(serve_port=job.parallel.serve_port):
        yield (
            f"The launcher {job.launcher} takes no processes, parallel sizes or ports to meet at. "
            f"Leave them out, or choose from: {', '.join(FRAMEWORKS)}."
        )


def _direct(job: Job) -> list[str]:
    return [f"exec {shell.words(job.command)}"]


def _ranks(job: Job) -> list[str]:
    variables = {
        "RANK": "GPUYARD_RANK",
        "WORLD_SIZE": "GPUYARD_TASKS",
        "LOCAL_RANK": "GPUYARD_LOCAL_RANK",
        "LOCAL_WORLD_SIZE": "GPUYARD_TASKS_PER_NODE",
        "MASTER_ADDR": "GPUYARD_HEAD",
        "MASTER_PORT": "GPUYARD_PORT",
    }
    exports = [f'export {name}="${source}"' for name, source in variables.items() if name not in job.environment]
    return [*exports, *_direct(job)]


def _framework(name: str) -> Launcher:
    serves = FRAMEWORKS[ALIASES.get(name, name)].serves

    def faults(job: Job) -> Iterator[str]:
        if job.resources.tasks_per_node > 1:
            yield (
                f"The launcher {name} starts a node's processes from one task, but {job.resources.tasks_per_node} "
                "tasks per node were asked for. Leave that out, and give the GPUs or processes per node."
            )
        yield from serving.faults(job) if serves else training.faults(job)

    return Launcher(serving.lines if serves else training.lines, faults=faults, takes_flags=True)


LAUNCHERS = {
    "direct": Launcher(_direct),
    "mpi": Launcher(_direct, mpi=True),
    "ranks": Launcher(_ranks),
    "script": Launcher(_direct, once=True),
    **{name: _framework(name) for name in (*FRAMEWORKS, *ALIASES)},
}
