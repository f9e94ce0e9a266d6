"""Bring a run's results here, from the bucket or from its target, and only once they are checked."""

import contextlib
import filecmp
import hashlib
import os
import re
import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.buckets import Store
from gpuyard.client import origin
from gpuyard.client.backup import archive, bucket, sync
from gpuyard.client.backup.bucket import Stored
from gpuyard.client.backup.gather import gather, has_ended, is_active, never_started, omissions, recorded_status
from gpuyard.client.backup.merge import Merge
from gpuyard.client.backup.mle_protocol import import_configured
from gpuyard.client.client import Client
from gpuyard.config import Settings
from gpuyard.core.records import Record
from gpuyard.log import logger

BUCKET, CLUSTER = "bucket", "cluster"
# In a run's folder. It is no event, since it holds for this machine alone.
_MARK = "retrieved"
_HASH_START = re.compile(r"[0-9a-f]{6,64}")


@dataclass(frozen=True)
class Wanted:
    record: Record | None
    # Where it was asked for by its hash.
    zip: Stored | None = None

    @property
    def name(self) -> str:
        return self.record.id if self.record else self.zip.hash[:12] if self.zip else ""


@dataclass(frozen=True)
class Retrieved:
    id: str | None
    folder: str
    source: str
    hash: str | None
    final: bool


