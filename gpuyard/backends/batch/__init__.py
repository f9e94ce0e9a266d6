"""What the batch scripts of Slurm and Grid Engine have in common. Pure.

Such a script runs in the job's folder. The scheduler's part defines `_finish`, `$_ending` and what runtimes need.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.run import Job
from gpuyard.core.task_script import INSIDE, OUTPUT_INSIDE
from gpuyard.core.validate import path_faults
from gpuyard.target import artifacts, runtimes
from gpuyard.target.program import module_loader
from gpuyard.target.work_folder import code_folder, output_folder

# Where a container finds what watch.sh and checkpoint.sh tell each other.
NOTES_INSIDE = "/.gpuyard-notes"


_fragment = shell.fragments_beside(__file__)


def faults(job: Job) -> Iterator[str]:
    for module in job.modules:
        if not re.fullmatch(r"\w[\w.+/@:=~-]*", module):
            yield f"{module!r} is not the name of a module. Give one at a time, such as cuda/12.4."
    is_file = job.image and runtimes.is_image_file(job.image)
    if job.image and is_file:
        yield from path_faults("The image", job.image)
    able = runtimes.runtimes_for(job.image if job.image and is_file else ".sqsh")
    if job.runtime and job.runtime not in able:
        yield f'The runtime "{job.runtime}" cannot run {job.image}. Choose from: {", ".join(able)}.'


def cpus(job: Job) -> int | None:
    """A scheduler keeps a job to what it has reserved, so that is all that it may use."""
    most = max(job.resources.millicpus or 0, job.resources.millicpus_limit or 0)
    return -(-most // 1000) or job.resources.cpus_per_task


def _pinned(images: Mapping[str, str]) -> dict[str, str]:
    return {uri: f"images/{number}.sqsh" for number, uri in enumerate(images)}


def pin_lines(images: Mapping[str, str]) -> list[str]:
    """Return the lines of submit.sh that link each imported image into the work folder."""
    lines = []
    for uri, link in _pinned(images).items():
        # A later import of the same tag replaces the file, which must not reach a job that is queued or running.
        lines.append(f"mkdir -p images && {{ [ -e {link} ] || ln {shell.word(images[uri])} {link} ||")
        lines.append(f"    ln -s {shell.word(images[uri])} {link}; }} || exit")
    return lines


def image_of(record: Record, job: Job, images: Mapping[str, str]) -> str | None:
    return f"{record.work}/{_pinned(images)[job.image]}" if job.image and job.image in images else job.image


def module_lines(job: Job) -> list[str]:
    return [module_loader(), f"_load_modules {shell.words(job.modules)} || _finish 1"] if job.modules else []


def script(start: Sequence[str], job: Job, contained: Sequence[str] | None) -> str:
    """The whole script. `contained` is what container_lines gives, for a job with an image."""
    lines = list(start)
    end, store = "_conclude" if job.checkpoint else "_finish", f"sh ../../storage/{job.name}/storage.sh"
    if artifacts.is_used(job):
        lines.append(f"{store} before && [[ $_ending != stopped ]] || {end} 1")
    lines += contained or ['_step /bin/sh "$PWD/task.sh"']
    if not artifacts.is_used(job):
        return "\n".join([*lines, f"{end} $?", ""])
    lines += ["_code=$?", "_verdict=$_code", "[[ $_ending != stopped ]] || _verdict=stopped"]
    return "\n".join([*lines, f'{store} after "$_verdict" || ((_code)) || _code=1', f'{end} "$_code"', ""])


def container_lines(
    record: Record, job: Job, image: str, choices: Sequence[str], stage: Sequence[str] = ()
) -> list[str]:
    """`choices` are runtimes, and `stage` is what the scheduler does to $_image first."""
    mounts = {"/tmp": ("/tmp", False), INSIDE: (f"{record.work}/jobs/{job.name}", True)}
    mounts[OUTPUT_INSIDE] = (output_folder(record, job.name), False)
    if job.checkpoint:
        mounts[NOTES_INSIDE] = (f"{record.work}/jobs/{job.name}/notes", False)
    if job.code:
        mounts[job.code.path] = (code_folder(record, job.name), False)
    mounts |= {mount.target: (mount.source, mount.read_only) for mount in job.mounts}
    mounts = {target: (shell.path(source), read_only) for target, (source, read_only) in mounts.items()}
    own = artifacts.mounts(record, job)
    is_one_task = job.resources.nodes * job.resources.tasks_per_node == 1
    like_a_pod = is_one_task and (job.as_image_user or artifacts.captured(job))
    if like_a_pod and all(mount.target != "/tmp" for mount in job.mounts):
        own.setdefault("/tmp", '"$_scratch/tmp"')
    mounts |= {target: (source, False) for target, source in own.items()}
    points = [
        f"_make_point {source} {own[str(outer)]}/{shell.word(str(PurePosixPath(target).relative_to(outer)))}"
        for target, (source, _) in sorted(mounts.items())
        for outer in [each for each in PurePosixPath(target).parents if str(each) in mounts][:1]
        if str(outer) in own
    ]
    # A folder is mounted before those inside it.
    binds = [
        f"{source}:{shell.word(target)}:{'ro' if read_only else 'rw'}"
        for target, (source, read_only) in sorted(mounts.items())
    ]
    # enroot's hooks read these before the container starts.
    hooks = {
        name: value for name, value in job.environment.items() if value and name.startswith(("NVIDIA_", "MELLANOX_"))
    }
    return [
        *(f"export {name}={shell.word(value)}" for name, value in hooks.items()),
        f"_image={shell.path(image)} _gpus={job.resources.gpus_per_node}",
        *([_fragment("scratch.sh")] if like_a_pod or "apptainer" in choices else []),
        *(["_make_scratch || _finish 1"] if like_a_pod else []),
        *([_fragment("points.sh"), *points] if points else []),
        f"_mounts=({' '.join(binds)})",
        "",
        *map(runtimes.functions, ["common", *choices]),
        *stage,
        f"_contain {' '.join(choices)}",
    ]
