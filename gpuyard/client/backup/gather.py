"""Copy all that a run has left on its target into a new folder, and check it by checksums that were made there."""

import calendar
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.base import LOG_GAP_LINE, OutputIncomplete, UploadsOutput
from gpuyard.backends.registry import BACKENDS, has, load
from gpuyard.client import artifacts, origin
from gpuyard.client.backup.bucket import sha256
from gpuyard.client.client import Client
from gpuyard.client.snapshots import retrieval
from gpuyard.core import shell
from gpuyard.core.history import History
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered
from gpuyard.core.status import RunStatus, State, TaskKey, TaskStatus
from gpuyard.target import snapshot_writes, work_folder
from gpuyard.target.artifacts import captured
from gpuyard.target.extract import extract
from gpuyard.target.transports import Local, Transport

# Below the results, for what the jobs did not write there themselves.
EXTRAS = ".gpuyard"
# Prints "HASH  NAME\0" for each file. BusyBox and macOS lack the quick way.
_SUMS = """
if sha256sum -z /dev/null > /dev/null 2>&1; then exec sha256sum -z "$@"; fi
command -v sha256sum > /dev/null && _sum=sha256sum || _sum='shasum -a 256'
for _file; do _line=$($_sum < "$_file") || exit; printf '%s  %s\\000' "${_line%% *}" "$_file"; done"""


class Gone(GpuyardError):
    """The target answers, and no longer has the run's work folder."""


@dataclass
class Gaps:
    """What a copy of a run's results lacks, each as a sentence."""

    # Another copy, or a later try, may have these.
    lost: list[str] = field(default_factory=list)
    # No copy can have these.
    omitted: list[str] = field(default_factory=list)

    @property
    def all(self) -> list[str]:
        return [*self.lost, *self.omitted]

    def left_out(self, warning: str) -> None:
        """Take the warning about a file that was not fetched. A pipe or a device holds no result."""
        if not warning.endswith("it is a device or a pipe."):
            self.omitted.append(warning)


def omissions(record: Record) -> list[str]:
    """Return the omissions that the record alone shows."""
    backend, omitted = record.target.backend, []
    own = {each.name for job in record.run.jobs for each in job.outputs}
    names = sorted(own.union(*artifacts.earlier(record).values()))
    if names and not has(backend, "work_folder"):
        omitted.append(f"The artifacts are only in the cluster's artifact repository: {', '.join(names)}.")
    incidental = {job.name for job in record.run.jobs if job.incidental}
    if backend in BACKENDS and isinstance(loaded := load(Local(), record.target), UploadsOutput):
        for task in History.of(record).ended.values():
            if task.job not in incidental and loaded.lacks_output(task):
                omitted.append(f"The output of {task.label} may lack files: {task.reason.rstrip('.')}.")
    return omitted


def has_ended(status: RunStatus) -> bool:
    return all(task.state.ended for task in status.essential)


def is_active(status: RunStatus) -> bool:
    return any(task.state.active for task in status.essential)


def recorded_status(record: Record) -> RunStatus | None:
    """The status of a run whose end is on record, which takes no question to its target."""
    history = History.of(record)
    incidental = {job.name for job in record.run.jobs if job.incidental}
    if any(job not in incidental for job, _ in history.open_tasks):
        return None
    return RunStatus(tuple(history.ended.values()), incidental=frozenset(incidental))


def never_started(status: RunStatus) -> bool:
    return has_ended(status) and not any(task.nodes or task.exit_code is not None for task in status.tasks)


def fetched_copy(record: Record) -> Path | None:
    """The folder to which the end of an experiment has brought its results."""
    if folder := record.run.labels.get("results_dir"):
        mark = Path(folder, "run_id")
        # The mark is made ahead of the fetch, and the ranking after it.
        if (
            os.path.isfile(Path(folder, "ranking.json"))
            and os.access(mark, os.R_OK)
            and mark.read_bytes().strip() == record.id.encode()
        ):
            return Path(folder)
    return None


def gather(
    client: Client,
    record: Record,
    folder: Path,
) -> Gaps:
    if why := origin.out_of_reach(record):
        raise GpuyardError(f"The target of {record.id} cannot be asked: {why}.")
    folder.mkdir()
    gaps = Gaps(omitted=omissions(record))
    if not has(record.target.backend, "work_folder"):
        _through_backend(client, record, folder, gaps)
        return gaps
    transport = client.transport(record.target)
    there = transport.execute(f"[ ! -d {shell.word(record.work)} ] || echo there")
    if b"there" not in work_folder.checked(there, f"reach the target of {record.id}"):
        raise Gone(f"The work folder of {record.id} is gone: {record.work}.")
    for job, place in _outputs(record, folder).items():
        placed = client.fetch(record, job, place, gaps.left_out)
        sums = _sums(transport, record, work_folder.output_folder(record, job), "find .")
        sums |= _written_sums(transport, record, job)
        _compare({placed.get(name, name): digest for name, digest in sums.items()}, place)
    left_out = "".join(f" ! -path {shell.word(f'./{job.name}/*')}" for job in record.run.jobs if job.incidental)
    find, logs = f"find . -maxdepth 2 -name 'output*.log'{left_out}", folder / EXTRAS / "logs"
    if sums := _sums(transport, record, f"{record.work}/jobs", find):
        pack = shell.words(["sh", "-c", f"{find} -type f | tar -cf - -T -"])
        extract(work_folder.packed(transport, record, f"{record.work}/jobs", "the logs", pack), logs, gaps.left_out)
        _compare(sums, logs)
    own, earlier = [each.name for job in record.run.jobs for each in job.outputs], artifacts.earlier(record)
    for work, names in {record.work: own, **earlier}.items():
        _artifacts(transport, record, work, names, folder / EXTRAS / "artifacts", gaps)
    for work, names in earlier.items():
        for name in sorted({*names} - artifacts.whole_artifacts(transport, work, names)):
            gaps.omitted.append(
                f'{work} has lost all or part of the artifact "{name}". That run\'s backup may have it.'
            )
    gaps.lost += _purged(transport, record, logs)
    return gaps


