"""Grid Engine, directly or over SSH."""

from gpuyard.backends.declarations import BATCH_OPTIONS, NOT_KUBERNETES
from gpuyard.core.capabilities import FOR_SSH, Capabilities, Images

CAPABILITIES = Capabilities(
    title="Grid Engine",
    implementation="gpuyard.backends.sge.backend:GridEngine",
    images=Images.FILE,
    target_fields=FOR_SSH,
    honours=BATCH_OPTIONS | {"gpu_complex", "options.qsub"},
    ignores={**NOT_KUBERNETES, "placement.qos": "it has none", "stage_image": "an image is read where it is"},
    advice={
        **dict.fromkeys(("placement.gpus", "placement.cpus"), "Ask only for how many"),
        "interactive": "Use qlogin",
        "drain": "An operator can run: qmod -d '*@NODE'",
    },
    host_files=True,
    work_folder=True,
    shared_queue=True,
    config_table="sge",
    partition_word="queue",
    submits_with="qsub",
)
