"""Judge the system disk and the network mounts."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from ...hardware.snapshot import is_simulated
from ...hardware.text import number
from ..host.files import read_text
from ..host.mounts import read_mounts, unescaped
from .background import Background
from .finding import FAULT, INSPECT, WARNING, Finding

# slurmd writes each job's script below the last, or by Slurm's own default below /var/spool.
_SYSTEM_FOLDERS = ("/", "/var/spool", "/var/lib/slurm/slurmd")
# A simulated machine's disk is its host's. Its own free bytes are in this file.
_SIMULATED_FREE = "disk-free"
_SIMULATED_SIZE = 100 << 30
# A disk is full, or nearly so, with less free than both this share and this many bytes.
_FULL = (0.02, 1 << 30)
_NEARLY_FULL = (0.05, 10 << 30)

_MOUNT_TABLE = "proc/self/mountinfo"
_NETWORK_TYPES = re.compile(r"nfs4?|cifs|smb3|lustre|beegfs|gpfs|wekafs|panfs|ceph|(fuse\.)?(glusterfs|sshfs)")
_MOUNT_ADVICE = "Check its server and the network, and mount it again."


def judge_disks(root: Path) -> list[Finding]:
    if is_simulated(root):
        free = number(read_text(root / _SIMULATED_FREE))
        return [] if free is None else judge_space("/", _SIMULATED_SIZE, free, has_inodes=True)
    findings, seen = [], set()
    for folder in _SYSTEM_FOLDERS:
        try:
            device, disk = os.stat(root / folder[1:]).st_dev, os.statvfs(root / folder[1:])
        except OSError:
            continue
        # A read-only image has no free space, and some file systems count no inodes.
        if device not in seen and not disk.f_flag & os.ST_RDONLY:
            has_inodes = disk.f_favail > 0 or not disk.f_files
            findings += judge_space(folder, disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize, has_inodes)
        seen.add(device)
    return findings


def judge_space(folder: str, size: int, free: int, has_inodes: bool) -> list[Finding]:
    advice = f"It has {free >> 20} MiB free. Look for old images, logs and files in /tmp."
    if not has_inodes:
        return [Finding(FAULT, f"the disk of {folder} has no inodes left", advice="Remove files from it.")]
    for severity, words, (share, most) in ((FAULT, "full", _FULL), (WARNING, "nearly full", _NEARLY_FULL)):
        if free < min(size * share, most):
            return [Finding(severity, f"the disk of {folder} is {words}", INSPECT, advice=advice)]
    return []


def judge_mounts(root: Path, required: Sequence[str], timeout: float) -> list[Finding]:
    """Each of `required` must lie on a mount other than the root, and each network mount of fstab must be there."""
    # A simulated machine with no mount table of its own has the mounts of its container.
    base = root if os.path.exists(root / _MOUNT_TABLE) else Path("/")
    mounted = {each.path for each in read_mounts(base / _MOUNT_TABLE)}
    wanted = {
        **dict.fromkeys(required, False),
        **dict.fromkeys(network_mounts(read_text(root / "etc/fstab") or ""), True),
    }
    probes = {
        path: Background(partial(_trouble, base, path, exact, mounted), timeout) for path, exact in wanted.items()
    }
    troubles = {path: probe.result() for path, probe in probes.items()} if mounted else {}
    return [
        Finding(FAULT, f"{path} {trouble or 'does not answer'}", advice=_MOUNT_ADVICE)
        for path, trouble in troubles.items()
        if trouble != ""
    ]


def network_mounts(fstab: str) -> Iterator[str]:
    """Return the mount points of the network file systems that a boot mounts."""
    for words in map(str.split, fstab.splitlines()):
        if len(words) > 2 and not words[0].startswith("#") and words[1].startswith("/"):
            options = "".join(words[3:4]).split(",")
            if (_NETWORK_TYPES.fullmatch(words[2]) or "_netdev" in options) and "noauto" not in options:
                yield os.path.normpath(unescaped(words[1]))


def _trouble(base: Path, path: str, exact: bool, mounted: set[str]) -> str:
    """Return "" for a sound mount. On a dead server this never returns."""
    place = os.path.realpath(base / path.lstrip("/"))
    real = PurePosixPath("/", os.path.relpath(place, os.path.realpath(base)))
    if mounted.isdisjoint(map(str, [real] if exact else [real, *list(real.parents)[:-1]])):
        return "is not mounted"
    try:
        # Unlike stat, this is not answered from a cache.
        os.statvfs(place)
    except OSError as error:
        # A server that refuses root has answered.
        return "" if error.errno in (errno.EACCES, errno.EPERM) else f"cannot be reached ({error.strerror})"
    return ""
