"""Job scratch, and the entry point of gpuyard-scratch, which the prolog, the epilog and a service at boot run.

On a file system that other nodes see, removing a folder would take the files of jobs that still run there. A mount can
come at any time, so the mount table is read before every step.
"""

from __future__ import annotations

import argparse
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ...common.errors import GpuyardError
from ...common.process import output_of
from ..host import mounts
from .log import log

if TYPE_CHECKING:
    from ..host.survey import Survey

# Earlier releases emptied scratch at boot with this rule, on any file system.
OLD_RULE = Path("/etc/tmpfiles.d/gpuyard-scratch.conf")
_JOB_ID = re.compile("[0-9]+")
_REMOVAL_SECONDS = 24 * 3600


def with_scratch(survey: Survey, folder: str) -> Survey:
    try:
        _check(Path(folder))
    except GpuyardError as error:
        risk = f" Also remove {OLD_RULE} now: at the next boot it would empty that folder." * OLD_RULE.exists()
        return survey.plus(faults=[f"slurm_job_scratch: {error}{risk}"])
    return survey


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpuyard-scratch", description="Make and remove the jobs' local folders.")
    parser.add_argument("command", choices=["prolog", "epilog", "boot"])
    parser.add_argument("folder", type=Path, help="the folder that holds those of the jobs")
    arguments = parser.parse_args(argv)
    os.umask(0o022)
    try:
        {"prolog": _prolog, "epilog": _epilog, "boot": _boot}[arguments.command](arguments.folder)
    except (GpuyardError, OSError) as error:
        log(f"job scratch: {error}")
        # What stays behind is no reason to drain the node.
        return int(arguments.command != "epilog")
    return 0


def _prolog(folder: Path) -> None:
    own = _job_folder(folder)
    _make(folder)
    _check_local(own)
    own.mkdir(0o700, exist_ok=True)
    os.chown(own, int(os.environ["SLURM_JOB_UID"]), int(os.environ.get("SLURM_JOB_GID", 0)))
    own.chmod(0o700)


def _epilog(folder: Path) -> None:
    _check(folder)
    _remove(_job_folder(folder))


def _boot(folder: Path) -> None:
    """Remove what a crash has left. A folder from after the boot stays, so this is safe to run at any time."""
    _make(folder)
    booted = _boot_time()
    for path in folder.iterdir():
        try:
            if _JOB_ID.fullmatch(path.name):
                _check_local(path)
                if path.lstat().st_ctime < booted:
                    _remove(path)
        except (GpuyardError, OSError) as error:
            log(f"job scratch: {error}")


def _job_folder(folder: Path) -> Path:
    job = os.environ.get("SLURM_JOB_ID", "")
    if not _JOB_ID.fullmatch(job):
        raise GpuyardError(f'found SLURM_JOB_ID="{job}". Only Slurm\'s prolog and epilog run this.')
    return folder / job


def _make(folder: Path) -> None:
    _check_local(folder)
    folder.mkdir(parents=True, exist_ok=True)
    _check(folder)


def _remove(path: Path) -> None:
    _check_local(path)
    real = os.path.join(os.path.realpath(path.parent), path.name)
    # `rm --one-file-system` would enter a bind mount of the same disk.
    if inside := [each.path for each in mounts.read_mounts() if mounts.is_within(each.path, real)]:
        raise GpuyardError(f"{path} is left as it is, since {inside[0]} is mounted. The next boot removes it.")
    output_of(["rm", "-rf", "--one-file-system", "--", real], _REMOVAL_SECONDS)


def _check(folder: Path) -> None:
    _check_local(folder)
    # Its parent is often open to all, and whoever owns the folder could point root elsewhere.
    if os.path.lexists(folder) and (owner := folder.lstat().st_uid) not in (0, os.geteuid()):
        raise GpuyardError(f"{folder} belongs to uid {owner}, and not to root. Move it away.")


def _check_local(path: Path) -> None:
    if (kind := mounts.type_at(str(path))) not in mounts.LOCAL_TYPES:
        raise GpuyardError(
            f"{path} is on {kind}, which other nodes may see. Name a folder on the node's own disk, or mount one "
            f"there. These count as local: {', '.join(mounts.LOCAL_TYPES)}."
        )


def _boot_time() -> float:
    """Return when the first process started, which also holds for a node that is a container."""
    ticks = int(Path("/proc/1/stat").read_text(errors="replace").rpartition(")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
