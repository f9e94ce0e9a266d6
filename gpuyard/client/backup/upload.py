"""Put one run's results in the bucket."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.buckets import Store
from gpuyard.client.backup import archive, bucket
from gpuyard.client.backup.bucket import Stored
from gpuyard.client.backup.gather import Gaps, fetched_copy, gather
from gpuyard.client.backup.secrecy import Secrets
from gpuyard.client.client import Client
from gpuyard.config import Settings
from gpuyard.core.records import Record
from gpuyard.log import logger


def keep(client: Client, settings: Settings, store: Store, record: Record, ended: bool) -> Stored | None:
    """Return the zip, unless the bucket and the record had it already."""
    known = bucket.stored(record)
    with bucket.scratch(record.folder) as scratch:
        folder, zipped = scratch / "results", scratch / "results.zip"
        try:
            gaps = gather(client, record, folder)
        except GpuyardError as error:
            if not (copy := fetched_copy(record)) or any(store.size(each.name) for each in known):
                raise
            # Nothing vouches for it, so a later sync tries the target again.
            folder, gaps = copy, Gaps([f"{error} The copy in {copy} is stored instead."])
        if gaps.lost and (copy := fetched_copy(record)) and _size(copy) > _size(folder):
            folder = copy
            gaps.lost.append(f"The copy in {copy} has more, and is stored instead.")
        final, settled = ended and not gaps.all, ended and not gaps.lost
        variables = {**os.environ, **client.secret_values}
        secrets = Secrets.of(record.run, settings.secrets, variables)
        changes = archive.pack(folder, zipped, record.id, final, secrets, gaps.all)
        made = Stored(bucket.sha256(zipped), final)
        is_there = store.size(made.name) == zipped.stat().st_size
        if is_there and made in known:
            return None
        for words in (*gaps.all, *changes, *_unknown_secrets(record, variables)):
            logger.warning(f"in the backup of {record.id}: {words}")
        if not (is_there and _is_whole(store, made)):
            store.put(made.name, zipped)
            if not _is_whole(store, made):
                raise GpuyardError(f"{store.url}/{made.name} does not read back as it was sent. Try again.")
        if made not in known:
            size = zipped.stat().st_size
            record.add_event(
                "stored", hash=made.hash, final=final, settled=settled, size=size, changed=len(changes), store=store.url
            )
    return made


def _size(folder: Path) -> int:
    return sum(Path(parent, name).lstat().st_size for parent, _, names in os.walk(folder) for name in names)


def _is_whole(store: Store, made: Stored) -> bool:
    digest = hashlib.sha256()
    for chunk in store.get(made.name):
        digest.update(chunk)
    return digest.hexdigest() == made.hash


def _unknown_secrets(record: Record, variables: Mapping[str, str]) -> list[str]:
    # gpuyard's own come from the config.
    names = {name for job in record.run.jobs if not job.incidental for name in job.secrets}
    unset = sorted(name for name in names - variables.keys() if not name.lower().endswith("_proxy"))
    return [f"{', '.join(unset)} is not set in this shell, so the files were not searched for it."] if unset else []
