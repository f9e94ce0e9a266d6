"""Choose the nodes to burn in."""

from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard.burn_in.request import Request
from gpuyard.client.backends import Node
from gpuyard.formats.nccl.request import Request as Collective
from gpuyard.formats.nccl.run import nodes
from gpuyard.formats.nccl.run.waiting import Cluster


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
    allowed = nodes.candidates(Collective(placement=place, gpus_per_node=0, spell=request.spell), known)
    chosen = [
        node
        for node in allowed
        if node.gpus or node.name in request.placement.nodes or request.options_of(node.name).expect.get("gpus")
    ]
    without = hostlist.compress({node.name for node in allowed} - {node.name for node in chosen})
    if not chosen:
        raise GpuyardError(f"{without}: no GPUs. Choose another {request.spell('partition')}.")
    return chosen, [f"Left out, since Slurm knows of no GPU there: {without}."] if without else []
