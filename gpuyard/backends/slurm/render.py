"""A Run as the files and sbatch calls that queue it. Pure.

Options go on sbatch's command line: there they need no quoting rules of their own, and beat SBATCH_* variables.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from gpuyard.backends import batch
from gpuyard.backends.slurm import batch_script, mpi
from gpuyard.backends.slurm.commands import preamble
from gpuyard.core import shell
from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.launchers.parallelism import ALIASES, FRAMEWORKS, lay_out
from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import Array, Job, Run
from gpuyard.core.task_script import ENDPOINT_FILE, job_folder, task_script
from gpuyard.core.validate import path_faults
from gpuyard.target import artifacts, runtimes
from gpuyard.target.work_folder import log_name

_TASK_VARIABLES = (
    'export GPUYARD_RANK="$SLURM_PROCID" GPUYARD_LOCAL_RANK="$SLURM_LOCALID" GPUYARD_NODE_RANK="$SLURM_NODEID"',
    '[ "$SLURM_NODEID" = 0 ] || export GPUYARD_ADDRESS="$SLURMD_NODENAME"',
)
# Each would part a job from its record, its log or its state file.
_OURS = {
    "--job-name": "-J",
    "--chdir": "-D",
    "--output": "-o",
    "--error": "-e",
    "--array": "-a",
    "--wait": "-W",
    "--clusters": "-M",
    "--wrap": None,
    "--test-only": None,
}


fragment = shell.fragments_beside(__file__)
# Where nodes have such a feature, their GPUs' vendor is one too. Elsewhere "amd" may well mean the CPU.
VRAM_FEATURE = "vram[0-9]+gb"


def slurm_name(run_id: str, job: str) -> str:
    """Ids are reused and names are not, so the name is what tells our job from a stranger's."""
    return f"{job}.{run_id}"


def faults(run: Run, work: str) -> Iterator[str]:
    if re.search(r"[%\\\n]", work):
        yield f"Slurm would read the folder {work!r} as a pattern. Give --folder one without %, \\ or a line break."
    elif any(job.image for job in run.jobs):
        yield from path_faults("The work folder", work)
    yield from artifacts.faults(run)
    for job in run.jobs:
        if _is_script(job) and (job.image or job.checkpoint or job.options.get("srun")):
            yield "A batch script starts its own tasks, so it takes no image, checkpoint or options for srun."
        for option in _sbatch_options(job):
            name = option.partition("=")[0]
            # sbatch takes any unique start of an option's name.
            if any((len(name) > 2 and long.startswith(name)) or option[:2] == short for long, short in _OURS.items()):
                yield f"The sbatch option {name} is gpuyard's own to set. Leave it out."
            if job.checkpoint and len(name) > 4 and any(own.startswith(name) for own in ("--requeue", "--no-requeue")):
                yield f"The sbatch option {name} would undo the checkpoint's number of requeues. Leave it out."
        for program, options in job.options.items():
            if options and not options[0].startswith("-"):
                yield f"{options[0]!r} is not an option of {program}. Write it as --NAME=VALUE."
        if job.resources.gpu_type and not re.fullmatch(r"[\w.+-]+", job.resources.gpu_type):
            yield f"{job.resources.gpu_type!r} is not a GPU type. `sinfo -o %G` lists the cluster's."
        yield from batch.faults(job)


def render(record: Record, images: Mapping[str, str]) -> Request:
    files = artifacts.files(record.run)
    lines = [preamble(record.target.cluster) + fragment("submit.sh")]
    if names := sorted({name for job in record.run.jobs for name in job.secrets}):
        lines.append(f"unset {' '.join(names)}")
    lines += artifacts.preparation(record.run)
    if not record.run.is_interactive and any(map(_vendor, record.run.jobs)):
        lines.append(f"_by_vendor=$(sinfo --noheader --format=%f | grep -E '{VRAM_FEATURE}')")
    lines += batch.pin_lines(images)
    for job in record.run.jobs:
        folder = f"jobs/{job.name}"
        image = batch.image_of(record, job, images)
        files[f"{folder}/batch.sh"] = _batch_script(record, job, image)
        # A shell's step holds all of the job's resources, for which an srun typed there would wait for ever.
        overlap = ["export SLURM_OVERLAP=1"] if record.run.is_interactive else []
        overlap += mpi.task_lines(job)
        # watch.sh signals all that is below it.
        around = [*_watch_lines(job), *artifacts.capture_lines(job, passes_signals_on=not job.checkpoint)]
        task = batch_script.started(job) if _is_script(job) else job
        if _is_script(job):
            files[f"{folder}/start.sh"] = batch_script.start_script(job, record.run.name)
        files[f"{folder}/task.sh"] = task_script(artifacts.for_command(task), [*_TASK_VARIABLES, *overlap, *around])
        if job.checkpoint:
            files[f"{folder}/watch.sh"] = "#!/bin/sh\n# shellcheck disable=SC2154\n" + fragment("watch.sh")
            lines.append(f"mkdir -p {folder}/notes")
        files |= {f"{folder}/files/{name}": text for name, text in job.files.items()}
        lines.append(f"mkdir -p results/{job.owner}")
        if record.run.is_interactive:
            files["interactive.sh"] = _interactive_script(record, job)
        else:
            options = " ".join([*_batch_options(job), *_allocation_options(job)])
            lines.append(f"_submit {job.name} {slurm_name(record.id, job.name)} {options}")
    assumptions = [f"every node of the cluster can write to {record.work}"]
    if any(job.image for job in record.run.jobs):
        assumptions.append("the nodes have a container runtime; the job looks for one as it starts")
    if any(job.blobs for job in record.run.jobs):
        assumptions.append("the nodes have Python 3.9 or newer for blobs.pyz, which is not shown, and reach the blobs")
    warnings = [warning for job in record.run.jobs for warning in _warnings(job)]
    return Request(files, "\n".join([*lines, ""]), assumptions, artifacts.secrets(record.run), warnings=warnings)


