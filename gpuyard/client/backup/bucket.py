"""Where things are in the bucket, and how to reach it."""

import contextlib
import hashlib
import queue
import re
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.janitor import janitor

from gpuyard.buckets import Store, Unreachable, open_store
from gpuyard.config import Settings
from gpuyard.core.records import Record

RECORDS, RESULTS = "records/", "experiments/"
SHA256 = re.compile(r"[0-9a-f]{64}")
# mle-toolbox's names are MD5s of a time and a file's name, which say nothing of the content.
ZIP = re.compile(rf"{RESULTS}([0-9a-f]{{64}}|[0-9a-f]{{32}})\.zip")
_QUICK_S = 5


@dataclass(frozen=True)
class Stored:
    """A zip of a run's results."""

    hash: str
    # False where the run's end was unknown, or a part of its results could not be had.
    final: bool = True
    size: int | None = field(default=None, compare=False)
    # Whether files were masked or left out, for the secrets in them.
    changed: bool = field(default=False, compare=False)
    # Whether no later try could bring more, although the zip may lack something.
    settled: bool = field(default=False, compare=False)

    @property
    def name(self) -> str:
        return f"{RESULTS}{self.hash}.zip"


def stored(record: Record) -> list[Stored]:
    """The best first. Each was in some bucket once."""
    found = [Stored(str(record.run.labels.get("mle_hash")), settled=True)]
    for event in record.events():
        if event.get("kind") == "stored":
            size = event["size"] if isinstance(event.get("size"), int) else None
            final, settled = (event.get(key) is True for key in ("final", "settled"))
            found.insert(0, Stored(str(event.get("hash")), final, size, bool(event.get("changed")), final or settled))
    zips = dict.fromkeys(each for each in found if ZIP.fullmatch(each.name))
    # A target loses files as time goes on, so of the zips that lack something the newest is not the best.
    return sorted(zips, key=lambda each: (not each.final, not each.settled, 0 if each.final else -(each.size or 0)))


def connect(settings: Settings, quick: bool = False) -> Store:
    """Open the backup's bucket. With `quick`, one that does not answer costs a few seconds at most."""
    if not (url := settings.backup.url):
        raise GpuyardError("No bucket is set. Give bucket_name under [gcp] in the config, which `gpuyard init` writes.")
    store = open_store(url, settings.gcp.credentials)
    if not quick:
        return store
    outcome: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def probe() -> None:
        try:
            open_store(url, settings.gcp.credentials, retry_s=0.5).list(f"{RECORDS}probe/")
            outcome.put(None)
        except Exception as error:
            outcome.put(error)

    # No timeout of a socket covers the look-up of a name.
    threading.Thread(target=probe, daemon=True).start()
    try:
        failure = outcome.get(timeout=_QUICK_S)
    except queue.Empty:
        failure = Unreachable(f"{store.url} has not answered in {_QUICK_S} s.")
    if failure:
        raise failure
    return store


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A private folder that goes away even if this process is killed. Faults of the disk become our own errors."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=".gpuyard-partial-", dir=parent)).absolute()
        with janitor([folder]):
            yield folder
    except OSError as error:
        raise GpuyardError(f"Cannot use {error.filename or parent}: {error.strerror}.") from None
