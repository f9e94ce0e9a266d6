"""Plain processes, behind the driver that also serves Docker."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler.plan import PROCESSES

from gpuyard.backends import one_machine
from gpuyard.backends.local import private_root
from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import Job, Run
from gpuyard.core.task_script import task_script
from gpuyard.core.validate import job_faults
from gpuyard.target import artifacts


class LocalProcesses(one_machine.OneMachine):
    def faults(self, run: Run, work: str) -> Sequence[str]:
        return [*artifacts.faults(run), *job_faults(run, _faults, partial(private_root.faults, work=work))]

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        jobs = record.run.jobs
        plans = [one_machine.job_plan(job, cpus=_cpus(job), tasks=job.resources.tasks_per_node) for job in jobs]
        files = {"plan.json": one_machine.plan_text(record, plans, runner=PROCESSES)}
        for job in jobs:
            files[f"jobs/{job.name}/task.sh"] = task_script(artifacts.for_command(job), _preamble(record, job))
            files |= private_root.files(record, job)
            files |= {f"jobs/{job.name}/files/{name}": text for name, text in job.files.items()}
        files |= artifacts.files(record.run, self._finder)
        lines = [*one_machine.preparation(record, self._finder), *artifacts.preparation(record.run)]
        # The jobs inherit this shell's variables, and a secret is only for those that name it.
        if names := sorted({name for job in jobs for name in job.secrets} - {"PATH", "HOME"}):
            lines.append(f"unset {' '.join(names)}")
        return Request(
            files,
            "\n".join([*lines, one_machine.start_line("start")]),
            ["the machine has Python 3.9 or newer for driver.pyz, which is not shown, and the GPUs that are asked for"],
            artifacts.secrets(record.run),
            [warning for job in jobs for warning in _warnings(job)],
        )


def _cpus(job: Job) -> int:
    wanted = job.resources
    return (-(-(wanted.millicpus or 0) // 1000) or wanted.cpus_per_task or 1) * wanted.tasks_per_node


def _preamble(record: Record, job: Job) -> list[str]:
    tasks = job.resources.tasks_per_node
    return [
        *private_root.preamble(job),
        f"export GPUYARD_RUN_ID={record.id} GPUYARD_TASKS={tasks} GPUYARD_TASKS_PER_NODE={tasks}",
        "export GPUYARD_NODES=1 GPUYARD_NODE_RANK=0 GPUYARD_HEAD=127.0.0.1 GPUYARD_ADDRESS=127.0.0.1",
    ]


def _faults(job: Job) -> Iterator[str]:
    wanted = job.resources
    if wanted.tasks_per_node > 1 and job.launcher in LAUNCHERS and LAUNCHERS[job.launcher].mpi:
        yield f'The backend local cannot start the tasks of the launcher "{job.launcher}". Run mpirun as the one task.'


def _warnings(job: Job) -> Iterator[tuple[str, str, str]]:
    if job.resources.gpus_per_node:
        for name in sorted(job.environment.keys() & {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}):
            yield job.name, "environment", f"The job's own {name} may name GPUs that were handed to another job."
