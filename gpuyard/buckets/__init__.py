"""Buckets and folders that hold files by name. Names have / between their parts, and start below the store's URL."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

CHUNK = 1 << 20
_BUCKET = re.compile(r"(gs|s3)://([A-Za-z0-9][\w.-]{1,221})(?:/(.*))?", re.ASCII | re.IGNORECASE)


class Missing(GpuyardError):
    """The store answers, and has no file of that name."""


class Unreachable(GpuyardError):
    """The store does not answer, so the next request would fare no better."""


class Store(Protocol):
    """Files by name. Threads may share one store."""

    # Without a slash at its end.
    url: str

    def list(self, prefix: str = "") -> dict[str, int]:
        """Return the size of each file whose name starts so. Anyone may have chosen these names: none is a path."""

    def size(self, name: str) -> int | None:
        """Return a file's size, or None where there is no such file."""

    def get(self, name: str, offset: int = 0) -> Iterator[bytes]:
        """Yield a file from `offset` on, which is nothing past its end. One that breaks off raises."""

    def put(self, name: str, content: bytes | Path) -> None:
        """Store a file, replacing any of that name. It appears whole or not at all."""

    def delete(self, name: str) -> None:
        """Delete a file, if it is there."""


def read(store: Store, name: str, limit: int = 256 << 20) -> bytes:
    """Return a file that has to fit in memory."""
    held = bytearray()
    for chunk in store.get(name):
        held += chunk
        if len(held) > limit:
            raise GpuyardError(f"{store.url}/{name} is larger than {limit:,} bytes, which no such file can be.")
    return bytes(held)


def bucket_of(url: str) -> tuple[str, str, str] | None:
    """Return the scheme, the bucket and the prefix, or None for a folder."""
    if url and "\0" not in url and not re.match(r"\w+://|(?i:gs|s3):", url.removeprefix("file://")):
        return None
    if not (parts := _BUCKET.fullmatch(url)) or {".", ".."} & set((parts[3] or "").split("/")):
        shown = re.sub(r"//.*@", "//", url)
        raise GpuyardError(f'"{shown}" is no place for files. Give gs://BUCKET, s3://BUCKET or a folder.')
    return parts[1].lower(), parts[2], "".join(f"{part}/" for part in (parts[3] or "").split("/") if part)


def open_store(url: str, credentials: Path | None = None, retry_s: float = 30) -> Store:
    """Take gs://BUCKET[/PREFIX], s3://BUCKET[/PREFIX] or a folder.

    For Google, `credentials` is a key file, and `retry_s` is how long a failing request is tried again.
    """
    if not (parts := bucket_of(url)):
        from gpuyard.buckets.folder import Folder

        return Folder(Path(os.path.abspath(os.path.expanduser(url.removeprefix("file://")))))
    scheme, bucket, prefix = parts
    if scheme == "s3":
        from gpuyard.buckets.s3 import S3

        return S3(bucket, prefix)
    try:
        from gpuyard.buckets.gcs import Gcs
    except ImportError:
        raise GpuyardError("Google Cloud Storage needs its library: pip install 'gpuyard[gcs]'") from None
    return Gcs(bucket, prefix, credentials, retry_s)
