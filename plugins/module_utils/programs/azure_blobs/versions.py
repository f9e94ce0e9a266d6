"""One number that stands for a container's content: the sum of a hash of each blob's name and ETag.

Being a sum, it can follow uploads. Each upload notes how much it has added, so the number before a run and the run's
notes give the number that the container has if nobody else has changed it.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

# In a run's work folder: a file for each upload, with one line.
NOTES = "blob-writes"
NOTES_VARIABLE = "GPUYARD_BLOB_WRITES"
_MODULUS = 1 << 128


def _hash(*words: str) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(words).encode()).digest()[:16], "big")


def key(endpoint: str, container: str) -> str:
    return f"{_hash(endpoint, container):032x}"


def version(etags: Iterable[tuple[str, str]]) -> int:
    return sum(_hash(name, etag) for name, etag in etags) % _MODULUS


def note(folder: Path, container_key: str, before: Mapping[str, str], uploaded: Mapping[str, str]) -> None:
    added = version(uploaded.items()) - version((name, before[name]) for name in uploaded if name in before)
    folder.mkdir(exist_ok=True)
    (folder / os.urandom(8).hex()).write_text(f"{container_key} {added % _MODULUS:032x}\n", encoding="ascii")


def after(versions: Mapping[str, int], notes: str) -> dict[str, int]:
    """Add the uploads in `notes`, one a line. A lost or damaged line makes the container look changed."""
    found = dict(versions)
    for container_key, _, added in (line.partition(" ") for line in notes.splitlines()):
        if container_key in found and len(added) == 32 and not added.strip("0123456789abcdef"):
            found[container_key] = (found[container_key] + int(added, 16)) % _MODULUS
    return found
