"""Read a cluster, in as much detail as its backend gives."""

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres_text import Gpus

from gpuyard.client.client import Client
from gpuyard.core.cluster_state import Cluster, Node
from gpuyard.core.run import Target


def read(client: Client, target: Target) -> Cluster:
    if surveyed := client.survey(target):
        return surveyed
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
