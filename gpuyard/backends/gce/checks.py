"""The values that Compute Engine cannot take. Pure."""

import re
from collections.abc import Iterator

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.gce.machines import machine_for
from gpuyard.core.run import Job, Run, Target
from gpuyard.core.validate import job_faults

_PLACES = {
    "project": (r"[a-z][a-z0-9.:-]{0,99}", "the project's id"),
    "zone": (r"[a-z]+(-[a-z0-9]+)+", "one such as europe-west4-a"),
    "bucket": (r"[a-z0-9][a-z0-9_.-]{1,221}", "a bucket of Cloud Storage, without a folder"),
}


def bucket_name(target: Target) -> str:
    return (target.bucket or "").removeprefix("gs://").rstrip("/")


def target_faults(target: Target) -> Iterator[str]:
    for name, given in (("project", target.project), ("zone", target.zone), ("bucket", bucket_name(target))):
        if given and not re.fullmatch(_PLACES[name][0], given):
            yield f"{given!r} cannot be the {name}. Give {_PLACES[name][1]}."
    if target.max_vms is not None and target.max_vms < 1:
        yield f"At most {target.max_vms} VMs would run nothing. Allow at least 1."


def faults(run: Run) -> list[str]:
    return job_faults(run, _faults)


def _faults(job: Job) -> Iterator[str]:
    try:
        machine_for(job)
    except GpuyardError as error:
        yield str(error)
    if job.resources.gpus_per_node and job.resources.gpu_vendor == "amd":
        yield "Compute Engine has no AMD GPUs. Ask for NVIDIA's."
    if (install := job.vm.install) is not None:
        if not job.code:
            yield "The install script has to be part of the job's code. Add --snapshot."
        if not install or install.startswith("/") or ".." in install.split("/") or "\0" in install:
            yield f"{install!r} is not a path below the job's code. Give the install script relative to that folder."


def warnings(job: Job) -> Iterator[tuple[str, str, str]]:
    if not job.resources.time_limit_s and not job.incidental:
        yield job.name, "resources.time_limit_s", "No time limit is given, so a task is stopped after 24 hours."
