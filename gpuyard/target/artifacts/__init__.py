"""Artifacts and blobs for backends that have a work folder. Pure.

Outside the container, storage/JOB/storage.sh runs before and after each attempt of a task. It fills and empties a
"box", which the container has at INSIDE: private copies of the inputs and blobs, each also mounted at its own path.
Nothing is known of an output until it is written, so it is written to the container's own root, and capture.sh copies
it to the box. From there it is renamed to artifacts/NAME/NAME, or NAME.tar.gz.
"""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.run import Artifact, Job, Run
from gpuyard.core.secrets.blobs import login_variables, transfer_secrets
from gpuyard.core.task_script import INSIDE as JOB_INSIDE
from gpuyard.core.validate import job_prefix
from gpuyard.target import program

INSIDE = "/.gpuyard-storage"
# The driver reads a file in it, so module_utils/programs/local_scheduler/docker.py spells this too.
_TRY = 'try-"${GPUYARD_ATTEMPT:-1}${GPUYARD_ARRAY_INDEX:+-$GPUYARD_ARRAY_INDEX}"'


def is_used(job: Job) -> bool:
    return bool(job.inputs or job.outputs or job.blobs)


def captured(job: Job) -> tuple[Artifact, ...]:
    """The outputs of several tasks are not captured: each is a folder that the tasks share from the start."""
    return () if job.array or job.resources.nodes * job.resources.tasks_per_node > 1 else job.outputs


def for_command(job: Job) -> Job:
    hidden = transfer_secrets(job)
    return replace(job, secrets=tuple(name for name in job.secrets if name not in hidden)) if hidden else job


def faults(run: Run) -> Iterator[str]:
    origins: dict[str, str] = {}
    for job in run.jobs:
        prefix = job_prefix(run, job)
        yield from (prefix + fault for fault in _faults(job))
        if run.is_interactive and is_used(job):
            yield "An interactive job has no artifacts and no blobs. Leave them out, or use mounts."
        made = [(each.name, f"the job {job.name}") for each in job.outputs]
        for name, origin in (*made, *((each.name, each.from_work) for each in job.inputs if each.from_work)):
            if origins.setdefault(name, origin) != origin:
                yield f'{prefix}The artifact "{name}" comes from both {origins[name]} and {origin}. Rename one.'


def _faults(job: Job) -> Iterator[str]:
    if len({each.name for each in job.outputs}) < len(job.outputs):
        yield "Two of its outputs have the same name. Rename one."
    given = {_plain(each.path) for each in job.inputs} | {_plain(each.path) for each in job.blobs}
    for output in () if captured(job) else job.outputs:
        if output.archive or _plain(output.path) in given:
            yield (
                f'Several tasks share the output "{output.name}" as a folder, so it can be neither archived nor at the '
                "path of an input or a blob. Change that, or run one task."
            )
    for path in (*given, *(_plain(each.path) for each in job.outputs)):
        if path == "/" or path.startswith(JOB_INSIDE) or PurePosixPath(path).parts[1:2] in (("proc",), ("sys",)):
            yield f"No artifact or blob can be at {path}, which is gpuyard's or the system's own. Choose another path."
    for blob in job.blobs:
        # Imported here, so that a job without blobs does not wait for it to load.
        from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs import access

        try:
            access.access_for(blob.url, {})
            access.check_container(blob.container)
        except GpuyardError as error:
            yield str(error)


def secrets(run: Run) -> dict[str, tuple[str, ...]]:
    """Return Request.secrets. The secrets for blobs lie outside of all that the container sees."""
    files = {f"jobs/{job.name}/secrets.sh": for_command(job).secrets for job in run.jobs}
    files |= {f"storage/{job.name}/secrets.sh": transfer_secrets(job) for job in run.jobs}
    return {path: names for path, names in files.items() if names}


def files(run: Run, finder: str | None = None) -> dict[str, str]:
    """`finder` is shell text that sets $_python, in place of the usual search."""
    finder = finder or program.python_finder()
    texts = {f"storage/{job.name}/storage.sh": _storage_script(job, finder) for job in run.jobs if is_used(job)}
    if texts:
        # No job's name starts so.
        texts["storage/_host.sh"] = _fragment("host.sh")
    return texts | {f"jobs/{job.name}/capture.sh": _capture_script(job) for job in run.jobs if captured(job)}