def _warnings(job: Job) -> Iterator[tuple[str, str, str]]:
    wanted = job.resources
    if wanted.memory_is_request and wanted.memory_mib and not wanted.memory_limit_mib:
        warning = (
            f"With no limit given, Slurm may stop a job that uses more than its {wanted.memory_mib} MiB of memory."
        )
        yield job.name, "resources.memory_mib", warning
    if (asked := batch.cpus(job)) != (given := _cpus(job)):
        warning = f"The launcher starts {given} processes in one task, so that gets {given} CPUs in place of {asked}."
        yield job.name, "resources.cpus_per_task", warning


def _is_script(job: Job) -> bool:
    return job.launcher in LAUNCHERS and LAUNCHERS[job.launcher].once


def _sbatch_options(job: Job) -> list[str]:
    given = job.options.get("sbatch", ())
    return [option for option in given if not (_is_script(job) and batch_script.is_ours(option))]


def _processes(job: Job) -> int:
    """How many a task's launcher starts. Any other command is taken to start one for each GPU."""
    if ALIASES.get(job.launcher, job.launcher) in FRAMEWORKS:
        return lay_out(job).processes
    return 0 if _is_script(job) or batch.cpus(job) else job.resources.gpus_per_node


def _cpus(job: Job) -> int | None:
    """Return the CPUs for each task, or None if the job names no number."""
    return (asked := batch.cpus(job)) and max(asked, _processes(job))


def _slots(job: Job) -> int:
    """The tasks to allocate on each node. srun starts only the job's own, which share the CPUs of all.

    That gives each process a CPU. --cpus-per-task and --cpus-per-gpu would also undo a site's larger DefCpuPerGPU, and
    beside --ntasks-per-node Slurm allocates nothing for --mincpus.
    """
    own = (re.match(r"--(ntasks|tasks|cpus|(gpus|tres)-per-task)|-[cn]", option) for option in _sbatch_options(job))
    return max(job.resources.tasks_per_node, 0 if _cpus(job) or any(own) else _processes(job))


def _vendor(job: Job) -> str | None:
    return job.resources.gpu_vendor if job.resources.gpus_per_node else None


def _watch_lines(job: Job) -> list[str]:
    if not job.checkpoint:
        return []
    folder = job_folder(job)
    notes = batch.NOTES_INSIDE if job.image else f"{folder}/notes"
    return [
        'if [ -z "${GPUYARD_WATCHED:-}" ]; then',
        f'    _signal={job.checkpoint.signal} _script="{folder}/task.sh"',
        f'    _notes="{notes}/task${{GPUYARD_ARRAY_INDEX:-}}"',
        f'    . "{folder}/watch.sh"',
        "fi",
        "unset GPUYARD_WATCHED",
    ]


def _interactive_script(record: Record, job: Job) -> str:
    """salloc runs its command where it was started. The interactive step takes batch.sh to the first node."""
    options = " ".join([f"--job-name={slurm_name(record.id, job.name)}", *_allocation_options(job)])
    return "\n".join(
        [
            "#!/bin/sh",
            preamble(record.target.cluster),
            *([f"unset {' '.join(job.secrets)}"] if job.secrets else []),
            f"cd {shell.word(f'{record.work}/jobs/{job.name}')} || exit",
            "echo 'The output of an interactive job goes to its terminal.' > output.log",
            f'salloc {options} srun --interactive --preserve-env --pty bash "$PWD/batch.sh"',
            "_code=$?",
            "rm -f secrets.sh",
            'exit "$_code"',
            "",
        ]
    )


