"""A Run as the files and qsub calls that queue it. Pure.

What differs between sites is looked up by site.sh as the run is submitted, so a dry run shows all that would run.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends import batch
from gpuyard.core import shell
from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import Job, Run
from gpuyard.core.task_script import ENDPOINT_FILE, task_script
from gpuyard.core.validate import job_faults, path_faults
from gpuyard.target import artifacts, runtimes

# What batch.sh exits with where it cannot write to its folder.
NO_FOLDER = 97
# Each would part a job from its record, its log or its state file, or change what it waits for.
_OURS = {"-N", "-t", "-tc", "-b", "-S", "-C", "-wd", "-cwd", "-o", "-e", "-sync", "-verify", "-clear", "-help", "-@"}
_NAME = re.compile(r"\w[\w.+-]*", re.ASCII)


fragment = shell.fragments_beside(__file__)


def grid_name(run_id: str, job: str) -> str:
    """Ids are reused and names are not. Grid Engine takes no name that starts with a digit."""
    return f"{'_' * job[0].isdigit()}{job}.{run_id}"


def task_numbers(job: Job) -> dict[int | None, int | None]:
    """Grid Engine's number for each of our indices. Its arrays count from 1, and have no gaps."""
    return {index: None if index is None else number for number, index in enumerate(job.indices, 1)}


def _own_options(job: Job) -> list[str]:
    """qsub's options are several words each, which may be given as one text: "-l scratch=10G"."""
    try:
        given = job.options.get("qsub", ())
        return [word for text in given for word in (shlex.split(text) if re.match(r"-\w+\s", text) else [text])]
    except ValueError as error:
        raise GpuyardError(f"An option for qsub cannot be split into words: {error}.") from None


def _given(job: Job, option: str, position: int = 1) -> str:
    """An argument of the user's last such option."""
    words = _own_options(job)
    found = [after[0] for at, word in enumerate(words) if word == option and (after := words[at + position :])]
    return found[-1] if found else ""


def _gpu_complex(job: Job) -> str:
    """Kubernetes's names for GPUs have a slash."""
    return "" if "/" in (name := job.resources.gpu_resource or "") else name


def faults(run: Run, work: str) -> Iterator[str]:
    if any(job.image for job in run.jobs):
        yield from path_faults("The work folder", work)
    yield from artifacts.faults(run)
    yield from job_faults(run, _faults, _option_faults, batch.faults)


def _faults(job: Job) -> Iterator[str]:
    wanted, place = job.resources, job.placement
    if job.launcher in LAUNCHERS and LAUNCHERS[job.launcher].mpi:
        yield f"Grid Engine has no PMI for the launcher {job.launcher}. Make mpirun the command, with enough CPUs."
    if job.runtime == "pyxis":
        yield "The runtime pyxis is part of Slurm. Choose enroot or apptainer."
    names: dict[str, Sequence[str | None]] = {
        "a GPU type": [wanted.gpu_type],
        "a complex": [_gpu_complex(job)],
        "a project or an account": [place.account],
        "a host": [*place.nodes, *place.exclude],
    }
    for what, texts in names.items():
        yield from (
            f"{text!r} cannot name {what} in Grid Engine." for text in texts if text and not _NAME.fullmatch(text)
        )


def _option_faults(job: Job) -> Iterator[str]:
    words = _own_options(job)
    if words and not words[0].startswith("-"):
        yield f"{words[0]!r} is not an option of qsub. Write it as --qsub='-NAME VALUE'."
    for option in sorted(_OURS.intersection(words)):
        yield f"The qsub option {option} is gpuyard's own to set. Leave it out."
    if "-hold_jid" in words and (job.after or job.after_any):
        yield "The qsub option -hold_jid would undo the order of the run's jobs. Leave it out."
    if "-V" in words:
        yield "The qsub option -V shows all your variables to every user of qstat. Name those that the job needs."
    if "-pe" in words and not re.fullmatch(r"[1-9][0-9]*", _given(job, "-pe", 2)):
        yield "The qsub option -pe needs a name and one number of slots, among which GPUs and memory are divided."


def render(record: Record, images: Mapping[str, str]) -> Request:
    run = record.run
    files = artifacts.files(run)
    lines = [fragment("commands.sh") + fragment("site.sh") + fragment("submit.sh")]
    if names := sorted({name for job in run.jobs for name in job.secrets}):
        # A site's sge_request may say -V.
        lines.append(f"unset {' '.join(names)}")
    lines += [*artifacts.preparation(run), *batch.pin_lines(images)]
    submissions = []
    for number, job in enumerate(run.jobs):
        folder = f"jobs/{job.name}"
        files[f"{folder}/batch.sh"] = _batch_script(record, job, batch.image_of(record, job, images))
        around = artifacts.capture_lines(job, passes_signals_on=False)
        files[f"{folder}/task.sh"] = task_script(artifacts.for_command(job), around)
        files |= {f"{folder}/files/{name}": text for name, text in job.files.items()}
        named, options = f"{job.name} {grid_name(record.id, job.name)}", _options(job)
        lines += [f"mkdir -p results/{job.owner} || exit", *_site_lines(job), f'_site{number}="$_measured $_site"']
        if _given(job, "-w") != "n" and not job.incidental:
            lines.append(f"_check {named} $_site {options}")
        held = ",".join(f"$(cat jobs/{name}/id)" for name in dict.fromkeys([*job.after, *job.after_any]))
        hold = f'-hold_jid "{held}"' if held else ""
        call = " ".join(filter(None, [f"_submit {named} $_site{number}", hold, options]))
        submissions.append(f"({call}) || _do_without {job.name} $?" if job.incidental else call)
    script = "\n".join(["# shellcheck disable=SC2086", *lines, *submissions, ""])
    return Request(files, script, list(_assumptions(record)), artifacts.secrets(run))


