"""`gpuyard sync`, and the part of it that happens by itself."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.buckets import Store, Unreachable, read
from gpuyard.client import origin
from gpuyard.client.backup import bucket
from gpuyard.client.backup.gather import Gone, has_ended, is_active, never_started, recorded_status
from gpuyard.client.backup.merge import Merge
from gpuyard.client.backup.mle_protocol import import_configured, import_protocol
from gpuyard.client.backup.upload import keep
from gpuyard.client.client import Client
from gpuyard.config import Settings
from gpuyard.core.records import Record
from gpuyard.core.run import Target
from gpuyard.core.status import RunStatus
from gpuyard.log import logger


@dataclass
class Outcome:
    url: str
    # Files of records, by their names in the bucket.
    sent: list[str] = field(default_factory=list)
    received: list[str] = field(default_factory=list)
    # The hash of each run's results, which a dry run does not know.
    stored: dict[str, str | None] = field(default_factory=dict)
    imported: list[str] = field(default_factory=list)
    # Why a run's results are not in the bucket, where that is no failure of this sync.
    not_stored: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)


def sync(client: Client, settings: Settings) -> Outcome:
    store = bucket.connect(settings)
    merge = Merge(client.records, store, settings.secrets)
    outcome = Outcome(store.url, merge.sent, merge.received)
    merge.look()
    merge.pull()
    import_configured(client.records, settings)
    try:
        outcome.imported = import_from(store, client, settings)
    except GpuyardError as error:
        outcome.problems.append(str(error))
    statuses = current(client, list(loaded(client, outcome.problems)), outcome.problems)
    # Ahead of the results, which may take hours.
    merge.push()
    if settings.backup.store_results:
        names = store.list(bucket.RESULTS)
        for record, status in statuses:
            if _wants_storing(record, status, names, outcome) and status:
                _store(client, settings, store, record, status, outcome)
                merge.push([record.id])
    outcome.problems += merge.problems.values()
    return outcome


def dry_run(client: Client, settings: Settings) -> Outcome:
    """Writes nothing, asks no scheduler, and does without the bucket if need be."""
    outcome, names = Outcome(settings.backup.url or ""), {}
    outcome.assumed.append("no run has ended since it was last asked after")
    try:
        merge = Merge(client.records, store := bucket.connect(settings, quick=True), dry_run=True)
        merge.look()
        names = store.list(bucket.RESULTS)
    except GpuyardError as error:
        if not settings.backup.url:
            raise
        merge = Merge(client.records, None, dry_run=True)
        outcome.assumed.append(f"the bucket is empty. {str(error).rstrip('.')}")
    merge.pull()
    merge.push()
    for record in loaded(client, outcome.problems) if settings.backup.store_results else ():
        if (status := recorded_status(record)) and _wants_storing(record, status, names, outcome):
            outcome.stored[record.id] = None
    outcome.sent, outcome.received = merge.sent, merge.received
    outcome.problems += merge.problems.values()
    return outcome


def in_passing(client: Client, settings: Settings, records: Sequence[Record]) -> list[str]:
    """Return the problems. No scheduler is asked."""
    wanted = settings.backup
    ended = [(record, status) for record in records if wanted.store_results and (status := recorded_status(record))]
    if not ended and not wanted.sync_records:
        return []
    store = bucket.connect(settings, quick=True)
    merge, outcome = Merge(client.records, store, settings.secrets, client.secret_values), Outcome(store.url)
    if wanted.sync_records:
        merge.look()
        merge.push()
        merge.pull()
    for record, status in ended:
        names = {each.name: size for each in bucket.stored(record) if (size := store.size(each.name))}
        if _wants_storing(record, status, names, outcome):
            _store(client, settings, store, record, status, outcome)
            # Without its record, another machine could not find the zip by the run's id.
            merge.look(record.id)
            merge.push([record.id])
    return [*outcome.problems, *outcome.not_stored.values(), *merge.problems.values()]


def import_from(store: Store, client: Client, settings: Settings) -> list[str]:
    """Import mle-toolbox's own protocol, if the bucket has it, and return the new runs' ids."""
    if not (name := settings.backup.protocol_name) or store.size(name) is None:
        return []
    before = set(client.records.ids())
    found = import_protocol(client.records, read(store, name), f"{store.url}/{name}")
    return [record.id for record in found if record.id not in before]


def loaded(client: Client, problems: list[str]) -> Iterator[Record]:
    """Every run that can be read, newest first."""
    for run_id in list(client.records.ids()):
        try:
            recorded_status(record := client.records.load(run_id))
        except GpuyardError as error:
            problems.append(str(error))
        else:
            yield record


def current(client: Client, records: Sequence[Record], problems: list[str]) -> list[tuple[Record, RunStatus | None]]:
    """None is for a run that could not be asked after. A target that fails does not keep the others from it."""
    found = {record.id: recorded_status(record) for record in records}
    by_target: defaultdict[Target, list[Record]] = defaultdict(list)
    for record in records:
        if not found[record.id] and not origin.out_of_reach(record):
            by_target[record.target].append(record)
    for target, asked in by_target.items():
        try:
            answers = client.statuses(asked)
            why = next((each.deciding.reason or "no answer" for each in answers if not each.reached), None)
            found |= {record.id: each for record, each in zip(asked, answers, strict=True) if each.reached}
        except GpuyardError as error:
            why = str(error)
        if why:
            words = f"Could not ask {target.host or target.backend} after {len(asked)} of the runs: {why.rstrip('.')}."
            problems.append(words) if any(map(_is_ours, asked)) else logger.warning(words)
    return [(record, found[record.id]) for record in records]


def _is_ours(record: Record) -> bool:
    """Another machine's cluster need not be within this one's reach."""
    return record.run.labels.get("machine", os.uname().nodename) == os.uname().nodename


def _wants_storing(record: Record, status: RunStatus | None, names: dict[str, int], outcome: Outcome) -> bool:
    there = []
    for each in (each for each in bucket.stored(record) if each.name in names):
        if each.size in (None, names[each.name]):
            there.append(each)
        else:
            found = f"it has {names[each.name]} bytes, not {each.size}"
            outcome.problems.append(f"{outcome.url}/{each.name} is damaged: {found}. If this recurs, remove it.")
    if record.target.backend == origin.IMPORTED or record.run.is_interactive or any(each.settled for each in there):
        return False
    if there and not (status and has_ended(status)):
        return False
    if why := origin.out_of_reach(record):
        outcome.not_stored[record.id] = why
    elif not status or is_active(status):
        outcome.not_stored[record.id] = f"it is still {status.state}" if status else "its target did not answer"
    return record.id not in outcome.not_stored


def _store(
    client: Client,
    settings: Settings,
    store: Store,
    record: Record,
    status: RunStatus,
    outcome: Outcome,
) -> None:
    try:
        if made := keep(client, settings, store, record, has_ended(status)):
            outcome.stored[record.id] = made.hash
            logger.info(f"Stored the results of {record.id} as {store.url}/{made.name}")
    except Unreachable:
        raise
    except GpuyardError as error:
        if not isinstance(error, Gone) and _is_ours(record):
            outcome.problems.append(f"The results of {record.id} were not stored: {error}")
        elif not never_started(status):
            outcome.not_stored[record.id] = str(error)
