"""The values that Docker cannot take. Pure."""

import re
from collections.abc import Iterator

from gpuyard.backends.docker.options import read_options
from gpuyard.backends.docker.render import memory_limit
from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.run import Job, Run
from gpuyard.core.task_script import INSIDE, OUTPUT_INSIDE
from gpuyard.core.validate import job_faults, path_faults
from gpuyard.target import artifacts

_LEAST_MEMORY_MIB = 6
# Each would part a container from its record, its log or its signals.
_OURS = {
    *("--attach", "--detach", "--entrypoint", "--help", "--init", "--interactive", "--label-file", "--name", "--pid"),
    *("--restart", "--rm", "--sig-proxy", "--stop-signal", "--tty"),
}


def faults(run: Run, work: str) -> Iterator[str]:
    yield from path_faults("The work folder", work)
    yield from artifacts.faults(run)
    if run.is_interactive and any(job.resources.tasks_per_node > 1 for job in run.jobs):
        yield "On Docker an interactive job is one task. Ask for one, and start the others from its shell."
    yield from job_faults(run, _size_faults, _mount_faults, _option_faults)


def _size_faults(job: Job) -> Iterator[str]:
    wanted = job.resources
    if wanted.tasks_per_node > 1 and job.launcher in LAUNCHERS and LAUNCHERS[job.launcher].mpi:
        yield f'Docker cannot start the tasks of the launcher "{job.launcher}". Run mpirun as the one task\'s command.'
    if (memory := memory_limit(job)) and 0 < memory < _LEAST_MEMORY_MIB:
        yield f"{memory} MiB of memory were asked for. Docker needs at least {_LEAST_MEMORY_MIB}."
    if any(number < 0 for number in (*job.placement.gpus, *job.placement.cpus)):
        yield "GPUs and CPUs are numbered from 0. Leave out the negative number."


def _mount_faults(job: Job) -> Iterator[str]:
    targets = [*(mount.target for mount in job.mounts), *(each.path for each in (*job.inputs, *job.outputs))]
    targets += [blob.path for blob in job.blobs]
    for path in (*targets, *(mount.source for mount in job.mounts), *([job.code.path] if job.code else ())):
        if path != path.rstrip():
            yield f"The path {path!r} ends with a space, which Docker cannot mount. Rename it, or use a link."
    for target in targets:
        if target.rstrip("/") in (INSIDE, OUTPUT_INSIDE):
            yield f"The mount point {target} is gpuyard's own. Choose another."


def _option_faults(job: Job) -> Iterator[str]:
    for name, value in read_options(job.options.get("docker", ())):
        if not name:
            yield f"{value!r} is not an option of `docker run`. Write it as --NAME=VALUE."
        elif value is None:
            yield f"The Docker option {name} has no value. Write it as {name}=VALUE."
        elif name in _OURS or (name == "--label" and value.startswith("gpuyard.")):
            yield f"The Docker option {name} is gpuyard's own to set. Leave it out."
        elif name == "--gpus" and job.resources.gpus_per_node:
            yield "The Docker option --gpus would add to the GPUs that gpuyard picks for the job. Leave it out."
        elif name == "--env" and "=" not in value:
            yield f"The Docker option --env {value} finds no value, since no job sees your shell. Make it a secret."
        elif name == "--stop-timeout" and not re.fullmatch(r"[0-9]{1,9}", value):
            yield f"The Docker option --stop-timeout is {value!r}. Give a number of seconds."
