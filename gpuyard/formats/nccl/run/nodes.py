"""Choose nodes and GPUs from what the cluster has. Pure."""

import re
from collections.abc import Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress, natural_order

from gpuyard.client.backends import Node
from gpuyard.core.run import Placement
from gpuyard.formats.nccl.request import Request


def candidates(request: Request, nodes: Sequence[Node]) -> list[Node]:
    """The nodes that the request allows, whether or not they take jobs at present."""
    place, spell = request.placement, request.spell
    if unknown := {*place.nodes, *place.exclude} - {node.name for node in nodes}:
        raise GpuyardError(
            f"The target has no node {compress(unknown)}. It has {compress(node.name for node in nodes)}."
        )
    allowed = [node for node in nodes if _fits(node, place)]
    where = f'partition "{place.partition}"' if place.partition else "the default partition"
    misfit = f"in {where} and fits {spell('constraint')} and {spell('exclude')}. See: sinfo -o '%P %N %f'"
    if outside := set(place.nodes) - {node.name for node in allowed}:
        raise GpuyardError(f"{compress(outside)}: not a node that is {misfit}")
    if not allowed:
        raise GpuyardError(f"No node is {misfit}")
    if place.nodes and len(place.nodes) >= (request.nodes or 0):
        allowed = [node for node in allowed if node.name in place.nodes]
    needed = 1 if request.gpus_per_node is None else request.gpus_per_node
    able = [node for node in allowed if node.gpus >= needed]
    if lacking := [node.name for node in allowed if node.gpus < needed and (node.name in place.nodes or not able)]:
        raise GpuyardError(
            f"{compress(lacking)}: {'no' if needed == 1 else f'fewer than {needed}'} GPUs. "
            f"Choose other nodes, or lower {spell('gpus_per_node')}; with 0, the test runs on CPUs."
        )
    return sorted(able, key=lambda node: natural_order(node.name))


def shape(request: Request, nodes: Sequence[Node]) -> tuple[int, int]:
    """Return the number of nodes, and the most GPUs that so many of them have."""
    usable = [node for node in nodes if node.available or node.name in request.placement.nodes]
    # A second node that is down is a reason to refuse, and not to test one node and pass.
    count = request.nodes or len(request.placement.nodes) or min(len(nodes), 2)
    if len(usable) < count:
        raise GpuyardError(
            f"The test needs {count} nodes, but {len(usable)} can run it{_out_of_service(nodes)}. "
            f"Ask for fewer with {request.spell('nodes')}."
        )
    if request.gpus_per_node is not None:
        return count, request.gpus_per_node
    most = sorted((node.gpus for node in usable), reverse=True)[count - 1]
    return count, min([most, *(node.gpus for node in usable if node.name in request.placement.nodes)])


def peers(request: Request, nodes: Sequence[Node]) -> list[Node]:
    """The nodes to search among."""
    usable, spell = [node for node in nodes if node.available], request.spell
    if len(usable) < 2:
        raise GpuyardError(f"A pair takes two nodes, but {len(usable)} can run the test{_out_of_service(nodes)}.")
    kinds = by_kind(usable)
    if len(kinds) > 1 and request.gpus_per_node != 0:
        found = "; ".join(f"{compress(names)}: {kind}" for kind, names in kinds.items())
        raise GpuyardError(
            f"The nodes differ ({found}), so a sound one could be named for being the weaker kind. "
            f"Search one kind at a time, with {spell('nodelist')} or {spell('partition')}."
        )
    return usable


def by_kind(nodes: Sequence[Node]) -> dict[str, list[str]]:
    """Group the nodes' names by the number and type of their GPUs."""
    kinds: dict[str, list[str]] = {}
    for node in nodes:
        kinds.setdefault(f"{node.gpus} {'/'.join(sorted(node.gpu_types)) or 'GPUs'}", []).append(node.name)
    return kinds


def _fits(node: Node, place: Placement) -> bool:
    if place.partition:
        inside = not set(place.partition.split(",")).isdisjoint(node.partitions)
    else:
        inside = node.in_default_partition
    # An expression such as "a|b" is left to Slurm.
    features = {feature for feature in place.features if re.fullmatch(r"[\w.-]+", feature)}
    return inside and node.name not in place.exclude and features.issubset(node.features)


def _out_of_service(nodes: Sequence[Node]) -> str:
    out = compress(node.name for node in nodes if not node.available)
    return f" (out of service: {out})" if out else ""
