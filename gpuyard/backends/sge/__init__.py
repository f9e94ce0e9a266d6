"""Grid Engine, directly or over SSH."""

from gpuyard.backends.declarations import BATCH_OPTIONS, NOT_KUBERNETES
from gpuyard.core.capabilities import FOR_SSH, Capabilities, Images

CAPABILITIES = Capabilities(
    title="Grid Engine",
    implementation="gpuyard.backends.sge.backend:GridEngine",
    images=Images.FILE,
    target_fields=FOR_SSH,
    honours=BATCH_OPTIONS | {"options.qsub"},
    ignores={**NOT_KUBERNETES, "placement.qos": "it has none", "stage_image": "an image is read where it is"},
    advice={
        **dict.fromkeys(("placement.gpus", "placement.cpus"), "Ask for how many: Grid Engine chooses them."),
        "interactive": "Use qlogin.",
    },
    host_files=True,
    work_folder=True,
    shared_queue=True,
    config_table="sge",
    partition_word="queue",
    submits_with="qsub",
)
