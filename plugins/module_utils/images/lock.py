"""One importer for each output file, across hosts. The kernel holds the lock, so it ends with its holder."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from .disks import mount_of
from .janitor import janitor

_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_REMINDER = 30


class Turn(NamedTuple):
    """`alone` is false where the file system cannot keep other hosts out."""

    waited: bool
    alone: bool


def hidden_name(output: Path) -> str:
    """Return the prefix of our files beside `output`. It is a hash, since that name may be of full length."""
    return ".gpuyard-" + hashlib.sha256(os.fsencode(output.name)).hexdigest()[:16]


@contextlib.contextmanager
def locked(output: Path, progress: Callable[[str], None]) -> Iterator[Turn]:
    path = output.with_name(hidden_name(output) + ".lock")
    started, reminders, works = time.monotonic(), 0, True
    while True:
        descriptor = _open(path)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A holder removes the file as it leaves, and a lock on a removed file keeps nobody out.
            _refresh(path.parent)
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                break
        except OSError as error:
            if error.errno in _UNSUPPORTED:
                works = False
                break
            if error.errno not in (errno.EAGAIN, errno.EACCES, errno.ENOENT, errno.ESTALE):
                os.close(descriptor)
                raise
        waited = time.monotonic() - started
        if waited >= reminders * _REMINDER:
            reminders += 1
            progress(f"Waiting for {_holder(descriptor)}, which is importing {output.name}")
        os.close(descriptor)
        time.sleep(min(2, 0.05 + waited / 20))
    try:
        with janitor([path], [descriptor]):
            os.pwrite(descriptor, f"process {os.getpid()} on {socket.gethostname()}".ljust(100).encode(), 0)
            yield Turn(reminders > 0, works and mount_of(path.parent).locks_reach_all_hosts)
    finally:
        os.close(descriptor)


def _open(path: Path) -> int:
    # O_CREAT on another user's file is refused in a sticky folder, so creating is a step of its own.
    for attempt in range(100):
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            try:
                return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
            except OSError as error:
                # Its holder has just left, or has not yet opened it to others.
                if error.errno not in (errno.ENOENT, errno.ESTALE, errno.EACCES):
                    raise
                _refresh(path.parent)
                time.sleep(attempt / 1000)
        else:
            with contextlib.suppress(OSError):
                os.fchmod(descriptor, 0o666)
            return descriptor
    return os.open(path, os.O_RDWR | os.O_NOFOLLOW)


def _refresh(folder: Path) -> None:
    """Open the folder, which makes an NFS client drop its cache of names, missing ones included."""
    with contextlib.suppress(PermissionError):
        os.close(os.open(folder, os.O_RDONLY))


def _holder(descriptor: int) -> str:
    with contextlib.suppress(OSError):
        text = os.pread(descriptor, 100, 0).decode(errors="replace").strip()
        if text and text.isprintable():
            return text
    return "another process"
