"""The Kubernetes backend, and what the Argo backend shares with it."""

from gpuyard.backends.declarations import KUBERNETES_ADVICE, KUBERNETES_OPTIONS, NOT_BATCH
from gpuyard.core.capabilities import FOR_KUBERNETES, POD_OPTIONS, TASK_OPTIONS, Capabilities, Images

CAPABILITIES = Capabilities(
    title="Kubernetes",
    implementation="gpuyard.backends.kubernetes.backend:Kubernetes",
    images=Images.REGISTRY,
    target_fields=FOR_KUBERNETES,
    honours=KUBERNETES_OPTIONS | POD_OPTIONS | TASK_OPTIONS | {"resources.nodes", "resources.tasks_per_node"},
    ignores=NOT_BATCH,
    advice={**KUBERNETES_ADVICE, "interactive": "Submit `sleep 3600`, and use `kubectl exec -it` on its pod"},
    needs_image=True,
    shared_queue=True,
    always_releases=True,
)
