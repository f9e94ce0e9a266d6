"""The whole playbook on 20 and 200 recorded nodes: what each node costs the Ansible machine."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.examination import Examination
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.overview import Overview
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.verdict import PASSED, Verdict
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from .playbook import Cost, run_playbook
from .recorded import CONTROLLER, provisioned
from .results import Row, ratio

# One node's CPU time is taken off both, or Ansible's start-up would hide a cost that grows.
_BASE, _SMALL, _LARGE = 1, 20, 200
_TINY = 2, 3
# A pass over all hosts for each host would give up to 10.
_FLAT = 1.5
_NOW = 123456789.125


def measure(tiny: bool) -> list[Row]:
    few, many = _TINY if tiny else (_SMALL, _LARGE)
    if not tiny:
        # Fills Python's and the kernel's caches.
        _run(_BASE)
    costs = {count: _run(count) for count in (_BASE, few, many)}
    base, sizes = costs[_BASE], (many, few)
    cpu = [1000 * (costs[count].cpu_seconds - base.cpu_seconds) / (count - _BASE) for count in sizes]
    # Ansible's start-up sets the peak of a small run, so nothing can be taken off here.
    memory = [costs[count].peak_bytes / 1e6 / count for count in sizes]
    return [
        *(
            Row(
                f"site.yml on {count} recorded node(s)", f"{cost.cpu_seconds:.1f} s CPU, {cost.peak_bytes / 1e6:.0f} MB"
            )
            for count, cost in costs.items()
        ),
        ratio(f"CPU time for each node, at {many} / {few}", cpu[0], cpu[1], "ms", _FLAT),
        ratio(f"Peak memory over nodes, at {many} / {few}", memory[0], memory[1], "MB", 1),
    ]


def _run(count: int) -> Cost:
    situation = provisioned(count)
    nodes = situation.view.nodes
    verdicts = {name: Verdict(name, PASSED, ["recorded."], slurm="gpu:h100:8", simulated=True) for name in nodes}
    proofs = Overview(verdicts, settled=dict.fromkeys(nodes, "")).to_json()
    looked = {"view": situation.view.to_json(), "proofs": proofs, "clock": _NOW}
    answers: dict[str, Any] = {f"{CONTROLLER}._control": looked}
    for name, host in situation.hosts.items():
        answers[f"{name}._inspect"] = {"survey": json.dumps(vars(replace(host.survey, clock=_NOW)))}
        answers[f"{name}._inspect"]["had_features"] = list(host.settings.features)
        answers[f"{name}._examine"] = {"examination": json.dumps(vars(Examination(name, "8 x h100")))}
    groups = {group: {"hosts": dict.fromkeys(hosts)} for group, hosts in situation.inventory.groups.items()}
    variables = {"ansible_connection": "recorded", "ansible_python_interpreter": "/usr/bin/python3"}
    with tempfile.TemporaryDirectory() as folder:
        for name, answer in answers.items():
            Path(folder, name).write_text(json.dumps(answer).replace(str(_NOW), "@NOW@"))
        Path(folder, "hosts.json").write_text(json.dumps({"all": {"vars": variables, "children": groups}}))
        plugins = str(Path(__file__).with_name("connection_plugins"))
        env = {"GPUYARD_RECORDED": folder, "ANSIBLE_CONNECTION_PLUGINS": plugins}
        cost = run_playbook(Path(folder, "hosts.json"), "gpuyard.cluster.site", env)
    if cost.changed or "nothing to do" not in cost.output or f"Nodes: {count} passed" not in cost.output:
        raise GpuyardError(f"The recorded cluster was not taken as unchanged:\n{cost.output[-4000:]}")
    return cost
