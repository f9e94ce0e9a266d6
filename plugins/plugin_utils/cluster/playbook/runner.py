"""Who holds the controller's lock, and whether that run is still alive."""

import getpass
import json
import multiprocessing
import os
import socket
import time
from pathlib import Path

from ....module_utils.cluster.control.lock import LEASE_SECONDS, Lock
from ....module_utils.cluster.host.files import read_text
from ....module_utils.common.errors import GpuyardError

# A live process that /proc does not show.
_HIDDEN = "alive"


def this_run() -> str:
    """Action plugins run in workers, so the run is their parent."""
    parent = multiprocessing.parent_process()
    return identity(parent.pid if parent and parent.pid else os.getpid())


def identity(pid: int) -> str:
    who = f"{getpass.getuser()}@{socket.gethostname()}"
    return json.dumps({"who": who, "machine": _machine(), "pid": pid, "born": _birth(pid)})


def require_free(lock: Lock, run: str, by_force: bool) -> None:
    if lock.holder in (None, run) or by_force:
        return
    holder = json.loads(str(lock.holder))
    if holder["machine"] == _machine() and _birth(holder["pid"]) not in (holder["born"], _HIDDEN):
        return
    raise GpuyardError(
        f"Another run holds the cluster's lock: process {holder['pid']} of {holder['who']}, last heard at "
        f"{time.strftime('%H:%M:%S UTC', time.gmtime(lock.renewed))}. Wait for it. If it is dead, the lock lapses "
        f"after {LEASE_SECONDS // 60} minutes, or at once with -e gpuyard_break_lock=true."
    )


def _machine() -> str:
    """Process numbers mean the same only within one boot of one process namespace."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return f"{socket.gethostname()} {(read_text(Path('/proc/sys/kernel/random/boot_id')) or '').strip()} {namespace}"


def _birth(pid: int) -> str | None:
    """Return what tells a live process from a later one with its number, or None if there is none."""
    status = read_text(Path(f"/proc/{pid}/stat"))
    if status:
        fields = status.rpartition(")")[2].split()
        return None if fields[0] == "Z" else fields[19]
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except PermissionError:
        pass
    return _HIDDEN
