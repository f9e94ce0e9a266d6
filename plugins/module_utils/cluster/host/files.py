"""Where gpuyard keeps things on a host, and writes that are whole or not at all."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from ...common import atomic

CONF_DIR = Path("/etc/slurm")
CONFIGLESS_DIR = Path("/run/slurm/conf")
STATE_DIR = Path("/var/lib/gpuyard")
NODE_FILE = Path("/etc/gpuyard/node.json")
CONFIGLESS_DROP_IN = Path("/etc/systemd/system/slurmd.service.d/gpuyard-configless.conf")
TAKEOVER_BACKUP = STATE_DIR / "before-takeover"
# The last text of each extra file that a run replaced or deleted.
REPLACED = STATE_DIR / "replaced"
# Present from before a host's files change until its slurmd has read them.
RESTART_OWED = STATE_DIR / "restart-owed"

MARK = "# Managed by gpuyard."


def is_ours(text: str) -> bool:
    return MARK in text or not text.strip()


def digest(content: str | bytes) -> str:
    data = content.encode("utf-8", "surrogateescape") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:16]


def sha256_of(path: str | Path) -> str:
    with open(path, "rb") as stream:
        return sha256_of_stream(stream)


def sha256_of_stream(stream: IO[bytes]) -> str:
    found = hashlib.sha256()
    while block := stream.read(1 << 20):
        found.update(block)
    return found.hexdigest()


def mode_for(text: str) -> int:
    return 0o755 if text.startswith("#!") else 0o644


def signature(text: str) -> str:
    """What `signature_of` gives for a file that `put` wrote."""
    return f"{digest(text)}:{mode_for(text):o}"


def signature_of(path: Path) -> str | None:
    try:
        return f"{digest(path.read_bytes())}:{path.stat().st_mode & 0o777:o}"
    except OSError:
        return None


def read_text(path: Path) -> str | None:
    try:
        return path.read_bytes().decode("utf-8", "replace")
    except OSError:
        return None


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o755)
    with atomic.writing(path, 0o600) as file:
        file.write(content.encode() if isinstance(content, str) else content)
        os.fchmod(file.fileno(), mode)


def differing(files: Mapping[str, str | None], folder: Path = CONF_DIR) -> dict[str, str | None]:
    """Return the files that are not yet as given. None stands for absent; an absolute name ignores `folder`."""
    return {
        name: text
        for name, text in files.items()
        if signature_of(folder / name) != (None if text is None else signature(text))
    }


def put(files: Mapping[str, str | None], folder: Path = CONF_DIR) -> list[str]:
    """Make the files as given, and return the names of those that were not."""
    changed = differing(files, folder)
    # A prolog reads slurm.conf at any moment, and the files that it names have to be there.
    for name, text in sorted(changed.items(), key=lambda item: (item[1] is None, item[0] == "slurm.conf")):
        if text is None:
            (folder / name).unlink()
        else:
            write(folder / name, text, mode_for(text))
    return list(changed)


@contextlib.contextmanager
def staged(files: Mapping[str, str | None]) -> Iterator[dict[str, str]]:
    """Yield the environment in which Slurm's programs read these files instead of the host's."""
    with tempfile.TemporaryDirectory(prefix="gpuyard-") as folder:
        own = {name: text for name, text in files.items() if not name.startswith("/")}
        put(own, Path(folder))
        yield {"SLURM_CONF": f"{folder}/slurm.conf"}


@contextlib.contextmanager
def one_at_a_time(name: str) -> Iterator[None]:
    """A step outlives a playbook that was killed, so the next run's step waits for it."""
    STATE_DIR.mkdir(mode=0o755, exist_ok=True)
    with open(os.open(STATE_DIR / f".{name}.flock", os.O_CREAT | os.O_WRONLY, 0o600), "w") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield
