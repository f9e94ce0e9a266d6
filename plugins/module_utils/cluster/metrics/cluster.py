"""The controller's side: node states, and who holds which GPU. It asks Slurm once for all the nodes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...common.durations import squeue_seconds
from ...common.process import output_of
from ...slurm import allocations, gres_text, squeue
from ...slurm.live import NodeState, database_trouble, has_database, parse_nodes, read_settings
from ..alerts.events import is_out, trouble
from .exposition import Point

_TIMEOUT = 15
_JOB_FIELDS = ("JobID", "ArrayJobID", "ArrayTaskID", "UserName", "NodeList", "TimeUsed")


@dataclass(frozen=True)
class Cluster:
    nodes: dict[str, NodeState]
    # For each node: how many GPUs it has, and how many of them are allocated.
    gpus: dict[str, tuple[int, int]]
    # For each node: its running jobs, with Slurm's indices of their GPUs.
    jobs: dict[str, list[dict[str, Any]]]


def read() -> Cluster:
    return parse(
        output_of(["scontrol", "--all", "--details", "show", "node"], _TIMEOUT),
        squeue.read(_JOB_FIELDS, "--states=RUNNING", timeout=_TIMEOUT),
        output_of(["scontrol", "--all", "--details", "--oneliner", "show", "job"], _TIMEOUT),
    )


def database_answers() -> bool | None:
    """Return None on a cluster without accounting."""
    return not database_trouble() if has_database(read_settings()) else None


def parse(node_text: str, queue: list[squeue.Row], details: str) -> Cluster:
    nodes, gpus = parse_nodes(node_text), {}
    for block in re.split(r"^NodeName=", node_text, flags=re.MULTILINE)[1:]:
        name, used = block.split()[0], re.search(r"^\s+GresUsed=(\S+)", block, re.MULTILINE)
        pools = gres_text.node_gpus(nodes[name].gres, used[1] if used else "")
        gpus[name] = sum(pool.total for pool in pools), sum(pool.used or 0 for pool in pools)
    held = allocations.by_job(details)
    jobs: dict[str, list[dict[str, Any]]] = {}
    for job, array, task, user, hosts, time_used in queue:
        facts = {"id": f"{array}_{task}" if task.isdigit() else job, "user": user}
        for node, text in allocations.by_node(held.get(job, ""), hosts).items():
            indices = [index for gres in gres_text.parse(text) if gres.name == "gpu" for index in gres.indices]
            jobs.setdefault(node, []).append({**facts, "seconds": squeue_seconds(time_used), "indices": indices})
    return Cluster(nodes, gpus, jobs)


def points(cluster: Cluster | None) -> Iterator[Point]:
    yield Point("slurm_up", {}, cluster is not None)
    if cluster is None:
        return
    for name, node in cluster.nodes.items():
        own = {"node": name}
        yield Point("node_state", {**own, "state": "+".join(node.flags).lower()}, 1)
        if is_out(node):
            yield Point("node_out_of_service", {**own, "kind": trouble(node) or "routine", "reason": node.reason}, 1)
        yield Point("node_gpus", own, cluster.gpus[name][0])
        yield Point("node_gpus_allocated", own, cluster.gpus[name][1])