def _slots(job: Job) -> int:
    return (batch.cpus(job) or 1) * job.resources.tasks_per_node


def _memory(job: Job) -> int | None:
    return job.resources.memory_limit_mib or job.resources.memory_mib


def _site_lines(job: Job) -> Iterator[str]:
    wanted, place, own_slots = job.resources, job.placement, _given(job, "-pe", 2)
    yield f"_site='' _measured='' _slots={own_slots or 1}"
    if _slots(job) > 1 and not own_slots:
        yield f"_cores {_slots(job)} {shell.word(place.partition or '')}"
    if memory := _memory(job):
        yield f"_memory {memory}"
    if wanted.gpus_per_node:
        yield f"_gpus {wanted.gpus_per_node} {shell.words([_gpu_complex(job), wanted.gpu_type or ''])}"
    if wanted.exclusive:
        yield "_exclusive"
    if place.account:
        yield f"_account {shell.word(place.account)}"


def _options(job: Job) -> str:
    place = job.placement
    requests = [*place.features, *(f"{key}={value or 'true'}" for key, value in place.selector.items())]
    if job.resources.time_limit_s:
        requests.append(f"h_rt={job.resources.time_limit_s}")
    if hosts := _hosts(place.nodes, place.exclude):
        requests.append(f"hostname={hosts}")
    words = ["-q", place.partition] if place.partition else []
    words += [word for request in requests for word in ("-l", request)]
    if job.array:
        words += ["-t", f"1-{job.array.size}", *(["-tc", str(job.array.limit)] if job.array.limit else [])]
    return shell.words([*words, *_own_options(job)])


def _hosts(include: Sequence[str], exclude: Sequence[str]) -> str:
    """Return an expression for hostname=. A short name does not match the full one there, so both are given."""

    def spellings(names: Sequence[str]) -> list[str]:
        return [each for name in names for each in ([name] if "." in name else [name, f"{name}.*"])]

    wanted = [f"({'|'.join(spellings(include))})"] if include else []
    return "&".join([*wanted, *(f"!{name}" for name in spellings(exclude))])


def _assumptions(record: Record) -> Iterator[str]:
    jobs = record.run.jobs
    yield f"every host of the cluster has /bin/bash, and can write to {record.work}"
    if any(_slots(job) > 1 for job in jobs):
        yield "cores come from a parallel environment with $pe_slots; without one they are bound, but not reserved"
    if any(map(_memory, jobs)):
        yield "memory is what the site's consumables count, divided among the slots, and otherwise mem_free"
    if any(job.resources.gpus_per_node for job in jobs):
        yield "`qconf -sc` has a consumable for GPUs, such as gpu or ngpus, and the site tells a job which ones it has"
    if any(job.image for job in jobs):
        yield "the hosts have enroot or Apptainer; the job looks for one as it starts"
    if any(job.blobs for job in jobs):
        yield "the hosts have Python 3.9 or newer for blobs.pyz, which is not shown, and reach the blobs"


def _batch_script(record: Record, job: Job, image: str | None) -> str:
    wanted = job.resources
    tasks = wanted.tasks_per_node
    lines = [
        "#!/bin/bash",
        f"cd {shell.word(f'{record.work}/jobs/{job.name}')} || exit {NO_FOLDER}",
        f"_indices=({' '.join(map(str, job.array.numbers if job.array else ()))})",
        fragment("batch.sh"),
        f"export GPUYARD_RUN_ID={record.id} GPUYARD_TASKS={tasks} GPUYARD_TASKS_PER_NODE={tasks}",
        f"_processes={1 if LAUNCHERS[job.launcher].once else tasks}",
        "[[ ! -e cancelled ]] || _skip -",
        *(f"_needs {name} {len(record.run.by_name[name].indices)}" for name in job.after),
        f"_begin {wanted.time_limit_s or shell.word('')}",
        f"rm -f ../../results/{job.owner}/{ENDPOINT_FILE}",
        *([f"_choose_gpus {wanted.gpus_per_node}"] if wanted.gpus_per_node else []),
        *batch.module_lines(job),
    ]
    if not image:
        return batch.script(lines, job, None)
    choices = [job.runtime] if job.runtime else [name for name in runtimes.runtimes_for(image) if name != "pyxis"]
    return batch.script(lines, job, batch.container_lines(record, job, image, choices))
