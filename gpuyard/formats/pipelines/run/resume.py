"""Find the run to go on from, and decide which stages run again."""

import contextlib
import fcntl
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import capabilities
from gpuyard.client.client import Client
from gpuyard.core import shell
from gpuyard.core.records import Record, default_home
from gpuyard.core.run import Target
from gpuyard.core.status import State
from gpuyard.formats.pipelines.pipeline import Pipeline
from gpuyard.formats.pipelines.run import blobs
from gpuyard.formats.pipelines.run.as_run import Mapper
from gpuyard.formats.pipelines.run.ledger import KIND, Entry, Ledger
from gpuyard.log import logger
from gpuyard.target.work_folder import checked

_ENDS = {
    State.FAILED: "it failed",
    State.CANCELLED: "it was cancelled",
    State.TIMED_OUT: "it timed out",
    State.OUT_OF_MEMORY: "it ran out of memory",
    State.SKIPPED: "it was skipped",
    State.UNKNOWN: "it is not known to have succeeded",
}


@dataclass(frozen=True)
class Earlier:
    id: str
    # Each entry names the run that it belongs to.
    ledger: Ledger
    # By stage.
    states: Mapping[str, State]
    # The versions in which it left its blob containers.
    containers: Mapping[str, int] = field(default_factory=dict)


@contextlib.contextmanager
def turn(name: str, target: Target, resuming: bool) -> Iterator[None]:
    """Lock the pipeline until its run is submitted, so that a resume cannot start the same stages."""
    folder = default_home() / "locks"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    key = hashlib.sha256(ascii((name, _place(target))).encode()).hexdigest()[:16]
    with open(folder / f"pipeline-{key}", "a+b") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB if resuming else fcntl.LOCK_SH)
        except BlockingIOError:
            raise GpuyardError(f'Another gpuyard is starting "{name}" right now. See: gpuyard list') from None
        except OSError:
            # Some network file systems have no locks.
            pass
        yield


def find(client: Client, name: str, target: Target, wanted: str) -> Earlier:
    """Return the run to resume. `wanted` is part of an id, or "" for the newest run on the target."""
    record = client.records.find(wanted) if wanted else None
    if record:
        Ledger.of(record)
        if record.run.name != name:
            raise GpuyardError(f'Run {record.id} is of the pipeline "{record.run.name}", and this file is "{name}".')
        if _place(record.target) != _place(target) and not _sees(client, target, record):
            raise GpuyardError(f"Run {record.id} ran elsewhere. To resume it, give {_flags(record.target)}.")
    places = {_place(target), _place(record.target if record else target)}
    newer, elsewhere = [], None
    for other in _runs_of(client, name, record.id if record else ""):
        if _place(other.target) not in places:
            elsewhere = elsewhere or other
        elif not wanted:
            record = other
            break
        else:
            newer.append(other)
    if not record:
        advice = _other_run(elsewhere, target) if elsewhere else "Start it first."
        raise GpuyardError(f'"{name}" has no run to resume with {_flags(target)}. {advice}')
    if elsewhere:
        logger.warning(f'"{name}" has a newer run than {record.id}. {_other_run(elsewhere, target)}')
    # A newer run may be at work on the very same stages.
    status, *_ = statuses = client.statuses([record, *newer])
    for each, found in zip([record, *newer], statuses, strict=True):
        if not found.reached:
            raise GpuyardError(f"Run {each.id} may still be active, and cannot be asked: {found.deciding.reason}")
        # With its work folder damaged, a run is unknown even while its stages go on.
        if found.state.active or (not all(task.state.ended for task in found.tasks) and client.has_leftovers(each)):
            raise GpuyardError(
                f"Run {each.id} is still active, and no stage is to run twice. "
                f"First see it end with `gpuyard status --wait {each.id}`, or stop it with `gpuyard cancel {each.id}`."
            )
    ledger, ends = Ledger.of(record), {task.job: task.state for task in status.tasks}
    states = {stage: State.SUCCEEDED if entry.run else ends[entry.job] for stage, entry in ledger.stages.items()}
    stages = {
        stage: entry if entry.run else replace(entry, run=record.id, work=record.work)
        for stage, entry in ledger.stages.items()
    }
    containers = blobs.as_left(ledger.containers, record.work, client, target)
    return Earlier(record.id, replace(ledger, stages=stages), states, containers)


