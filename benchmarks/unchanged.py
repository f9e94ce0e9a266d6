"""site.yml on an unchanged lab, over SSH, beside a one-task playbook and galaxyproject/ansible-slurm."""

import json
import os
import statistics
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import MAIN_FILES, RECORD_KEYS, load

from gpuyard.lab.cluster import Lab

from .lab import provisioned_lab
from .playbook import run_playbook
from .results import NOT_MEASURED, Row, ratio, verdict

_RUNS = 3
_PEER = "site.yml / galaxyproject/ansible-slurm"
_PING = {"hosts": "all", "gather_facts": False, "become": True, "tasks": [{"ansible.builtin.ping": None}]}


def measure(tiny: bool) -> list[Row]:
    peer = os.environ.get("GPUYARD_PEER_ROLE")
    if peer and not Path(peer, "tasks/main.yml").is_file():
        raise GpuyardError(f"GPUYARD_PEER_ROLE: {peer} has no tasks/main.yml. Name the role's folder.")
    if peer and os.environ.get("GPUYARD_BENCH_LAB"):
        raise GpuyardError("The role in GPUYARD_PEER_ROLE would overwrite your lab's files. Unset GPUYARD_BENCH_LAB.")
    with provisioned_lab() as lab, tempfile.TemporaryDirectory() as folder:
        return _measure(lab, Path(folder), peer, 1 if tiny else _RUNS)


def _measure(lab: Lab, folder: Path, peer: str | None, runs: int) -> list[Row]:
    inventory, ping = lab.inventory / "hosts.yml", _write(folder / "ping.yml", _PING)
    # In turns, so that both meet the same load.
    pairs = [(_unchanged(inventory, "site.yml"), _unchanged(inventory, ping)) for _ in range(runs)]
    ours, one_task = map(statistics.median, zip(*pairs, strict=True))
    rows = [ratio("site.yml / a one-task playbook", ours, one_task, "s", 5), _repair(lab, inventory)]
    if not peer:
        return [*rows, Row(_PEER, "set GPUYARD_PEER_ROLE", "at most 0.5x", NOT_MEASURED)]
    # Last, since it overwrites our files.
    texts = {name: lab.run(lab.nodes("slurm_controller")[0], f"cat /etc/slurm/{name}").stdout for name in MAIN_FILES}
    playbook = _write(folder / "peer.yml", peer_play(Path(peer).absolute(), texts))
    # The role's templates compare values with `omit`, and older roles have conditions that are not booleans.
    env = {"ANSIBLE_ALLOW_BROKEN_CONDITIONALS": "1"}
    run_playbook(inventory, playbook, env)
    theirs = statistics.median(_unchanged(inventory, playbook, env) for _ in range(runs))
    return [*rows, ratio(_PEER, ours, theirs, "s", 0.17)]


def peer_play(role: Path, texts: Mapping[str, str]) -> dict[str, Any]:
    """Return a play in which the other role writes the same settings, nodes, partitions and GPUs as `texts`."""
    lines = load(texts).lines

    def records(key: str) -> list[dict[str, str]]:
        return [{"name": line.value, **dict(line.pairs[1:])} for line in lines["slurm.conf"] if line.key == key]

    settings = dict(line.pairs[0] for line in lines["slurm.conf"] if line.key not in RECORD_KEYS)
    parts = "(['controller'] if 'slurm_controller' in group_names else []) + "
    parts += "(['exec'] if 'slurm_compute' in group_names else [])"
    variables = {
        "slurm_roles": "{{ " + parts + " }}",
        # The role's default for this key is one that today's Slurm no longer has.
        "slurm_config": {**settings, "CryptoType": None},
        "slurm_nodes": records("nodename"),
        "slurm_partitions": records("partitionname"),
        "slurm_gres_config": [dict(line.pairs) for line in lines["gres.conf"]],
        "slurm_cgroup_config": dict(line.pairs[0] for line in lines["cgroup.conf"]),
    }
    return {"hosts": "all", "become": True, "vars": variables, "roles": [str(role)]}


def _repair(lab: Lab, inventory: Path) -> Row:
    edited, stopped = lab.nodes("slurm_compute")[:2]
    before = lab.run(edited, "cat /etc/slurm/cgroup.conf").stdout
    damage = (
        lab.run(edited, "echo ConstrainDevices=no >> /etc/slurm/cgroup.conf"),
        lab.run(stopped, "systemctl stop slurmd"),
    )
    cost = run_playbook(inventory, "site.yml")
    mended = lab.run(edited, "cat /etc/slurm/cgroup.conf").stdout == before
    met = all(each.ok for each in damage) and mended and lab.run(stopped, "systemctl is-active slurmd").ok
    return Row("site.yml on an edited file and a stopped slurmd", f"{cost.seconds:.1f} s", "repairs both", verdict(met))


def _unchanged(inventory: Path, playbook: str | Path, env: Mapping[str, str] | None = None) -> float:
    cost = run_playbook(inventory, playbook, env)
    if cost.changed:
        raise GpuyardError(f"{playbook} changed something, so its time is not that of an unchanged lab:\n{cost.output}")
    return cost.seconds


def _write(path: Path, play: Mapping[str, Any]) -> Path:
    path.write_text(json.dumps([play]))
    return path
