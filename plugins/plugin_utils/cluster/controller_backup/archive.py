"""The one file that holds a backup: a plain tar of a manifest and its compressed parts."""

import contextlib
import json
import os
import shutil
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from ....module_utils.cluster.host.files import sha256_of_stream
from ....module_utils.common import versioned
from ....module_utils.common.errors import GpuyardError

FORMAT = 1
MEMBERS = {"controller": "controller.tar.gz", "database": "database.sql.gz"}

_MANIFEST = "manifest.json"

# What was noted of each part as it was packed.
Parts = Mapping[str, Mapping[str, Any]]


def write(draft: Path, parts: Parts, file: Path) -> None:
    """The parts lie in `draft`, a private folder beside `file`, which appears only once it has been read back."""
    (draft / _MANIFEST).write_text(json.dumps({"format": FORMAT, "parts": parts}, indent=1))
    whole = draft / "whole"
    with open(os.open(whole, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
        with tarfile.open(fileobj=stream, mode="w") as tar:
            for name in (_MANIFEST, *(MEMBERS[part] for part in parts)):
                (draft / name).chmod(0o600)
                tar.add(draft / name, name)
        stream.flush()
        os.fsync(stream.fileno())
    verified(whole)
    whole.rename(file)


def verified(file: Path) -> Parts:
    with _member(file, _MANIFEST) as stream:
        manifest = versioned.loads(stream.read(), FORMAT, file)
        parts: Parts = manifest["parts"]
        sums = {MEMBERS[part]: parts[part]["sha256"] for part in {"controller", *parts}}
    for name, expected in sums.items():
        with _member(file, name) as stream:
            if sha256_of_stream(stream) != expected:
                raise GpuyardError(f"{file} is damaged: {name} does not match its checksum. Use another backup.")
    return parts


def extract(file: Path, part: str, destination: IO[bytes]) -> None:
    with _member(file, MEMBERS[part]) as stream:
        shutil.copyfileobj(stream, destination)
    destination.flush()


@contextlib.contextmanager
def _member(file: Path, name: str) -> Iterator[IO[bytes]]:
    try:
        with tarfile.open(file, "r:") as tar:
            if not (stream := tar.extractfile(name)):
                raise KeyError(name)
            yield stream
    except OSError as error:
        raise GpuyardError(f"{file}: {error.strerror}. Check gpuyard_backup_file, and the room on the disks.") from None
    except (tarfile.TarError, KeyError, TypeError, ValueError) as error:
        raise GpuyardError(f"{file} is damaged, or is not a file that backup.yml made ({error}).") from None
