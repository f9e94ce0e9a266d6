"""Plain processes, behind the driver that also serves Docker."""

from collections.abc import Iterator, Mapping, Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler.plan import PROCESSES

from gpuyard.backends import one_machine, unhonoured
from gpuyard.backends.local import private_root
from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import Job, Run
from gpuyard.core.task_script import task_script
from gpuyard.target import artifacts


class LocalProcesses(one_machine.Driven):
    def faults(self, run: Run, work: str) -> Sequence[str]:
        faults = list(artifacts.faults(run))
        if run.is_interactive:
            faults.append("The backend local has no interactive jobs. Run it in your shell, or use --backend docker.")
        for job in run.jobs:
            prefix = f"{job.name}: " if len(run.jobs) > 1 else ""
            faults += [
                prefix + fault
                for fault in (*_faults(job), *private_root.faults(job, work), *unhonoured.gpu_faults(job))
            ]
        return faults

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

    def interactive(self, record: Record, request: Request, secrets: Mapping[str, str]) -> list[str]:
        raise AssertionError("`faults` refuses an interactive run.")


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
    if job.image:
        yield f"The backend local runs no containers. For the image {job.image}, use --backend docker."
    if wanted.nodes > 1:
        yield f"The backend local has one machine, but {wanted.nodes} nodes were asked for. Ask for one, or use Slurm."
    if wanted.tasks_per_node > 1 and job.launcher in LAUNCHERS and LAUNCHERS[job.launcher].mpi:
        yield f'The backend local cannot start the tasks of the launcher "{job.launcher}". Run mpirun as the one task.'
    if job.modules:
        yield "The backend local loads no environment modules. Load them before you submit, and leave them out."


def _warnings(job: Job) -> Iterator[tuple[str, str, str]]:
    place, wanted = job.placement, job.resources
    ignored = {
        "placement.partition": (place.partition, "a partition"),
        "placement.account": (place.account, "an account"),
        "placement.qos": (place.qos, "a QOS"),
        "placement.features": (place.features, "node features"),
        "placement.nodes": (place.nodes, "a list of nodes"),
        "placement.exclude": (place.exclude, "nodes to exclude"),
        "placement.selector": (place.selector, "a node selector"),
        "placement.cpus": (place.cpus, "a choice of CPUs by number"),
        "resources.exclusive": (wanted.exclusive, "an exclusive node"),
        "resources.memory_mib": (wanted.memory_mib or wanted.memory_limit_mib, "a limit on memory"),
        "options": (any(job.options.values()), f"options for {' and '.join(filter(job.options.get, job.options))}"),
    }
    for field, (value, what) in ignored.items():
        if value:
            yield job.name, field, f"The backend local cannot honour {what}, and runs the job without."
    if wanted.gpus_per_node:
        for name in sorted(job.environment.keys() & {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}):
            yield job.name, "environment", f"The job's own {name} may name GPUs that were handed to another job."
    yield from unhonoured.warnings(job, "The backend local")
