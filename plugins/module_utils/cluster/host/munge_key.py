"""The munge key of one host."""

from __future__ import annotations

import os
import pwd
from pathlib import Path

from ...common.errors import GpuyardError
from . import files, services

KEY = Path("/etc/munge/munge.key")


def fingerprint(key: bytes) -> str:
    return files.digest(b"gpuyard munge key\0" + key)


def read() -> bytes | None:
    try:
        return KEY.read_bytes() or None
    except OSError:
        return None


def read_or_generate() -> tuple[bytes, bool]:
    with files.one_at_a_time("key"):
        key = read()
        if key:
            return key, False
        key = os.urandom(128)
        install(key)
        return key, True


def install(key: bytes, check_only: bool = False) -> bool:
    """Put the key in place and to use in one step, so that a killed run cannot leave munged on the old one."""
    try:
        user = pwd.getpwnam("munge")
        owner = (user.pw_uid, user.pw_gid)
    except KeyError:
        # Before the package, which would otherwise generate a key of its own.
        owner = (0, 0)
    new = read() != key
    if not new and (KEY.stat().st_uid, KEY.stat().st_mode & 0o177) == (owner[0], 0):
        return False
    if check_only:
        return True
    if new:
        KEY.parent.mkdir(mode=0o700, exist_ok=True)
        files.write(KEY, key, 0o400)
    os.chown(KEY, *owner)
    KEY.chmod(0o400)
    if new and services.is_active("munge") and not services.restart("munge").ok:
        raise GpuyardError("munged does not start with the cluster's key. See `journalctl -u munge`.")
    return True