def _may_be_the_same(one: Target, other: Target) -> bool:
    """Whether two targets may be one machine under two names, such as ssh://USER@ADDRESS:PORT."""
    return one.backend == other.backend and capabilities(one.backend).work_folder


def _sees(client: Client, target: Target, record: Record) -> bool:
    """Whether the target has the run's work folder, which is named for the run and so identifies it."""
    if not _may_be_the_same(target, record.target):
        return False
    reply = client.transport(target).execute(f"if [ -d {shell.path(record.work)} ]; then echo there; fi")
    return b"there" in checked(reply, f"look for {record.work}").split()


def _other_run(other: Record, target: Target) -> str:
    advice = f" If that is the same place, give --resume {other.id}." if _may_be_the_same(other.target, target) else ""
    return f"Run {other.id} was started with {_flags(other.target)}.{advice}"


def _runs_of(client: Client, name: str, after: str) -> Iterator[Record]:
    """Yield the pipeline's runs that are newer than `after`, newest first."""
    for run_id in client.records.ids():
        if run_id <= after:
            return
        try:
            record = client.records.load(run_id)
        except GpuyardError as error:
            logger.warning(error)
            continue
        if (record.run.kind, record.run.name) == (KIND, name):
            yield record


def _place(target: Target) -> Target:
    """Return the target without its folder, which may differ: a record has its work folder's full path."""
    return replace(target, folder=None)


def _flags(target: Target) -> str:
    given = {name.replace("_", "-"): value for name, value in vars(_place(target)).items() if value}
    return " ".join(f"--{'clusters' if name == 'cluster' else name} {value}" for name, value in given.items())


def reasons(pipeline: Pipeline, mapper: Mapper, now: Ledger, earlier: Earlier, gone: Collection[str]) -> dict[str, str]:
    """Why each stage that has to run does, in the pipeline's order. `gone` are names of artifacts. Pure."""
    before = earlier.ledger
    known = before.image_id and now.image_id
    same_image = before.image_id == now.image_id if known else before.image == now.image
    rebuilt = [] if same_image else ["image" if now.image else "code"]
    stages = {stage.name: stage for stage in pipeline.stages}
    later: defaultdict[str, list[str]] = defaultdict(list)
    read = {each.name for stage in pipeline.stages for each in stage.inputs}
    why = {}
    for name, stage in stages.items():
        for need in mapper.needs(stage):
            later[need].append(name)
        # One that only kept stages read may be gone: nothing needs it.
        lost = [each.name for each in stage.outputs if each.name in gone and each.name not in read]
        doubts = (blobs.doubt(each, mapper, earlier.containers, now.containers) for each in stage.blobs)
        if name not in before.stages:
            why[name] = "it is new"
        elif earlier.states[name] != State.SUCCEEDED:
            why[name] = _ENDS[earlier.states[name]]
        elif changed := _changes(before.stages[name], now.stages[name]) + rebuilt:
            why[name] = f"its {' and '.join(changed)} changed"
        elif not known and "@sha256:" not in now.image:
            why[name] = "its image is not known to be the same build"
        elif doubt := next(filter(None, doubts), ""):
            why[name] = doubt
        elif lost:
            why[name] = f'its artifact "{lost[0]}" is gone'
    waiting = list(reversed(why))
    while waiting:
        name = waiting.pop()
        more = dict.fromkeys(later[name], f'it depends on "{name}", which runs again')
        for each in stages[name].inputs:
            if each.name in gone:
                more[mapper.producers[each.name]] = f'its artifact "{each.name}" is gone'
        for other, words in more.items():
            if other not in why:
                why[other] = words
                waiting.append(other)
    return {name: why[name] for name in stages if name in why}


def _changes(before: Entry, now: Entry) -> list[str]:
    return [key for key, digest in now.digests.items() if before.digests.get(key) != digest]
