"""Have a job's tasks start as one MPI program, and fail a job whose tasks each start as a program alone. Pure."""

from gpuyard.core import shell
from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.run import Job

_NO_PMI = '[ -n "${PMI_FD:-}${PMI_PORT:-}${PMI_CONTROL_PORT:-}" ] ||'
# Open MPI 5 says that it starts singletons only if it finds a sign of some PMI, and takes Cray's variable for one.
_TELLS_OPEN_MPI = "PMI_CONTROL_PORT=1"
# MPICH says nothing. Sent to a port that is closed, it fails instead.
_STOPS_MPICH = 'PMI_PORT=127.0.0.1:1 PMI_ID="$GPUYARD_RANK"'


def _may_be_mpi(job: Job) -> bool:
    """The other launchers have their tasks meet in another way, and a library that starts MPI does no harm there."""
    return LAUNCHERS[job.launcher].mpi or job.launcher == "direct"


def _has_several_tasks(job: Job) -> bool:
    return job.resources.nodes * job.resources.tasks_per_node > 1


def task_lines(job: Job) -> list[str]:
    if not (_may_be_mpi(job) and _has_several_tasks(job)):
        return []
    return [f"{_NO_PMI} export {_TELLS_OPEN_MPI}{f' {_STOPS_MPICH}' * LAUNCHERS[job.launcher].mpi}"]


def batch_lines(job: Job) -> list[str]:
    """Return the lines of batch.sh that set up MPI. They come after it has set $_srun."""
    launcher, several = LAUNCHERS[job.launcher], _has_several_tasks(job)
    if not (launcher.mpi or launcher.once or (several and _may_be_mpi(job))):
        return []
    lines = [shell.fragments_beside(__file__)("mpi.sh")]
    if launcher.mpi and not any(option.startswith("--mpi") for option in job.options.get("srun", ())):
        lines.append("_choose_mpi")
    return [*lines, *["_stop_singletons"] * (launcher.mpi and several)]
