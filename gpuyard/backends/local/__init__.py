"""Plain processes on one machine."""

from gpuyard.backends.declarations import NOT_BATCH, NOT_KUBERNETES, ONE_MACHINE_OPTIONS, STORAGE
from gpuyard.core.capabilities import FOR_SSH, Capabilities, Images

CAPABILITIES = Capabilities(
    title="The backend local",
    implementation="gpuyard.backends.local.backend:LocalProcesses",
    images=Images.NONE,
    target_fields=FOR_SSH,
    honours=ONE_MACHINE_OPTIONS | STORAGE,
    ignores=NOT_BATCH | NOT_KUBERNETES,
    advice={"modules": "Load them before you submit", "interactive": "Run the command in your shell"},
    host_files=True,
    work_folder=True,
    all_memory=True,
)
