"""Which phase of a run a task belongs to, and a sign of life from a phase that takes long."""

import threading
import time
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

# By role and task file. A task that is in none of them has the phase of the task that included it.
_PHASES = {
    "slurm_cluster/run.yml": "Reading the hosts",
    "slurm_cluster/prepare.yml": "Setting up the hosts",
    "slurm_cluster/drain.yml": "Draining nodes, and waiting for their jobs to end",
    "slurm_cluster/rollback.yml": "Rolling back",
    "slurm_cluster/round.yml": "Applying Slurm's configuration",
    "slurm_cluster/guard.yml": "Checking the SSH guard",
    "slurm_cluster/image.yml": "Setting up the image",
    "slurm_cluster/change.yml": "",
    "slurm_cluster/cluster.yml": "",
    "slurm_cluster/main.yml": "",
    "slurm_verify/prove.yml": "Proving the nodes",
    "slurm_verify/main.yml": "",
}
# The long steps of each batch of a rolling reboot.
_ROLL_STEPS = ("take", "require_health", "finish")


def phase_of(task: Any) -> str:
    """Return the task's phase, or nothing if it goes on with the present one."""
    if task.action.rpartition(".")[2] in ("include_tasks", "include_role", "validate_argument_spec", "meta"):
        return ""
    link = task
    while link is not None:
        path = PurePath((link.get_path() or "").rpartition(":")[0])
        if (key := f"{path.parent.parent.name}/{path.name}") in _PHASES:
            return _PHASES[key]
        link = link._parent
    role = task._role.get_name() if task._role else ""
    if role == "gpuyard.cluster.rolling_reboot":
        return str(task.name) if task.action.endswith("reboot") or task.args.get("step") in _ROLL_STEPS else ""
    # Our other playbooks are named by their plays, and say more themselves.
    return f"Role {role}" if role and not role.startswith("gpuyard.cluster.") else ""


class Heartbeat:
    """Calls `beat` with the phase's age in seconds, at intervals that double, until the next phase starts."""

    def __init__(self, seconds: float, beat: Callable[[float], None]) -> None:
        self._seconds, self._beat = seconds, beat
        self._over = threading.Event()

    def restart(self) -> None:
        self.stop()
        self._over = threading.Event()
        if self._seconds > 0:
            threading.Thread(target=self._run, args=(self._over,), daemon=True).start()

    def stop(self) -> None:
        self._over.set()

    def _run(self, over: threading.Event) -> None:
        began, wait = time.monotonic(), self._seconds
        while not over.wait(wait):
            self._beat(time.monotonic() - began)
            wait = min(2 * wait, 10 * self._seconds)
