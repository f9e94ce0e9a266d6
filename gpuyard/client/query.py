"""Find runs by what their records say."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.history import History
from gpuyard.core.records import Record, Records
from gpuyard.core.status import RunStatus, State
from gpuyard.frozen import frozen
from gpuyard.log import logger

# A filter on the state has to ask the schedulers, which it does once for this many runs.
_PAGE = 500


@frozen
class Filter:
    """A run has to pass every part. Of several values in one part, any will do."""

    kinds: Sequence[str] = ()
    backends: Sequence[str] = ()
    states: Sequence[State] = ()
    # Parts of the text, in any letter case.
    name: str | None = None
    purpose: str | None = None
    project: str | None = None
    config: str | None = None
    host: str | None = None
    # Its start.
    commit: str | None = None
    seed: int | None = None
    since: datetime | None = None
    until: datetime | None = None

    def passes(self, record: Record) -> bool:
        """All but the state and the time."""
        run, labels = record.run, record.run.labels
        texts = [(self.name, run.name), (self.host, record.target.host)]
        texts += [(getattr(self, label), labels.get(label)) for label in ("purpose", "project", "config")]
        return (
            (not self.kinds or run.kind in self.kinds)
            and (not self.backends or record.target.backend in self.backends)
            and all(part.casefold() in (text or "").casefold() for part, text in texts if part)
            and labels.get("git_commit", "").startswith((self.commit or "").lower())
            and (self.seed is None or self.seed in seeds(record))
        )


def seeds(record: Record) -> list[int]:
    words = record.run.labels.get("seeds", "").split(",")
    return [int(word) for word in words if word.strip().removeprefix("-").isdecimal()]


def newest(
    client: Client, wanted: Filter, limit: int | None, check: Callable[[Record], object]
) -> list[tuple[Record, RunStatus]]:
    """`check` raises GpuyardError for a record that cannot be shown. One such does not hide the others."""
    records = _passing(client.records, wanted, check)
    found: list[tuple[Record, RunStatus]] = []
    while page := list(itertools.islice(records, _PAGE if wanted.states else limit)):
        pairs = zip(page, client.statuses(page), strict=True)
        found += [pair for pair in pairs if not wanted.states or pair[1].state in wanted.states]
        if limit and len(found) >= limit:
            break
    return found[:limit]


def _passing(records: Records, wanted: Filter, check: Callable[[Record], object]) -> Iterator[Record]:
    since, until = (each and f"{each.astimezone(UTC):%Y%m%d-%H%M%S}" for each in (wanted.since, wanted.until))
    for run_id in records.ids():
        if since and run_id < since:
            return
        if until and run_id >= until:
            continue
        try:
            if wanted.passes(record := records.load(run_id)):
                History.of(record)
                check(record)
                yield record
        except GpuyardError as error:
            logger.warning(error)
