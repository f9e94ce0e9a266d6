"""Make this machine's records and the bucket's the union of both.

A record's files never change, and each has a name of its own. So no write depends on what is there, and none is lost.
"""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic, versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.buckets import Store, Unreachable, read
from gpuyard.client import origin
from gpuyard.client.backup.bucket import RECORDS
from gpuyard.client.backup.secrecy import Secrets
from gpuyard.core.history import History
from gpuyard.core.records import FORMAT, Record, Records, parsed
from gpuyard.core.run import Run

_RUN = "run.json"
_NAME = re.compile(
    rf"{RECORDS}([0-9]{{8}}-[0-9]{{6}}-[0-9]{{3}}[a-z2-7]{{5}})/(run\.json|events/\w[\w.-]{{0,200}}\.json)", re.ASCII
)
_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_AT_ONCE = 8


@dataclass
class Merge:
    records: Records
    # None stands for an empty bucket, in a dry run.
    store: Store | None
    # The config's.
    secrets: Sequence[str] = ()
    # Values of the runs' secrets that this shell does not have.
    variables: Mapping[str, str] = field(default_factory=dict)
    dry_run: bool = False
    sent: list[str] = field(default_factory=list)
    received: list[str] = field(default_factory=list)
    # By the file's name, so that a second pass names none twice.
    problems: dict[str, str] = field(default_factory=dict)
    _theirs: dict[str, int] = field(default_factory=dict)
    _known: dict[str, Secrets] = field(default_factory=dict)

    def look(self, run_id: str = "") -> None:
        self._theirs |= self.store.list(RECORDS + run_id) if self.store else {}

    def pull(self) -> None:
        ours, wanted = self._ours(self.records.ids()), []
        for name, size in self._theirs.items():
            if _NAME.fullmatch(name):
                wanted += [name] if ours.get(name) != size else []
            # Consoles make objects that stand for folders, and desktops leave hidden files.
            elif not name.endswith("/") and not re.search(r"/\.[^/]*$", name):
                self.problems[name] = f"{name!r} in the bucket was skipped: no record has such a name."
        self._each(self._receive, wanted)

    def push(self, ids: Iterable[str] | None = None) -> None:
        ours = self._ours(self.records.ids() if ids is None else ids)
        self._each(self._send, [name for name in ours if name not in self._theirs])

    def _each(self, move: Callable[[str], None], names: list[str]) -> None:
        def attempt(name: str) -> None:
            try:
                move(name)
            except Unreachable:
                raise
            except GpuyardError as error:
                self.problems[name] = str(error)
            except OSError as error:
                self.problems[name] = f"{self._path(name)}: {error.strerror}."

        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            # A run is listed once it has its run.json, and by then it has its end too.
            for last in (False, True):
                list(pool.map(attempt, [name for name in names if name.endswith(f"/{_RUN}") == last]))
        finally:
            pool.shutdown(cancel_futures=True)

    def _send(self, name: str) -> None:
        content = self._path(name).read_bytes()
        _check(name, content, str(self._path(name)))
        # As when a token was given with --env, not --secret.
        content = self._secrets_of(name.split("/")[1]).masked_record(content)
        if self.store and not self.dry_run:
            self.store.put(name, content)
        self._theirs[name] = len(content)
        self.sent.append(name)

    def _secrets_of(self, run_id: str) -> Secrets:
        if run_id not in self._known:
            run = self.records.load(run_id).run
            self._known[run_id] = Secrets.of(run, self.secrets, {**os.environ, **self.variables})
        return self._known[run_id]

    def _receive(self, name: str) -> None:
        assert self.store
        content, path = read(self.store, name), self._path(name)
        _check(name, content, f"{self.store.url}/{name}")
        if path.exists():
            # Either ours is damaged, or two machines have imported the same run.
            _check(name, path.read_bytes(), str(path))
            return
        if not self.dry_run:
            self.records.folder(name.split("/")[1]).mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            atomic.write(path, content, 0o600)
        self.received.append(name)

    def _path(self, name: str) -> Path:
        _, run_id, below = name.split("/", 2)
        return self.records.folder(run_id) / below

    def _ours(self, ids: Iterable[str]) -> Mapping[str, int]:
        sizes = {}
        for run_id in ids:
            folder = self.records.folder(run_id)
            for path in (folder / _RUN, *folder.glob("events/*.json")):
                if _NAME.fullmatch(name := f"{RECORDS}{run_id}/{path.relative_to(folder)}"):
                    sizes[name] = path.stat().st_size
        return sizes


@dataclass(frozen=True)
class _LoneEvent:
    """Stands in for a Record, as far as History reads one."""

    event: dict[str, object]
    folder: str = ""
    run: Run = field(default_factory=lambda: Run("", ()))

    def events(self) -> list[dict[str, object]]:
        return [self.event]


def _check(name: str, content: bytes, place: str) -> None:
    """One bad file would break `gpuyard list` on every machine that it reaches."""
    try:
        found = json.loads(content)
        versioned.check(found["format"], FORMAT, f"{place} was skipped: it")
        if name.endswith(f"/{_RUN}"):
            _check_run(parsed(name.split("/")[1], found, Path(_RUN)), found["id"])
        else:
            History.of(_LoneEvent(found))  # type: ignore[arg-type]
    except versioned.NewerFormat:
        raise
    except (GpuyardError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise GpuyardError(f"{place} was skipped: it is damaged. Remove it, and sync where it is whole.") from None


def _check_run(record: Record, stored_id: str) -> None:
    run, target = record.run, record.target
    time.strptime(record.id[:15], "%Y%m%d-%H%M%S")
    texts = [run.name, run.kind, record.work, target.backend, *run.labels.values()]
    # These become names of folders.
    names = [name for job in run.jobs for name in (job.name, job.owner, *(each.name for each in job.outputs))]
    if not (
        stored_id == record.id
        and run.jobs
        and all(isinstance(text, str) for text in texts)
        and all(isinstance(getattr(target, each.name), str | int | None) for each in fields(target))
        and all(isinstance(text, str | None) for job in run.jobs for text in job.environment.values())
        and all(map(_PLAIN_NAME.fullmatch, names))
        and all(0 < job.array.size <= 10**7 for job in run.jobs if job.array)
        and (target.backend == origin.IMPORTED or record.work.endswith(f"/{record.id}"))
    ):
        raise ValueError(record.id)
