"""Tasks that run the same code side by side each work in a copy of their own, so that none overwrites another's files.

The copies are in code/JOB/.gpuyard/tasks of the work folder, and most last only while their tasks run. Pure.
"""

from gpuyard.core import shell
from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.run import Job

# The most that a task copies. It gets links to the rest, and fails if that is written to.
MOST_BYTES = 100 << 20
# In a job's output: COPY/PATH for what was written in each copy of the code. A fetch moves it to PATH if that is free.
WRITTEN = ".gpuyard-written"

# The task's script runs itself a second time, as a child that it outlasts.
_AROUND = """\
if [ -z "${{GPUYARD_OWN_FOLDER:-}}" ]; then
{functions}
    enter_own_folder {name} "$GPUYARD_OUTPUT/{written}/"{name} && restore_written || exit
    export GPUYARD_OWN_FOLDER="$_own"
    supervise sh "{folder}/task.sh"
    leave_own_folder || [ "$code" -ne 0 ] || code=1
    exit "$code"
fi
_own=$GPUYARD_OWN_FOLDER
unset GPUYARD_OWN_FOLDER
cd "$_own" || exit"""


def functions() -> str:
    """Shell text for a script that is in the shared copy of the code."""
    fragment = shell.fragments_beside(__file__)
    body = f"_most_kib={MOST_BYTES >> 10}\n{fragment('own_folder.sh')}\n{fragment('supervise.sh')}"
    return f"# shellcheck disable=SC2015,SC2034,SC2317\n{{\n{body}}}\n"


def is_needed(job: Job) -> bool:
    """The tasks of an sbatch script's array share their folder, as they do under sbatch."""
    starts_in_code = job.code and not (job.workdir or "").startswith(("/", "~"))
    return bool(job.array and starts_in_code and not job.makes_own_folder and not LAUNCHERS[job.launcher].once)


def lines(job: Job, folder: str) -> list[str]:
    """Return the lines that move a task from the shared copy of the code to $_own. Its script is in `folder`."""
    name = f'"{job.name if job.shares else "task"}-$GPUYARD_ARRAY_INDEX"'
    if job.checkpoint or job.resources.nodes * job.resources.tasks_per_node > 1:
        # No one process outlasts all its ranks and attempts, so the copy stays, and a fetch takes the files from it.
        return [functions(), f'_own=$_shared/.gpuyard/tasks/{name}; make_own_folder "$_own" && cd "$_own" || exit']
    return [_AROUND.format(functions=functions(), name=name, written=WRITTEN, folder=folder)]
