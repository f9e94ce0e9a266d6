"""Read a cluster, in as much detail as its backend gives."""

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres_text import Gpus

from gpuyard.client.client import Client
from gpuyard.core.run import Target
from gpuyard.monitor import grid_engine, slurm
from gpuyard.monitor.cluster_state import Cluster, Node


def read(client: Client, target: Target) -> Cluster:
    if target.backend == "slurm":
        return slurm.read(client.transport(target), client.resolved(target).cluster)
    if target.backend == "sge":
        return grid_engine.read(client.transport(target))
    return Cluster(
        [
            Node(
                node.name,
                node.state,
                node.available,
                [Gpus("+".join(node.gpu_types), node.gpus, None)] if node.gpus else [],
                node.partitions,
            )
            for node in client.nodes(target)
        ]
    )
