"""The Docker backend."""

from gpuyard.backends.declarations import MEMORY, NOT_BATCH, NOT_KUBERNETES, ONE_MACHINE_OPTIONS, STORAGE
from gpuyard.core.capabilities import FOR_SSH, Capabilities, Images

CAPABILITIES = Capabilities(
    title="Docker",
    implementation="gpuyard.backends.docker.backend:Docker",
    images=Images.ENGINE,
    target_fields=FOR_SSH,
    honours=ONE_MACHINE_OPTIONS | MEMORY | STORAGE | {"placement.cpus", "options.docker"},
    ignores=NOT_BATCH | NOT_KUBERNETES,
    advice={"modules": "Put them in the image"},
    needs_image=True,
    work_folder=True,
    interactive=True,
    all_memory=True,
)
