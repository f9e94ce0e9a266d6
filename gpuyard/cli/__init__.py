"""The `gpuyard` command."""

import atexit
import gc

# A command makes little garbage, and much that lasts. To search that, while modules load and again at the exit, would
# take a sixth of a submission's time. So this comes before the other imports.
gc.set_threshold(200_000)
atexit.register(gc.freeze)

import click  # noqa: E402

from gpuyard.cli.common.commands import Group  # noqa: E402

_SECTIONS = {
    "Start work": (
        ("submit", "submit", "Run a command or a batch script as a job."),
        ("experiment", "experiment", "Run a config, seeds or a search, and rank the trials."),
        ("pipeline", "pipeline", "Check and run pipelines of stages."),
        ("model", "model", "Build and run the models of a models.json."),
    ),
    "Follow runs": (
        ("list", "list", "List runs, newest first."),
        ("status", "status", "Show a run's state, and why it waits or failed."),
        ("logs", "logs", "Print a run's output."),
        ("fetch", "fetch", "Copy the files that a run has written."),
        ("cancel", "cancel", "Stop runs."),
        ("monitor", "monitor", "Watch GPUs, the queue and your runs."),
    ),
    "Set up and keep": (
        ("init", "init", "Write your config file."),
        ("image", "image", "Turn container images into files that jobs can run."),
        ("sync", "sync", "Back up runs and results to a bucket."),
        ("retrieve", "retrieve", "Bring back a run's results from the backup, verified."),
        ("clean", "clean", "Remove old images and code snapshots from a target."),
        ("vms", "vms", "List or delete gpuyard's VMs in a cloud project."),
    ),
    "Test a cluster": (
        ("detect", "detect", "List this machine's GPUs and RDMA ports."),
        ("snapshot", "detect", "Save what detect reads of the hardware, to replay it."),
        ("check", "check", "Find the faults in Slurm's configuration files."),
        ("burn-in", "burn_in", "Test nodes with all their GPUs under full load."),
        ("nccl", "nccl", "Test the fabric with collectives, and find a bad node."),
        ("lab", "lab", "Try a cluster on this machine, with simulated GPUs."),
    ),
}


@click.group(
    cls=Group,
    sections=_SECTIONS,
    example="gpuyard submit --gpus 1 --wait -- python train.py",
)
@click.version_option(package_name="gpuyard")
def main() -> None:
    """From bare GPU machines to a Slurm cluster that is proven to work."""