class Retriever:
    def __init__(self, client: Client, settings: Settings, source: str | None) -> None:
        """Without a `source`, the target and the bucket are each tried if the other fails."""
        self._client, self._settings, self._source = client, settings, source

    def find(self, text: str) -> Wanted:
        """Take a run's id, its start or end, an imported run's number, or a hash or its start."""
        text = text.strip().lower()
        import_configured(self._client.records, self._settings)
        # The bucket may know of a run, a zip or a second match that this machine does not.
        if self._source != CLUSTER or not self._matches(text):
            self._catch_up()
        found = self._matches(text)
        if not found and _HASH_START.fullmatch(text) and not isinstance(store := self._store, GpuyardError):
            names = map(bucket.ZIP.fullmatch, store.list(bucket.RESULTS + text))
            found = [Wanted(None, Stored(name[1])) for name in names if name]
        if len(found) > 1:
            raise GpuyardError(
                f'"{text}" fits {len(found)} runs, such as {found[0].name} and {found[1].name}. Give more.'
            )
        if not found:
            where = (
                f"here. {self._store}".rstrip(".") if isinstance(self._store, GpuyardError) else "here or in the bucket"
            )
            raise GpuyardError(f'There is no run or hash "{text}" {where}. `gpuyard list` shows the runs.')
        return found[0]

    def all_new(self, problems: list[str]) -> list[Wanted]:
        """The runs that have ended, and whose results this machine has not had and can get."""
        import_configured(self._client.records, self._settings)
        self._catch_up()
        if isinstance(store := self._store, GpuyardError) and self._source != CLUSTER and self._settings.backup.url:
            problems.append(str(store))
        names = store.list(bucket.RESULTS) if not isinstance(store, GpuyardError) and self._source != CLUSTER else {}
        records = [each for each in sync.loaded(self._client, problems) if not (each.folder / _MARK).exists()]
        wanted = []
        for record, status in sync.current(self._client, records, problems):
            if not status or not has_ended(status) or record.run.is_interactive:
                continue
            on_target = self._source != BUCKET and not origin.out_of_reach(record) and not never_started(status)
            if on_target or any(each.name in names for each in bucket.stored(record)):
                wanted.append(Wanted(record))
        return wanted

    def retrieve(self, wanted: Wanted, destination: Path) -> Retrieved:
        if os.path.lexists(destination) and not destination.is_dir():
            raise GpuyardError(f"{destination} is not a folder. Choose another with -o.")
        record, failures = wanted.record, list[str]()
        zips = [wanted.zip] if wanted.zip else bucket.stored(record) if record else []
        # None is the target, which may have more than a zip that is not final, or was cleared of secrets.
        final = [each for each in zips if (each.settled and not each.changed) or wanted.zip]
        attempts: list[Stored | None] = [*final, None, *(each for each in zips if each not in final)]
        attempts = [
            each for each in attempts if (self._source != CLUSTER if each else record and self._source != BUCKET)
        ]
        for attempt in attempts:
            if failures:
                logger.warning(f"{failures[-1]} Trying the {BUCKET if attempt else CLUSTER}.")
            try:
                return self._attempt(record, attempt, destination, is_last=attempt == attempts[-1])
            except _InTheWay:
                raise
            except GpuyardError as error:
                failures.append(str(error))
        if not failures and not record:
            failures.append("No run is known to have this hash, so only the bucket has it. Leave out --from.")
        nothing = "No backup of it is on record. With use_results_storage, `gpuyard sync` stores it once it has ended."
        raise GpuyardError(f"{wanted.name} was not retrieved. {failures[-1] if failures else nothing}")

    def _attempt(self, record: Record | None, zipped: Stored | None, destination: Path, is_last: bool) -> Retrieved:
        # On the destination's own file system, so that the last step is a rename.
        with bucket.scratch(destination if destination.is_dir() else destination.parent) as scratch:
            whole = scratch / "results"
            if zipped:
                final = self._from_bucket(zipped, scratch / "results.zip", whole)
                # A zip of the first format does not tell.
                for words in (omitted := omissions(record) if record and final else []):
                    logger.warning(f"the backup is incomplete. {words}")
                final, settled = final and not omitted, final or (zipped.settled and not zipped.changed)
            else:
                assert record
                final, settled = self._from_cluster(record, whole, is_last)
            _move_in(whole, destination)
        if not final:
            logger.warning("these results may not be whole: the run's end is unknown, or a part is missing.")
        if record and settled:
            with contextlib.suppress(OSError):
                (record.folder / _MARK).touch()
        source = BUCKET if zipped else CLUSTER
        return Retrieved(
            record.id if record else None, str(destination), source, zipped.hash if zipped else None, final
        )

    def _from_bucket(self, zipped: Stored, file: Path, whole: Path) -> bool:
        if isinstance(store := self._store, GpuyardError):
            raise store
        digest, place = hashlib.sha256(), f"{store.url}/{zipped.name}"
        with file.open("xb") as copy:
            for chunk in store.get(zipped.name):
                digest.update(chunk)
                copy.write(chunk)
        if bucket.SHA256.fullmatch(zipped.hash) and digest.hexdigest() != zipped.hash:
            raise GpuyardError(f"{place} is damaged: its SHA-256 is {digest.hexdigest()}. Remove it, and sync again.")
        return archive.unpack(file, whole, place)

    def _from_cluster(self, record: Record, whole: Path, is_last: bool) -> tuple[bool, bool]:
        """Return whether the results are whole and final, and whether they are all that there will ever be."""
        if why := origin.out_of_reach(record):
            raise GpuyardError(f"Its target cannot be asked: {why}.")
        status = recorded_status(record) or self._client.status(record)
        if not status.reached:
            raise GpuyardError(f"Its target does not answer: {status.deciding.reason.rstrip('.')}.")
        if is_active(status):
            raise GpuyardError(f"It is still {status.state}. For what it has written so far: gpuyard fetch {record.id}")
        gaps = gather(self._client, record, whole)
        if gaps.lost and not is_last:
            # A zip dates from before the loss.
            raise GpuyardError(" ".join(gaps.lost))
        for gap in gaps.all:
            logger.warning(gap)
        return has_ended(status) and not gaps.all, has_ended(status) and not gaps.lost

    def _matches(self, text: str) -> list[Wanted]:
        ids = list(self._client.records.ids())
        if text in ids:
            return [Wanted(self._client.records.load(text))]
        by_id = [each for each in ids if text and (each.startswith(text) or each.endswith(text))]
        by_number, by_hash = list[Wanted](), dict[str, Wanted]()
        for record in sync.loaded(self._client, []) if text.isdecimal() or _HASH_START.fullmatch(text) else ():
            if record.run.labels.get("mle_id") == text:
                by_number.append(Wanted(record))
            if _HASH_START.fullmatch(text):
                by_hash |= {z.hash: Wanted(record, z) for z in bucket.stored(record) if z.hash.startswith(text)}
        # A small number is no part of an id, although every id starts with a 2.
        if by_number or (text.isdecimal() and len(text) < 5):
            return by_number
        return [*(Wanted(self._client.records.load(each)) for each in by_id), *by_hash.values()]

    @cached_property
    def _store(self) -> Store | GpuyardError:
        try:
            return bucket.connect(self._settings, quick=self._source != BUCKET)
        except GpuyardError as error:
            return error

    def _catch_up(self) -> None:
        """What is on this machine may well do without."""
        if isinstance(store := self._store, GpuyardError):
            if self._source == BUCKET:
                raise store
            return
        merge, problems = Merge(self._client.records, store), []
        try:
            merge.look()
            merge.pull()
            sync.import_from(store, self._client, self._settings)
        except GpuyardError as error:
            problems.append(str(error))
        for problem in (*merge.problems.values(), *problems):
            logger.warning(problem)


class _InTheWay(GpuyardError):
    """No other source would fare better."""


def _move_in(whole: Path, destination: Path) -> None:
    """Move a finished folder into place. One that exists gets what it lacks, and only if nothing in it differs."""
    if not os.path.lexists(destination):
        whole.rename(destination)
        return
    missing, differing, waiting = [], [], [path.relative_to(whole) for path in whole.iterdir()]
    while waiting:
        name = waiting.pop()
        ours, theirs = whole / name, destination / name
        kind = stat.S_IFMT(ours.lstat().st_mode)
        if not os.path.lexists(theirs):
            missing.append(name)
        elif kind != stat.S_IFMT(theirs.lstat().st_mode):
            differing.append(name)
        elif kind == stat.S_IFDIR:
            waiting += [name / child for child in os.listdir(ours)]
        elif not (ours.readlink() == theirs.readlink() if kind == stat.S_IFLNK else filecmp.cmp(ours, theirs, False)):
            differing.append(name)
    if differing:
        raise _InTheWay(
            f"{destination} has {len(differing)} of the files with other content, such as {str(min(differing))!r}. "
            "Nothing was changed. Choose another folder with -o."
        )
    for name in missing:
        (whole / name).rename(destination / name)
