"""Open AMD's device files to users while they have a job on the node, by an ACL that the prolog and epilog keep.

A user gets every card. The kernel looks at a file's ACL before it asks the job's cgroup, so it is still Slurm that
keeps a job to its own cards, and the proof can still see that it does.
"""

from __future__ import annotations

import contextlib
import errno
import os
import struct
from collections.abc import Iterable
from pathlib import Path

from ...common.errors import GpuyardError
from ...slurm import squeue
from ..host import files
from .config import NodeConfig
from .log import log

# Present where the files are closed at boot, which is where gpuyard's prolog is on.
RULE = Path("/etc/udev/rules.d/99-gpuyard-amdgpu.rules")
# A file named JOB.UID for each job on the node.
JOBS = Path("/run/gpuyard/amd-jobs")
DEV = Path("/dev")

# In that folder, once it also has the jobs that started without the prolog.
_COMPLETE = "complete"
_PROLOG = "/usr/local/libexec/gpuyard-job-prolog"
_SQUEUE_TIMEOUT = 5

# As linux/posix_acl_xattr.h has them: a version, and entries of a tag, permissions and an id.
_ACL, _VERSION, _ENTRY = "system.posix_acl_access", struct.pack("<I", 2), struct.Struct("<HHI")
_OWNER, _USER, _OWNING_GROUP, _GROUP, _MASK, _OTHER = 1, 2, 4, 8, 16, 32
_READ_WRITE, _NO_ID = 6, 0xFFFFFFFF


def grant(config: NodeConfig, job: str, uid: int) -> None:
    """The first prolog also closes files that are open to all, since only it proves that every job will get one."""
    if not (devices := _devices(config)):
        return
    with files.one_at_a_time("amd-access"):
        may_lack_jobs = not (JOBS / _COMPLETE).exists() or any(map(_is_open, devices))
        _note(job, uid)
        closes = may_lack_jobs and _note_earlier_jobs(config)
        _write(path for path in devices if closes or not _is_open(path))


def revoke(config: NodeConfig, job: str) -> None:
    if not (devices := _devices(config)):
        return
    with files.one_at_a_time("amd-access"):
        for path in JOBS.iterdir() if JOBS.is_dir() else ():
            if path.stem == job:
                path.unlink()
        _write(path for path in devices if not _is_open(path))


def restore(config: NodeConfig, reaches_slurm: bool) -> None:
    """Put back what udev has reset. Open the files if slurm.conf has no prolog of ours, as after a rollback."""
    if not (devices := _devices(config)):
        return
    folder = files.CONF_DIR if (files.CONF_DIR / "slurm.conf").exists() else files.CONFIGLESS_DIR
    with files.one_at_a_time("amd-access"):
        if _PROLOG in (files.read_text(folder / "slurm.conf") or _PROLOG):
            if reaches_slurm and not (JOBS / _COMPLETE).exists() and not all(map(_is_open, devices)):
                _note_earlier_jobs(config)
            _write(path for path in devices if not _is_open(path))
        else:
            for path in devices:
                path.chmod(0o666)


def _devices(config: NodeConfig) -> list[Path]:
    cards = [path for gpu in config.hardware.gpus if gpu.vendor == "amd" for path in gpu.devices]
    if not (cards and RULE.exists()):
        return []
    return [path for name in ("/dev/kfd", *cards) if (path := DEV / name.removeprefix("/dev/")).exists()]


def _is_open(device: Path) -> bool:
    return bool(device.stat().st_mode & 0o006)


def _note(job: str, uid: int) -> None:
    JOBS.mkdir(0o755, parents=True, exist_ok=True)
    (JOBS / f"{job}.{uid}").touch()


def _note_earlier_jobs(config: NodeConfig) -> bool:
    """Note the jobs that started without this prolog. Return whether Slurm has named them."""
    program = str(Path(config.scontrol).with_name("squeue"))
    which = [f"--nodelist={config.name}", "--states=RUNNING,SUSPENDED,STOPPED,CONFIGURING"]
    try:
        jobs = squeue.read(
            ["JobID", "UserID"], *which, env=config.environment, timeout=_SQUEUE_TIMEOUT, program=program
        )
    except GpuyardError as error:
        log(f"Slurm did not say who has a job here, so AMD's device files stay as they are: {error}")
        return False
    for job, uid in jobs:
        _note(job, int(uid))
    files.write(JOBS / _COMPLETE, "")
    return True


def _write(devices: Iterable[Path]) -> None:
    users = {(_USER, _READ_WRITE, int(path.suffix[1:])) for path in JOBS.glob("*.*")}
    fixed = [*((tag, _READ_WRITE, _NO_ID) for tag in (_OWNER, _OWNING_GROUP, _MASK)), (_OTHER, 0, _NO_ID)]
    for device in devices:
        entries = sorted([*fixed, *users, *_named_groups(device)], key=lambda entry: (entry[0], entry[2]))
        try:
            os.setxattr(device, _ACL, _VERSION + b"".join(_ENTRY.pack(*entry) for entry in entries))
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
            log(f"{device} takes no ACL, so it is open to all. Boot a kernel with CONFIG_TMPFS_POSIX_ACL.")
            device.chmod(0o666)


def _named_groups(device: Path) -> list[tuple[int, ...]]:
    """Return the site's own entries."""
    with contextlib.suppress(OSError):
        return [entry for entry in _ENTRY.iter_unpack(os.getxattr(device, _ACL)[len(_VERSION) :]) if entry[0] == _GROUP]
    return []
