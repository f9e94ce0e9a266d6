"""Folders that are not one job's alone: those that jobs share, and those that a run takes over from an earlier one."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.registry import has
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.run import Run
from gpuyard.target import work_folder
from gpuyard.target.transports import Transport

# Through a link that still led into the earlier run, a job would change that run's files.
_RELINK = """\
_old=$1 _new=$2; shift 2
for _link; do
    _to=$(readlink "$_link") || exit
    case $_to in "$_old" | "$_old"/*) rm "$_link" && ln -s "$_new${_to#"$_old"}" "$_link" || exit ;; esac
done"""


def with_shared_code(run: Run) -> Run:
    """A job that shares need not repeat the other's Code."""
    codes = {job.name: job.code for job in run.jobs}
    jobs = (replace(job, code=codes.get(job.shares)) if job.shares and not job.code else job for job in run.jobs)
    return replace(run, jobs=tuple(jobs))


def describe(record: Record) -> list[str]:
    """Say in a dry run what is copied from an earlier run."""
    return [f"First, {old} is copied to {new}." for old, new in _copies(record)]


def take_over(record: Record, transport: Transport, code_paths: Iterable[str]) -> None:
    """Copy the folders of the job that the run continues. `code_paths` are about to be laid over its code."""
    if not (copies := _copies(record)):
        return
    lines = [
        f"[ -d {shell.word(old)} ] || {{ printf '%s is gone.' {shell.word(old)} >&2; exit 1; }}" for old, _ in copies
    ]
    lines.append(f"(umask 077; mkdir -p {shell.word(record.work)}) || exit")
    for old, new in copies:
        lines.append(f"mkdir -p {shell.word(new)} && cp -RPp {shell.word(old + '/.')} {shell.word(new)} || exit")
    for old, new in copies:
        relink = shell.words(["-type", "l", "-exec", "sh", "-c", _RELINK, "sh", old, new])
        lines.append(f"find {shell.words(copy for _, copy in copies)} {relink} {{}} + || exit")
    if (earlier := record.run.continues) and record.run.jobs[0].code:
        old = shell.word(f"{earlier.work}/cksums/{earlier.job}")
        new = shell.word(work_folder.checksums_file(record, record.run.jobs[0].name))
        lines.append(f"[ ! -e {old} ] || {{ mkdir -p {shell.word(record.work)}/cksums && cp {old} {new}; }} || exit")
    if folders := sorted({str(parent) for path in code_paths for parent in PurePosixPath(path).parents[:-1]}):
        # Where a link has become a folder, tar would write through the link.
        lines.append(f"cd {shell.word(copies[-1][1])} || exit")
        lines.append(f'for _path in {shell.words(folders)}; do [ ! -L "./$_path" ] || rm "./$_path" || exit; done')
    # `gpuyard clean` leaves what is older than this, since pre-processing's data may be among it.
    lines.append(f": > {shell.word(record.work)}/taken-over")
    reply = transport.execute("\n".join(lines), timeout=None)
    if reply.code != 0:
        raise GpuyardError(
            f"Could not copy what the earlier run left: {reply.complaint.rstrip('.')}.\n"
            "Nothing was queued. If its folders cannot be had again, start a new run."
        )


def _copies(record: Record) -> list[tuple[str, str]]:
    earlier, first = record.run.continues, record.run.jobs[0]
    if not earlier or not has(record.target.backend, "work_folder"):
        return []
    copies = [(f"{earlier.work}/results/{earlier.job}", work_folder.output_folder(record, first.name))]
    if first.code:
        copies.append((f"{earlier.work}/code/{earlier.job}", work_folder.code_folder(record, first.name)))
    return copies
