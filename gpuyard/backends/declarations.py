"""What the declarations of several backends have in common."""

from gpuyard.core.capabilities import GRAPH_OPTIONS, TASK_OPTIONS

MEMORY = frozenset({"resources.memory_mib", "resources.memory_limit_mib"})
NODE_CHOICE = frozenset({"placement.nodes", "placement.exclude", "placement.selector"})
STORAGE = frozenset({"mounts", "artifacts", "blobs"})

# A backend that is not Kubernetes ignores these.
NOT_KUBERNETES = {
    "placement.tolerations": "it has no taints",
    **dict.fromkeys(("resources.other_requests", "resources.other_limits"), "a job may use all that its node has"),
}
# A backend that is no batch scheduler ignores these.
NOT_BATCH = {
    **dict.fromkeys(("placement.partition", "placement.account", "placement.qos"), "it has none"),
    **dict.fromkeys(("runtime", "stage_image"), "it has one way to start a job"),
}

ONE_MACHINE_OPTIONS = frozenset(
    {*TASK_OPTIONS, *GRAPH_OPTIONS, "resources.tasks_per_node", "resources.gpu_type", "placement.gpus", "checkpoint"}
)
BATCH_OPTIONS = frozenset(
    {
        *(TASK_OPTIONS | GRAPH_OPTIONS | MEMORY | NODE_CHOICE | STORAGE),
        *("resources.tasks_per_node", "resources.gpu_type", "resources.exclusive"),
        *("placement.partition", "placement.account", "placement.features", "runtime", "modules"),
    }
)
KUBERNETES_OPTIONS = frozenset(
    {*MEMORY, *NODE_CHOICE, "resources.other_requests", "resources.other_limits", "placement.tolerations"}
    | {"resources.gpu_resource", "mounts"}
)
KUBERNETES_ADVICE = {
    "resources.gpu_type": "Give only the number of GPUs and a selector such as nvidia.com/gpu.product=NAME",
    "resources.exclusive": "Ask for all of a node's GPUs",
    "placement.features": "Give a selector for the nodes' labels",
    "modules": "Put them in the image",
    "drain": "An admin can run: kubectl cordon NODE",
}
