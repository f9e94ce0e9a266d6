"""What a burn-in sets out to test. Its run keeps the plan as a label, so that a later command can judge it alike."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard.burn_in.request import Request
from gpuyard.client.backends import Node
from gpuyard.core.records import Record
from gpuyard.formats.nccl.request import Request as Collective
from gpuyard.formats.nccl.run.nodes import candidates
from gpuyard.formats.nccl.run.waiting import Cluster

KIND = "burn-in"
_FORMAT = 1


@dataclass(frozen=True)
class Plan:
    duration_s: int
    # All that have to pass, whether or not they get a job.
    nodes: list[Node]
    # gpuyard_expect, by node.
    expect: Mapping[str, Mapping[str, int | None]]
    notes: list[str]
    # Whether the nodes are a scheduler's, and not one machine.
    on_slurm: bool

    @property
    def with_jobs(self) -> list[Node]:
        """Return the nodes that get a job. One machine always does, since the job also finds cards without a driver."""
        return [node for node in self.nodes if node.available and (node.gpus or not self.on_slurm)]

    def as_labels(self) -> dict[str, str]:
        return {KIND: json.dumps({"format": _FORMAT, **asdict(self)})}

    @classmethod
    def of(cls, record: Record) -> "Plan":
        if record.run.kind != KIND:
            raise GpuyardError(f"Run {record.id} is no burn-in. See: gpuyard list --kind {KIND}")
        try:
            stored = versioned.loads(record.run.labels[KIND], _FORMAT, f"Run {record.id}")
            return cls(**{**stored, "nodes": [Node(**node) for node in stored["nodes"]]})
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise GpuyardError(f"The record of run {record.id} is damaged ({error!r}).") from None


def reserved_nodes(cluster: Cluster, request: Request) -> frozenset[str]:
    if not (name := request.reservation):
        return frozenset()
    if not (found := cluster.client.reservation_nodes(cluster.target, name)):
        raise GpuyardError(f"{request.spell('reservation')}: {name} has no nodes. See: scontrol show reservation")
    return found


def choose(cluster: Cluster, request: Request) -> tuple[list[Node], list[str]]:
    """Return the nodes that have to pass, whether or not they take jobs at present, and notes on the others."""
    place, known = request.placement, cluster.nodes()
    if not cluster.capabilities.is_batch:
        return known, []
    if cluster.reserved:
        if outside := set(place.nodes) - cluster.reserved:
            raise GpuyardError(f"{hostlist.compress(outside)}: not in the reservation {request.reservation}.")
        place = replace(place, nodes=place.nodes or tuple(sorted(cluster.reserved.difference(place.exclude))))
        if not place.nodes:
            raise GpuyardError(f"{request.spell('exclude')} leaves no node of the reservation {request.reservation}.")
    allowed = candidates(Collective(placement=place, gpus_per_node=0, spell=request.spell), known)
    chosen = [
        node
        for node in allowed
        if node.gpus or node.name in request.placement.nodes or request.options_of(node.name).expect.get("gpus")
    ]
    without = hostlist.compress({node.name for node in allowed} - {node.name for node in chosen})
    if not chosen:
        raise GpuyardError(f"{without}: no GPUs. Choose another {request.spell('partition')}.")
    return chosen, [f"Left out, since Slurm knows of no GPU there: {without}."] if without else []
