"""How a job's command becomes its processes. Launchers read GPUYARD_* variables, so they serve every backend."""

from collections.abc import Callable
from dataclasses import dataclass

from . import shell
from .model import Job


@dataclass(frozen=True)
class Launcher:
    # The last lines of the script that each task runs.
    lines: Callable[[Job], list[str]]
    # Whether the backend has to start the tasks as one MPI program.
    mpi: bool = False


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


LAUNCHERS = {
    "direct": Launcher(_direct),
    "mpi": Launcher(_direct, mpi=True),
    "ranks": Launcher(_ranks),
}
