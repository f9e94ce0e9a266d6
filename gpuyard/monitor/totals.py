"""Add a cluster's GPUs up by node, type, partition and user. Pure."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres_text import Gpus
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import natural_order

from gpuyard.core.cluster_state import Cluster, Node, QueuedJob, mean_percent

# Each GPU is in exactly one of the last four.
_COUNTS = ("total", "used", "free", "unavailable", "unknown")


def describe(cluster: Cluster) -> dict[str, Any]:
    overall: Counter[str] = Counter()
    types: defaultdict[str, Counter[str]] = defaultdict(Counter)
    partitions: defaultdict[str, Counter[str]] = defaultdict(Counter)
    nodes = []
    for node in sorted(cluster.nodes, key=lambda each: natural_order(each.name)):
        own = Counter(nodes=1)
        for gpus in node.gpus:
            counts = _split(node, gpus)
            own.update(counts)
            types[gpus.type or "untyped"].update(counts, nodes=1)
        overall.update(own)
        for name in node.partitions:
            partitions[name].update(own)
            if name in node.closed_partitions:
                partitions[name].update(free=-own["free"], unavailable=own["free"])
        facts = {key: getattr(node, key) for key in ("name", "state", "available", "reason", "partitions", "full")}
        facts |= {"use_percent": mean_percent(node.use), "use": [gpu and asdict(gpu) for gpu in node.use]}
        nodes.append({**facts, "types": [gpus.type for gpus in node.gpus if gpus.type], **_counts(own)})
    jobs = cluster.jobs
    return {
        "gpus": _counts(overall),
        "nodes": nodes,
        "types": _groups(types),
        "partitions": _groups(partitions),
        "users": None if jobs is None else _users(jobs),
        "queue": None if jobs is None else [asdict(job) for job in sorted(jobs, key=lambda job: job.waiting)],
        "use": _use(cluster),
        "use_problem": cluster.use_problem,
    }


def _use(cluster: Cluster) -> dict[str, Any] | None:
    if cluster.idle_after is None:
        return None
    gpus = [gpu for node in cluster.nodes for gpu in node.use]
    known = [gpu for gpu in gpus if gpu and gpu.percent is not None]
    idle_jobs = [
        {"id": job.id, "name": job.name, "user": job.user, "gpus": job.gpus, "idle": list(map(asdict, job.idle))}
        for job in sorted(cluster.jobs or (), key=lambda job: -sum(gpu.seconds for gpu in job.idle))
        if job.idle
    ]
    return {
        "percent": mean_percent(known),
        "measured": len(known),
        "not_measured": len(gpus) - len(known),
        "held_idle": sum(len(job.idle) for job in cluster.jobs or ()),
        "idle_after_s": cluster.idle_after,
        "idle_jobs": idle_jobs,
        "simulated": cluster.simulated,
    }


def _split(node: Node, gpus: Gpus) -> Mapping[str, int]:
    used = gpus.used or 0
    rest = "unavailable" if node.full or not node.available else "unknown" if gpus.used is None else "free"
    return {"total": gpus.total, "used": used, rest: gpus.total - used}


def _counts(counts: Counter[str]) -> dict[str, int]:
    return {key: counts[key] for key in _COUNTS}


def _groups(groups: Mapping[str, Counter[str]]) -> list[dict[str, Any]]:
    return [{"name": name, "nodes": counts["nodes"], **_counts(counts)} for name, counts in sorted(groups.items())]


def _users(jobs: Sequence[QueuedJob]) -> list[dict[str, Any]]:
    users: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for job in jobs:
        if job.waiting:
            users[job.user].update(waiting=job.tasks, gpus_wanted=job.gpus * job.tasks)
        else:
            users[job.user].update(running=job.tasks, gpus=job.gpus, shards=job.shards)
    keys = ("gpus", "shards", "running", "waiting", "gpus_wanted")
    ranked = sorted(users.items(), key=lambda item: (-item[1]["gpus"], -item[1]["gpus_wanted"], item[0]))
    return [{"name": name, **{key: counts[key] for key in keys}} for name, counts in ranked]
