"""Buckets and folders that hold files by name."""

import os
import re
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.buckets.base import Missing, Store, Unreachable, read

__all__ = ["Missing", "Store", "Unreachable", "bucket_of", "open_store", "read"]

_BUCKET = re.compile(r"(gs|s3)://([A-Za-z0-9][\w.-]{1,221})(?:/(.*))?", re.ASCII | re.IGNORECASE)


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
