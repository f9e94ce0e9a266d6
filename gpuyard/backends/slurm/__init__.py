"""The Slurm backend."""

from gpuyard.backends.declarations import BATCH_OPTIONS, NOT_KUBERNETES
from gpuyard.core.capabilities import FOR_SSH, Capabilities, Images

CAPABILITIES = Capabilities(
    title="Slurm",
    implementation="gpuyard.backends.slurm.backend:Slurm",
    images=Images.FILE,
    target_fields=(*FOR_SSH, "cluster"),
    honours=BATCH_OPTIONS
    | {"resources.nodes", "placement.qos", "stage_image", "checkpoint", "options.sbatch", "options.srun"},
    ignores=NOT_KUBERNETES,
    advice=dict.fromkeys(("placement.gpus", "placement.cpus"), "Ask only for how many"),
    host_files=True,
    work_folder=True,
    shared_queue=True,
    interactive=True,
    all_memory=True,
    config_table="slurm",
    submits_with="sbatch",
)
