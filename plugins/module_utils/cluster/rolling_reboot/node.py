"""What a rolling reboot reads on a node, before and after."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

from ...common.errors import GpuyardError
from ...common.process import output_of
from ..host import files, services
from ..host.survey import runs_jobs
from ..node.config import load_config
from ..node.health import diagnose, why_drain

# A container shares its host's boot id, so the start of process 1 counts too.
BOOT_COMMAND = "cat /proc/sys/kernel/random/boot_id; cut -d ' ' -f 22 /proc/1/stat"
# The kernel's fixed number for the namespace that sees every process.
_OUTERMOST = "pid:[4026531836]"
# Links and fabric ports may still be training when slurmd has started.
_SETTLE_SECONDS = 180


def identify(asker: str) -> dict[str, Any]:
    """`asker` is the Ansible machine, as the lock names it."""
    boot = output_of(["sh", "-c", BOOT_COMMAND]).split()
    return {
        "boot": " ".join(boot),
        "runs_ansible": is_host_of(asker, boot[0], os.readlink("/proc/self/ns/pid")),
        "exports": bool((files.read_text(Path("/var/lib/nfs/etab")) or "").strip()),
    }


def is_host_of(asker: str, boot_id: str, namespace: str) -> bool:
    """Return whether Ansible runs on this machine, also in a container."""
    return boot_id in asker.split() and namespace in (_OUTERMOST, *asker.split())


def require_no_job() -> dict[str, Any]:
    """slurmctld forgets the jobs of a node that it has set down, although they may still run."""
    deadline = time.monotonic() + 30
    while runs_jobs():
        if time.monotonic() > deadline:
            raise GpuyardError("a job's slurmstepd still runs on it, although the queue shows none.")
        time.sleep(1)
    return {}


def require_health(seconds: float) -> dict[str, Any]:
    """The boot and health checks leave a node in mid-roll alone, so what they would find is looked for here."""
    deadline = time.monotonic() + seconds
    while not services.is_active("slurmd"):
        booted = services.systemctl("is-system-running").stdout.strip() in ("running", "degraded")
        if (booted or time.monotonic() > deadline) and not services.is_active("slurmd"):
            raise GpuyardError(f"slurmd did not start: {services.complaint('slurmd', time.time() - seconds)}")
        time.sleep(1)
    deadline = time.monotonic() + min(seconds, _SETTLE_SECONDS)
    while found := why_drain(diagnose(load_config(files.NODE_FILE))[0].findings):
        if time.monotonic() >= deadline:
            raise GpuyardError(found.removeprefix("gpuyard "))
        time.sleep(5)
    return {}