def _purged(transport: Transport, record: Record, logs: Path) -> list[str]:
    """A site's purge of old files leaves the folders, and checksums of what is left agree."""
    jobs = {job.name: job for job in record.run.jobs if not job.incidental and not record.run.is_interactive}
    done = [task for task in History.of(record).ended.values() if task.job in jobs and task.exit_code == 0]
    done = [task for task in done if task.state == State.SUCCEEDED]
    listing = transport.execute(f"ls {shell.word(record.work)}/results 2> /dev/null || :")
    there = os.fsdecode(work_folder.checked(listing, "look for the output")).split()
    lost = []
    if made := {each.name for job in {task.job for task in done} for each in captured(jobs[job])}:
        whole = artifacts.whole_artifacts(transport, record.work, made)
        lost += [f'all or part of the artifact "{name}"' for name in sorted(made - whole)]
    lost += [f"the output folder of {job}" for job in sorted({jobs[task.job].owner for task in done} - {*there})]
    lost += [f"the log of {task.label}" for task in done if not _log_file(logs, task.key).exists()]
    return [f"{record.work} has lost files, as after a purge of old ones: {', '.join(lost[:3])}."] if lost else []


def _log_file(logs: Path, task: TaskKey) -> Path:
    return logs / work_folder.log_name(task).removeprefix("jobs/")


def _outputs(record: Record, folder: Path) -> dict[str, Path]:
    owners = [job.name for job in record.run.jobs if not job.shares and not job.incidental]
    return {job: folder / job if len(owners) > 1 else folder for job in owners}


def _artifacts(transport: Transport, record: Record, work: str, names: list[str], folder: Path, gaps: Gaps) -> None:
    """Copy artifacts as they are kept, packed or not. One that has lost files to a purge is still worth having."""
    for name in sorted(names and artifacts.has_artifacts(transport, work, names)):
        place = f"{work}/artifacts/{name}"
        for form in (name, f"{name}.tar.gz"):
            path = shell.word(f"./{form}")
            if sums := _sums(transport, record, place, f"find . \\( -path {path} -o -path {path}'/*' \\)"):
                extract(work_folder.packed(transport, record, place, name, f"tar -cf - {path}"), folder, gaps.left_out)
                _compare(sums, folder, form)
                break


def _through_backend(client: Client, record: Record, folder: Path, gaps: Gaps) -> None:
    """Kubernetes and Compute Engine have no shell to ask once the job is over."""
    for name, place in _outputs(record, folder).items() if has(record.target.backend, "output") else ():
        try:
            client.fetch(record, name, place, gaps.left_out)
        except OutputIncomplete as error:
            gaps.lost.append(str(error))
    moment = calendar.timegm(time.strptime(record.id[:8], "%Y%m%d"))
    for task in [(job.name, index) for job in record.run.jobs if not job.incidental for index in job.indices]:
        path = _log_file(folder / EXTRAS / "logs", task)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("wb") as file:
                file.writelines(client.log(record, *task))
        except NotAnswered:
            raise
        except GpuyardError as error:
            gaps.lost.append(str(error))
        with path.open("rb") as file:
            if any(line.startswith(LOG_GAP_LINE.encode()) for line in file):
                gaps.omitted.append(f"The log of {TaskStatus(*task, State.UNKNOWN).label} may lack lines.")
        # So that the same results have the same hash.
        os.utime(path, (moment, moment))


def _sums(transport: Transport, record: Record, place: str, find: str) -> dict[str, str]:
    command = f"{find} -type f -exec sh -c {shell.word(_SUMS)} sh {{}} +"
    return _parsed(work_folder.packed(transport, record, place, "the checksums", command))


def _written_sums(transport: Transport, record: Record, job: str) -> dict[str, str]:
    """Return the checksums of what the job wrote in its snapshot, by the names under which it is fetched."""
    each = f'[ $# = 0 ] || find "$@" -type f -exec sh -c {shell.word(_SUMS)} sh {{}} +'
    listing = retrieval.fed_to(transport, record, job, ["xargs", "-0", "sh", "-c", each, "sh"])
    return {f"{snapshot_writes.SHARED}/{name}": digest for name, digest in _parsed(listing).items()}


def _parsed(chunks: Iterable[bytes]) -> dict[str, str]:
    listing = b"".join(chunks)
    return {os.fsdecode(line[68:]): line[:64].decode(errors="replace") for line in listing.split(b"\0") if line}


def _compare(theirs: dict[str, str], folder: Path, only: str = "") -> None:
    start = folder / only
    paths = [start, *(Path(parent, name) for parent, _, names in os.walk(start) for name in names)]
    ours = {str(path.relative_to(folder)): sha256(path) for path in paths if path.is_file() and not path.is_symlink()}
    if wrong := sorted({name for name, _ in ours.items() ^ theirs.items()}):
        raise GpuyardError(
            f"{len(wrong)} of the files differ from the target's checksums, such as {wrong[0]!r}. "
            "They were damaged on the way, or something still writes there. Try again."
        )
