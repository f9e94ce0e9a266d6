"""The two temporary folders of an import, and the tools that run in them."""

from __future__ import annotations

import contextlib
import fcntl
import os
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import GpuyardError
from ..common.sizes import size_text
from .credentials import PASSWORD_VARIABLE
from .janitor import janitor, remove
from .lock import hidden_name

_SCRATCH = "gpuyard-import-"
_IN_USE = "in-use"
_REPORT_EVERY = 5
_DAY = 24 * 3600


@dataclass(frozen=True)
class Workspace:
    """`scratch` is private and local. `image`, not yet there, is on the output's file system."""

    scratch: Path
    image: Path
    progress: Callable[[str], None]
    watch: Callable[[int | None], None]

    @property
    def log(self) -> Path:
        """What the latest tool has printed so far."""
        return self.scratch / "log"

    def run(
        self, doing: str, argv: Sequence[str], how_far: Callable[[], str], env: Mapping[str, str] | None = None
    ) -> None:
        """Run a tool for as long as it takes, reporting now and then what `how_far` says."""
        self.progress(doing)
        inherited = {name: value for name, value in os.environ.items() if name != PASSWORD_VARIABLE}
        started = time.monotonic()
        with self.log.open("wb") as output:
            child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**inherited, "LC_ALL": "C", "TMPDIR": str(self.scratch), **(env or {})},
                start_new_session=True,
                # Folders that no layer lists would otherwise get the user's own, and be closed to others.
                umask=0o022,
            )
        self.watch(child.pid)
        while child.returncode is None:
            try:
                child.wait(max(_REPORT_EVERY, min(30, (time.monotonic() - started) / 5)))
            except subprocess.TimeoutExpired:
                self.progress(f"{doing}: {how_far()}, {time.monotonic() - started:.0f} s")
        self.watch(None)
        if child.returncode:
            raise GpuyardError(self._failure(argv[0], child.returncode))

    def write_secret(self, name: str, text: str) -> Path:
        path = self.scratch / name
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(os.fsencode(text))
        return path

    def _failure(self, tool: str, code: int) -> str:
        lines = [line for line in self.log.read_text(errors="replace").splitlines() if line.strip()]
        message = "\n".join(lines[-6:]) or f"exit status {code}"
        if "no space left" in message.lower() or "quota exceeded" in message.lower() or not lines:
            message += f"\nCheck the space and the quota in {self.scratch.parent} and {self.image.parent.parent}."
        return f"{tool} failed: {message}"


@contextlib.contextmanager
def workspace(temp: Path, output: Path, progress: Callable[[str], None]) -> Iterator[Workspace]:
    unique = uuid.uuid4().hex[:16]
    scratch, partial = temp / (_SCRATCH + unique), output.with_name(f"{hidden_name(output)}.{unique}.partial")
    with janitor([partial, scratch]) as watch:
        scratch.mkdir(0o700)
        partial.mkdir()
        # The name appears only once it is locked, so a sweep never takes a folder that is just starting.
        with (scratch / "starting").open("wb") as marker:
            with contextlib.suppress(OSError):
                fcntl.flock(marker, fcntl.LOCK_EX)
                (scratch / "starting").rename(scratch / _IN_USE)
            yield Workspace(scratch, partial / "image.sqsh", progress, watch)


def sweep(temps: Sequence[Path], output: Path, alone: bool) -> None:
    """Remove what was left when a janitor died with its importer: in a power cut, or at the end of a Slurm job."""
    stale = []
    for partial in output.parent.glob(f"{hidden_name(output)}.*.partial"):
        with contextlib.suppress(OSError):
            if alone or time.time() - partial.lstat().st_mtime > _DAY:
                stale.append(partial)
    for scratch in (found for temp in temps for found in temp.glob(_SCRATCH + "*")):
        with contextlib.suppress(OSError):
            if scratch.lstat().st_uid == os.geteuid():
                with (scratch / _IN_USE).open("r+b") as marker:
                    fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stale.append(scratch)
    remove(stale)


def written(*paths: Path) -> str:
    """Describe how much is in these files and folders. They should hold few files, since each is measured."""
    files = [Path(folder, name) for path in paths for folder, _, names in os.walk(path) for name in names]
    total = 0
    for file in files + [path for path in paths if not path.is_dir()]:
        with contextlib.suppress(OSError):
            total += file.lstat().st_size
    return f"{size_text(total)} written"
