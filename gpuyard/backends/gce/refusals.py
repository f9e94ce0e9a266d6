"""What Compute Engine cannot run as it was asked. Pure."""

import re
from collections.abc import Iterator

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends import unhonoured
from gpuyard.backends.gce.machines import machine_for
from gpuyard.core.image_names import is_image_name
from gpuyard.core.run import Job, Run, Target
from gpuyard.target.runtimes import is_image_file

_PLACES = {
    "project": (r"[a-z][a-z0-9.:-]{0,99}", "the project's id"),
    "zone": (r"[a-z]+(-[a-z0-9]+)+", "one such as europe-west4-a"),
    "bucket": (r"[a-z0-9][a-z0-9_.-]{1,221}", "a bucket of Cloud Storage, without a folder"),
}


def bucket_name(target: Target) -> str:
    return (target.bucket or "").removeprefix("gs://").rstrip("/")


def target_faults(target: Target) -> Iterator[str]:
    if target.host:
        yield f"Compute Engine is reached with gcloud, and not through {target.host}. Leave out --host or GPUYARD_HOST."
    for name, given in (("project", target.project), ("zone", target.zone), ("bucket", bucket_name(target))):
        if given and not re.fullmatch(_PLACES[name][0], given):
            yield f"{given!r} cannot be the {name}. Give {_PLACES[name][1]}."
    if target.max_vms is not None and target.max_vms < 1:
        yield f"At most {target.max_vms} VMs would run nothing. Allow at least 1."


def faults(run: Run) -> Iterator[str]:
    if run.is_interactive:
        yield "Compute Engine has no interactive jobs. Use `gcloud compute ssh` on a VM of your own."
    for job in run.jobs:
        prefix = f"{job.name}: " if len(run.jobs) > 1 else ""
        yield from (prefix + fault for fault in _faults(job))


def _faults(job: Job) -> Iterator[str]:
    try:
        machine_for(job)
    except GpuyardError as error:
        yield str(error)
    given = {
        "several nodes": job.resources.nodes > 1,
        "several tasks on a node": job.resources.tasks_per_node > 1,
        "a list of nodes": job.placement.nodes,
        "chosen GPUs or CPUs": job.placement.gpus or job.placement.cpus,
        "AMD GPUs": job.resources.gpus_per_node and unhonoured.gpu_vendor(job) == "amd",
        "mounts": job.mounts,
        "artifacts": job.inputs or job.outputs,
        "Azure blobs": job.blobs,
        "checkpoint signals": job.checkpoint,
        "environment modules": job.modules,
        "a container runtime": job.runtime,
    }
    if named := [what for what, value in given.items() if value]:
        yield f"Compute Engine cannot run a job with {', '.join(named)}. Leave that out, or use Slurm."
    yield from unhonoured.gpu_faults(job)
    if job.image and (is_image_file(job.image) or not is_image_name(job.image)):
        yield f"A VM cannot pull {job.image!r}. Give a Docker image's name, as [REGISTRY/]NAME[:TAG]."
    if (install := job.vm.install) is not None:
        if not job.code:
            yield "The install script has to be part of the job's code. Add --snapshot."
        if not install or install.startswith("/") or ".." in install.split("/") or "\0" in install:
            yield f"{install!r} is not a path below the job's code. Give the install script relative to that folder."


def warnings(job: Job) -> Iterator[tuple[str, str, str]]:
    for field in ("partition", "account", "qos", "features", "exclude", "selector"):
        if getattr(job.placement, field):
            yield job.name, f"placement.{field}", f"Compute Engine has no {field}, so that is ignored."
    for program in job.options:
        yield job.name, "options", f"Compute Engine takes no options for {program}, so they are ignored."
    if not job.resources.time_limit_s and not job.incidental:
        yield job.name, "resources.time_limit_s", "No time limit is given, so a task is stopped after 24 hours."
    yield from unhonoured.warnings(job, "Compute Engine")
