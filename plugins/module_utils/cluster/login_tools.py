"""The command `gpuyard` on a login node. Each release has its own folder, so an upgrade disturbs no running one."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from ..common.errors import GpuyardError
from ..common.process import output_of, run
from .host import files

HOME = Path("/opt/gpuyard/command")
COMMAND = Path("/usr/local/bin/gpuyard")

_PYTHONS = ("/usr/bin/python3", "/usr/bin/python3.12", "/usr/bin/python3.11")
_RELEASE = re.compile(r"[0-9][\w.+-]*-[0-9a-f]{12}")
# -E and -P: neither a user's environment nor the current folder can stand in for one of our modules.
_LAUNCHER = """\
#!{python} -EP
import fcntl
import sys

# Keeps an upgrade from removing this release while it runs.
in_use = open({launcher!r})
fcntl.flock(in_use, fcntl.LOCK_SH)
sys.path.insert(0, {library!r})
from gpuyard.cli import main

main(prog_name="gpuyard")
"""


def is_installed(release: str) -> bool:
    if os.path.lexists(COMMAND) and not _current():
        raise GpuyardError(f"{COMMAND} was not put there by site.yml. Remove it, or unset gpuyard_login_tools.")
    return _current() == release and COMMAND.exists() and run([str(COMMAND), "--version"]).ok


def install(release: str, archive: Path, from_index: Sequence[str]) -> None:
    """The command changes over only once the new release has been seen to work."""
    folder, before = HOME / release, _current()
    mask = os.umask(0o022)
    try:
        if not run([str(folder / "gpuyard"), "--help"]).ok:
            _unpack(folder, archive, from_index)
        COMMAND.parent.mkdir(parents=True, exist_ok=True)
        draft = COMMAND.with_name(".gpuyard-new")
        draft.unlink(missing_ok=True)
        draft.symlink_to(folder / "gpuyard")
        draft.replace(COMMAND)
    finally:
        os.umask(mask)
    # The one before stays too, for a command that is starting right now.
    _prune({release, before})


def remove() -> bool:
    had = bool(_current())
    if had:
        COMMAND.unlink()
    _prune(set())
    return had


def _current() -> str | None:
    target = Path(os.readlink(COMMAND)) if COMMAND.is_symlink() else COMMAND
    return target.parent.name if target.parent.parent == HOME else None


def _unpack(folder: Path, archive: Path, from_index: Sequence[str]) -> None:
    python, library, launcher = _python(), folder / "lib", folder / "gpuyard"
    shutil.rmtree(folder, ignore_errors=True)
    try:
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(library)
        if from_index:
            output_of([python, "-m", "pip", "install", "--quiet", f"--target={library}", *from_index], timeout=900)
        # Users cannot write here, so each of their commands would compile it all again.
        run([python, "-I", "-m", "compileall", "-q", "-j0", "-x", "/pygments/lexers/", str(library)], timeout=600)
        files.write(launcher, _LAUNCHER.format(python=python, launcher=str(launcher), library=str(library)), 0o755)
        # This loads every subcommand.
        output_of([str(launcher), "--help"])
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _python() -> str:
    for python in _PYTHONS:
        if run([python, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]).ok:
            return python
    raise GpuyardError(f"gpuyard needs Python 3.11 or newer, as one of {', '.join(_PYTHONS)}. Install it.")


def _prune(kept: set[str | None]) -> None:
    for folder in HOME.glob("*"):
        if folder.name not in kept and _RELEASE.fullmatch(folder.name):
            with contextlib.suppress(OSError), (folder / "gpuyard").open("a") as launcher:
                fcntl.flock(launcher, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
