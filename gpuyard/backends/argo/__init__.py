"""The Argo Workflows backend."""

from gpuyard.backends.declarations import KUBERNETES_ADVICE, KUBERNETES_OPTIONS, NOT_BATCH, STORAGE
from gpuyard.core.capabilities import FOR_KUBERNETES, POD_OPTIONS, Capabilities, Images

# A job has one pod, and no folder for its output.
_POD_OPTIONS = {name for name in POD_OPTIONS if not name.startswith(("pod.output_", "pod.gather_"))}

CAPABILITIES = Capabilities(
    title="Argo",
    implementation="gpuyard.backends.argo.backend:Argo",
    images=Images.REGISTRY,
    target_fields=FOR_KUBERNETES,
    honours=KUBERNETES_OPTIONS | STORAGE | _POD_OPTIONS | {"after"},
    ignores={**NOT_BATCH, "pod.gather_s": "a job has one pod"},
    advice=KUBERNETES_ADVICE,
    needs_image=True,
    shared_queue=True,
    always_releases=True,
)
