"""Would a configuration kill a job? Asked when planning, and again on the controller at the last moment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .live import Job


@dataclass(frozen=True)
class Demands:
    """What will exist after a change, and what the change needs of the queue."""

    partitions: list[str]
    nodes: list[str]
    gres: list[str]
    # Nodes that must have no job, each with the reason.
    idle: dict[str, str] = field(default_factory=dict)
    # Changes that lose every job, and changes that lose the running ones.
    empty_queue: list[str] = field(default_factory=list)
    nothing_running: list[str] = field(default_factory=list)
    # What the cluster has now, and will not have.
    lost_features: list[str] = field(default_factory=list)
    lost_licenses: list[str] = field(default_factory=list)


def conflicts(jobs: Sequence[Job], demands: Demands) -> list[str]:
    """Return one sentence for each way in which jobs would be lost."""
    partitions, nodes, gres = set(demands.partitions), set(demands.nodes), set(demands.gres)

    def harms(job: Job) -> Iterator[str]:
        for name in job.partitions:
            if name not in partitions:
                yield f'Removing partition "{name}" would kill {{}}. Keep it in slurm_partitions until it is empty.'
        for node in job.nodes:
            if node in demands.idle:
                yield f"{node} has to be idle ({demands.idle[node]}), but runs {{}}."
            elif node not in nodes:
                yield f"Removing node {node} would kill {{}}. Keep it in slurm_compute until it is idle."
        for node in job.required_nodes:
            if node not in nodes and node not in job.nodes:
                yield f"Removing node {node} would kill {{}}, which asked for it. Wait, or change the request."
        for name in job.gres:
            if name not in gres and not job.nodes:
                yield f"No node would offer {name}, which {{}} asked for. Wait, or change the request."
        for name in job.features:
            if name in demands.lost_features and not job.nodes:
                yield f'No node would have the feature "{name}", which {{}} asked for. Wait, or change the request.'
        for name in job.licenses:
            if name in demands.lost_licenses and not job.nodes:
                yield f'The license "{name}" would go, and {{}} would run without it. Wait, or change the request.'
        for change in [*demands.empty_queue, *(demands.nothing_running if job.nodes else [])]:
            yield f"{change} would lose {{}}. Drain the cluster first."

    victims: dict[str, list[str]] = {}
    for job in jobs:
        for harm in harms(job):
            victims.setdefault(harm, []).append(job.id)
    return [harm.replace("{}", name_jobs(ids)) for harm, ids in victims.items()]


def name_jobs(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - 5} more" if len(ids) > 5 else ""
    return ("job " if len(ids) == 1 else "jobs ") + ", ".join(ids[:5]) + more
