"""Compute Engine: VMs that are made with gcloud, and delete themselves."""

from gpuyard.backends.declarations import NOT_BATCH, NOT_KUBERNETES
from gpuyard.core.capabilities import FOR_VMS, GRAPH_OPTIONS, TASK_OPTIONS, VM_OPTIONS, Capabilities, Images

CAPABILITIES = Capabilities(
    title="Compute Engine",
    implementation="gpuyard.backends.gce.backend:Gce",
    images=Images.REGISTRY,
    target_fields=FOR_VMS,
    honours=TASK_OPTIONS | GRAPH_OPTIONS | VM_OPTIONS | {"resources.gpu_type", "resources.memory_mib"},
    ignores={
        **NOT_BATCH,
        **NOT_KUBERNETES,
        "resources.exclusive": "a task has its VM to itself anyway",
        "placement.exclude": "every VM is new",
    },
    advice={
        "interactive": "Use `gcloud compute ssh` on a VM of your own",
        "lists_nodes": "For its VMs, see: gpuyard vms",
    },
    lists_nodes=False,
    reached_from_anywhere=True,
    config_table="gcp",
)
