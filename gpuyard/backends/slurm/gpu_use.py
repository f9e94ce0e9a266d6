"""Put the exporters' measurements beside Slurm's allocations. What is not known is None, and never idle. Pure."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.metrics.polling import FORMAT

from gpuyard.core.cluster_state import Cluster, GpuUse, IdleGpu, Node, QueuedJob, mean_percent

# For the end of the script that asks Slurm. Whatever becomes of it, the rest of the answer stands.
COMMAND = "[ ! -x /usr/local/libexec/gpuyard-metrics ] || /usr/local/libexec/gpuyard-metrics use 2>&1 || true"

Measured = Mapping[str, Sequence[GpuUse | None]]


def added(cluster: Cluster, text: str) -> Cluster:
    if not text.strip():
        return cluster
    try:
        answer = json.loads(text)
        if answer["format"] != FORMAT:
            return replace(cluster, use_problem="The cluster's exporters are of a later gpuyard. Upgrade this one.")
        idle_after, answers = int(answer["idle_after_s"]), dict(answer["nodes"])
    except (ValueError, KeyError, TypeError):
        return replace(cluster, use_problem=f"Real use is not known: {text.strip()[-300:]}")
    measured = {node.name: _measured(node, answers.get(node.name)) for node in cluster.nodes}
    return replace(
        cluster,
        nodes=[replace(node, use=measured[node.name]) for node in cluster.nodes],
        jobs=[_job(job, measured, idle_after) for job in cluster.jobs or ()],
        idle_after=idle_after,
        simulated=any(isinstance(each, dict) and each.get("simulated") for each in answers.values()),
    )


def _measured(node: Node, answer: Any) -> list[GpuUse | None]:
    total = sum(gpus.total for gpus in node.gpus)
    try:
        gpus = [_gpu(gpu) if gpu else None for gpu in answer["gpus"]]
    except (ValueError, KeyError, TypeError, OverflowError):
        gpus = []
    # While Slurm and the node count differently, an index may mean another GPU.
    return gpus if len(gpus) == total else [None] * total


def _gpu(found: Mapping[str, Any]) -> GpuUse:
    keys = ("percent", "used_mib", "total_mib", "watts")
    percent, used, total, watts = (None if found[key] is None else round(found[key]) for key in keys)
    return GpuUse(percent, used, total, watts, 0 if percent is None else int(found["idle_s"]))


def _job(job: QueuedJob, measured: Measured, idle_after: int) -> QueuedJob:
    if job.state != "running":
        return job
    held, idle = [], []
    for holding in job.holdings:
        gpus = dict(enumerate(measured.get(holding.node, ())))
        held += [None] * (holding.gpus - len(holding.indices)) + [gpus.get(index) for index in holding.indices]
        for index in holding.indices:
            # What the GPU did before the job had it is not the job's doing.
            if (gpu := gpus.get(index)) and (seconds := min(gpu.idle_s, job.seconds or 0)) >= idle_after:
                idle.append(IdleGpu(holding.node, index, seconds))
    return replace(job, use_percent=mean_percent(held), idle=idle)