def programs(run: Run) -> dict[str, str]:
    """Further files of a real submission. shell.encoded turns each back into its bytes."""
    return {"blobs.pyz": program.as_file("programs.azure_blobs.main")} if any(job.blobs for job in run.jobs) else {}


def preparation(run: Run) -> list[str]:
    """Lines for submit.sh."""
    shared = [each.name for job in run.jobs if not captured(job) for each in job.outputs]
    lines = [f"mkdir -p artifacts/{name}/{name} || exit" for name in shared]
    if earlier := {each.name: each.from_work for job in run.jobs for each in job.inputs if each.from_work}:
        lines += [
            ". storage/_host.sh",
            *(f"_adopt {name} {shell.path(work)} || exit" for name, work in earlier.items()),
        ]
    if any(job.blobs for job in run.jobs):
        lines.append(f"unset {' '.join(login_variables())}")
    return lines


def box(record: Record, job: Job) -> str:
    """Return shell text for the path of this attempt's folder `box`."""
    return f"{shell.word(f'{record.work}/storage/{job.name}/')}{_TRY}/box"


def mounts(record: Record, job: Job) -> dict[str, str]:
    """The source of each mount point, as shell text. All are writable."""
    if not is_used(job):
        return {}
    own = box(record, job)
    sources = {INSIDE: own}
    sources |= {_plain(each.path): f"{own}/in/{number}/{each.name}" for number, each in enumerate(job.inputs)}
    sources |= {_plain(each.path): f"{own}/blobs/{number}" for number, each in enumerate(job.blobs)}
    for each in () if captured(job) else job.outputs:
        sources[_plain(each.path)] = shell.word(f"{record.work}/artifacts/{each.name}/{each.name}")
    return sources


def capture_lines(job: Job, passes_signals_on: bool) -> list[str]:
    """Return the task's lines that capture its artifacts. `passes_signals_on`: only its first process gets any."""
    if not captured(job):
        return []
    signal = job.checkpoint.signal if job.checkpoint else ""
    return [
        'if [ -z "${GPUYARD_CAPTURED:-}" ]; then',
        f"    _pass_on='{'yes' * passes_signals_on}' _checkpoint={shell.word(signal)}",
        f"    . {JOB_INSIDE}/capture.sh",
        "fi",
        "unset GPUYARD_CAPTURED",
    ]


def written_to(job: Job) -> list[str]:
    """The paths of the outputs that are captured."""
    return [_plain(each.path) for each in captured(job)]


def _plain(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def _fragment(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _capture_script(job: Job) -> str:
    calls = [f'    "$1" {each.name} {shell.word(_plain(each.path))}' for each in job.outputs]
    return "\n".join(
        ["#!/bin/sh", "# shellcheck disable=SC2154", "_each_output() {", *calls, "}", _fragment("capture.sh")]
    )


def _storage_script(job: Job, finder: str) -> str:
    before = [f"_give {number} {each.name}" for number, each in enumerate(job.inputs)]
    uploads = []
    points = [*(each.path for each in job.inputs), *(each.path for each in job.blobs)]
    points += [*(each.target for each in job.mounts), *(each.path for each in job.outputs if not captured(job))]
    points += [job.code.path] if job.code else []
    for number, blob in enumerate(job.blobs):
        top = _plain(blob.path) + "/"
        covered = [path.removeprefix(top) for path in map(_plain, points) if path.startswith(top)]
        words = f"{number} {shell.words([blob.url, blob.container, *covered])}"
        before.append(f"_blobs download {words}")
        uploads.append(f'_blobs "$1" {words} || _lost=1')
    keep = [f"_keep {each.name}{' archive' * each.archive}" for each in captured(job)]
    return "\n".join(
        [
            "#!/bin/sh",
            "# storage.sh before, or storage.sh after EXIT_CODE",
            'cd "${0%/*}/../.." && . storage/_host.sh || exit',
            f"_job=storage/{job.name} _try=storage/{job.name}/{_TRY}",
            *(
                [f"unset {' '.join(login_variables())}", f'_name_python() {{\n{finder}\necho "$_python"\n}}']
                if job.blobs
                else []
            ),
            "_inputs() {\n    " + " &&\n    ".join(before or [":"]) + "\n}",
            "_uploads() {\n    " + "\n    ".join(uploads or [":"]) + "\n}",
            "_outputs() {\n    " + " &&\n    ".join(["_was_captured", *keep] if keep else [":"]) + "\n}",
            '"_$1" "${2:-}"',
            "",
        ]
    )
