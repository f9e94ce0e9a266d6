"""Describe, render, check and plan 400 and 4,000 nodes of 8 GPUs, each in a process of its own."""

import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import output_of
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import registry
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.plan import Plan
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.gather import situation_of
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import specification

from .playbook import ROOT
from .recorded import CONTROLLER, provisioned
from .results import Row, ratio, verdict

_SMALL, _LARGE = 400, 4000
_TINY = 2, 4
_MEGABYTES = 300
_RUNS = 3
# It reaches every host, so each one gets a host plan.
_CHANGE = {"slurm_partitions": [{"name": "gpu", "max_time": "2-00:00:00"}]}


def measure(tiny: bool) -> list[Row]:
    rows = []
    few, many = _TINY if tiny else (_SMALL, _LARGE)
    for kind, all_differ in (("equal nodes", False), ("nodes that all differ", True)):
        (small, _), (large, peak) = (
            _in_fresh_processes(count, all_differ, 1 if tiny else _RUNS) for count in (few, many)
        )
        rows += [
            ratio(f"{many} / {few} {kind}: CPU time", large, small, "s", 12),
            Row(f"{many} {kind}: peak memory", f"{peak:.0f} MB", f"under {_MEGABYTES} MB", verdict(peak < _MEGABYTES)),
        ]
    return rows


def record(count: int, all_differ: bool, path: Path) -> None:
    """Write the hosts' names, the controller's view and each host's report, one on a line."""
    situation = provisioned(count, all_differ)
    reports = (json.dumps(host, default=vars) for host in situation.hosts.values())
    path.write_text("\n".join([json.dumps(list(situation.hosts)), situation.view.to_json(), *reports]))


def plan_recorded(path: Path) -> float:
    """Do the work of the planning action, and return its CPU time."""
    with path.open() as lines:
        names, view = json.loads(next(lines)), next(lines)
        hostvars = {name: {"_gpuyard_host": {"report": line}} for name, line in zip(names, lines, strict=True)}
    task_vars = {
        "inventory_hostname": CONTROLLER,
        "groups": {"slurm_controller": names[:1], "slurm_compute": names[1:]},
        "ansible_play_hosts": names,
        "hostvars": hostvars,
        "_gpuyard_control": {"view": view, "inventory": "{}", "ahead": [0, 0]},
        **_CHANGE,
    }
    # As in a run, where these are loaded before the planning task is forked.
    specification()
    registry.modules()
    began = time.process_time()
    plan = Plan(situation_of(task_vars, lambda value: value))
    step = plan.step(plan.rounds()[0])
    result = [step.transition.to_json(), *(json.dumps(vars(host_plan)) for host_plan in step.host_plans.values())]
    seconds = time.process_time() - began
    changes = [change.partition(" (")[0] for change in plan.goal.needs.changes]
    if changes != ["partition gpu changes"] or len(result) != len(names) + 1:
        raise GpuyardError(f"The plan is not that of the one change: {list(plan.goal.needs.changes)}")
    return seconds


def _in_fresh_processes(count: int, all_differ: bool, times: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        record(count, all_differ, Path(folder, "cluster"))
        command = [sys.executable, "-m", __name__, f"{folder}/cluster"]
        runs = [output_of(command, 600, {"PYTHONPATH": str(ROOT)}).split() for _ in range(times)]
    return statistics.median(float(seconds) for seconds, _ in runs), max(float(peak) for _, peak in runs)


def _peak_megabytes() -> float:
    # Unlike ru_maxrss, this does not start from the parent's size.
    return int(re.findall(r"VmHWM:\s*([0-9]+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


if __name__ == "__main__":
    print(plan_recorded(Path(sys.argv[1])), _peak_megabytes())
