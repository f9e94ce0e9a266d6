"""What the hosts of a provisioned cluster would answer, for any number of simulated nodes with 8 GPUs."""

import functools
import os
import sys
import tempfile
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from unittest import mock

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control.view import View
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.files import CONF_DIR, signature
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.survey import Survey
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import Hardware
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import take_snapshot
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import NodeState
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import job_hooks
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.plan import Plan
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.preparation import hosts_to_prepare
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.settings import HostSettings, cluster_settings
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.situation import Host, Inventory, Situation

from gpuyard.lab.simulation import Card, Machine, device_files, files, nvidia_smi_script

CONTROLLER = "head"
_MACHINE = Machine((Card("h100"),) * 8, cores=48, memory_mib=2_000_000)


def provisioned(count: int, all_differ: bool = False) -> Situation:
    """Plan a bare cluster, and return it as it is once that plan has been carried out."""
    names = [f"gpu{number:04}" for number in range(count)]
    surveys = {CONTROLLER: _survey(CONTROLLER, "slurmctld", [CONTROLLER, *names])}
    for number, name in enumerate(names):
        hardware = _hardware(number, all_differ)
        devices = [path for gpu in hardware["gpus"] for path in gpu["devices"]]
        surveys[name] = replace(_survey(name, "slurmd", [CONTROLLER]), hardware=hardware, devices=devices)
    inventory = Inventory({"slurm_controller": [CONTROLLER], "slurm_compute": names})
    # Under the defaults, the prolog and the epilog are the one part of a site that is on.
    defaults = validated({})
    hooked = HostSettings(features={"job_hooks": job_hooks.for_host(defaults, Place(names[0], ["compute"]))})
    hosts = {CONTROLLER: Host(surveys[CONTROLLER])} | {name: Host(surveys[name], hooked) for name in names}
    settings = cluster_settings(defaults, inventory.groups)
    bare = Situation(inventory, settings, View(surveys[CONTROLLER]), hosts)
    plan = Plan(bare)
    step, config = plan.step([]), plan.goal.files.config
    shared = {str(CONF_DIR / name): signature(text) for name, text in step.transition.files.items()}
    for name, applied in hosts_to_prepare(bare, plan.key).items():
        own = {path: signature(text) for path, text in step.host_plans[name].own_files.items() if text}
        hosts[name] = replace(hosts[name], survey=replace(surveys[name], signatures=shared | own, applied=applied))
    live = {
        name: NodeState(["IDLE"], "", keys["gres"], ["gpu"], "2026-01-01T00:00:00", ["2", "48", "2"])
        for name, keys in config.nodes.items()
    }
    view = View(hosts[CONTROLLER].survey, step.transition.outcome, on_disk=step.transition.files)
    return replace(bare, view=replace(view, answers=True, nodes=live, settings=config.settings), hosts=hosts)


def _survey(name: str, daemon: str, resolved: list[str]) -> Survey:
    return Survey(
        hostname=name,
        slurm_version="24.11.5",
        slurm_ids=[64030, 64030],
        key="0" * 16,
        units={unit: ["active", "enabled"] for unit in ("munge", daemon)},
        resolved=dict.fromkeys(resolved, "192.0.2.1"),
    )


def _hardware(number: int, all_differ: bool) -> dict[str, Any]:
    """Every GPU has its own UUID. Nodes that all differ also have their own memory size and order of minors."""
    hardware = asdict(_detected())
    minors, rest = list(range(8)), number if all_differ else 0
    hardware["memory_mib"] -= 2 * rest
    for position, gpu in enumerate(hardware["gpus"]):
        rest, choice = divmod(rest, len(minors))
        gpu["devices"] = [f"/dev/nvidia{minors.pop(choice)}"]
        gpu["uuid"] = f"GPU-{uuid.UUID(int=number * 8 + position)}"
    return hardware


@functools.cache
def _detected() -> Hardware:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, PATH=folder):
        tree = files(_MACHINE) | {path[1:]: "" for path in device_files(_MACHINE)}
        for path, text in {**tree, "nvidia-smi": f"#!{sys.executable} -IS\n{nvidia_smi_script()}"}.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_text(text)
        Path(folder, "nvidia-smi").chmod(0o755)
        return detect(take_snapshot(Path(folder), 60))