def _batch_options(job: Job) -> list[str]:
    log = PurePosixPath(log_name((job.name, "%a" if job.array else None))).name
    options = [f"--output={log}", "--open-mode=append"]
    if job.checkpoint:
        # A site's default may be either.
        options.append("--requeue" if job.checkpoint.requeues else "--no-requeue")
    return options


def _allocation_options(job: Job) -> list[str]:
    wanted, place = job.resources, job.placement
    gres = ":".join(filter(None, ["gpu", wanted.gpu_type, str(wanted.gpus_per_node)]))
    values = {
        "nodes": wanted.nodes,
        "ntasks-per-node": _slots(job),
        # Per node, because a binding per task hides the other GPUs, which NCCL needs to see.
        "gres": wanted.gpus_per_node and gres,
        "cpus-per-task": _cpus(job),
        "mem": (memory := wanted.memory_limit_mib or wanted.memory_mib) and f"{memory}M",
        "time": wanted.time_limit_s and _time(wanted.time_limit_s),
        "partition": place.partition,
        "account": place.account,
        "qos": place.qos,
        "constraint": "&".join(node_features(job)),
        "nodelist": ",".join(place.nodes),
        "exclude": ",".join(place.exclude),
        "array": job.array and _array(job.array),
    }
    if _is_script(job):
        # Where it names them they are among its options, and where it does not sbatch works them out.
        del values["nodes"], values["ntasks-per-node"]
        if any(option.startswith(("--gres=", "--gpus")) for option in _sbatch_options(job)):
            del values["gres"]
    options = [shell.word(f"--{name}={value}") for name, value in values.items() if value]
    if vendor := _vendor(job):
        # The later one counts.
        options.append(f"${{_by_vendor:+{shell.word('--constraint=' + '&'.join([*node_features(job), vendor]))}}}")
    if wanted.exclusive:
        options.append("--exclusive")
    # A job whose afterok can no longer hold is cancelled, and that is the end which another's afterany waits for.
    waits = [
        ":".join([kind, *(f"$(cat jobs/{name}/id)" for name in names)])
        for kind, names in (("afterok", job.after), ("afterany", job.after_any))
        if names
    ]
    if waits:
        options += [f'--dependency="{",".join(waits)}"', "--kill-on-invalid-dep=yes"]
    return [*options, *map(shell.word, _sbatch_options(job))]


def _array(array: Array) -> str:
    """Return the value of --array as ranges, since a long list would not fit in one argument."""
    spans = [] if array.numbers else [range(array.size)]
    for number in array.numbers:
        last = spans[-1] if spans else None
        if last and (len(last) == 1 or number == last[-1] + last.step):
            spans[-1] = range(last[0], number + 1, number - last[-1])
        else:
            spans.append(range(number, number + 1))
    listed = ",".join(f"{span[0]}-{span[-1]}{f':{span.step}' * (span.step > 1)}" for span in spans)
    return f"{listed}%{array.limit}" if array.limit else listed


def _time(seconds: int) -> str:
    return f"{seconds // 86400}-{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _batch_script(record: Record, job: Job, image: str | None) -> str:
    wanted = job.resources
    tasks = wanted.nodes * wanted.tasks_per_node
    srun = [f"--ntasks={tasks}", f"--ntasks-per-node={wanted.tasks_per_node}", "--kill-on-bad-exit=1"]
    if cpus := _cpus(job):
        # 22.05 does not hand this down from sbatch.
        srun.append(f"--cpus-per-task={cpus}")
    if record.run.is_interactive:
        srun.append("--pty")
    lines = [
        "#!/bin/bash",
        fragment("batch.sh"),
        f"export GPUYARD_RUN_ID={record.id} GPUYARD_TASKS={tasks} GPUYARD_TASKS_PER_NODE={wanted.tasks_per_node}",
        f"_srun=({shell.words([*srun, *job.options.get('srun', ())])})",
        f"rm -f ../../results/{job.owner}/{ENDPOINT_FILE}",
        fragment("memory.sh"),
        *mpi.batch_lines(job),
    ]
    if record.run.is_interactive:
        lines.append("trap _ending=stopped HUP")
    if point := job.checkpoint:
        lines.append(f"_signal={point.signal} _before={point.before_s} _requeues={point.requeues}")
        lines += [fragment("checkpoint.sh"), "_begin"]
    if _is_script(job):
        lines += batch_script.batch_lines(job)
    lines += batch.module_lines(job)
    if not image:
        return batch.script(lines, job, None)
    choices = [job.runtime] if job.runtime else runtimes.runtimes_for(image)
    stage = [fragment("stage.sh"), "_stage"] if job.stage_image else []
    return batch.script(lines, job, batch.container_lines(record, job, image, choices, stage))


def node_features(job: Job) -> list[str]:
    labels = (key if value in ("true", "") else f"{key}_{value}" for key, value in job.placement.selector.items())
    return [*job.placement.features, *(re.sub(r"[^A-Za-z0-9_.-]", "_", label) for label in labels)]
