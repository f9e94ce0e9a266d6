"""The values that Kubernetes cannot take. Pure."""

import re
from collections.abc import Iterator

from gpuyard.backends.kubernetes import objects
from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.pod_patch import patch_faults
from gpuyard.core.run import JOB_FILES, JOB_OUTPUT, Job, Run
from gpuyard.core.task_script import INSIDE
from gpuyard.core.validate import job_faults

# A variable of the job: how long each of several pods stays at least, so that its peers get to see its name.
DNS_CACHE = "GPUYARD_DNS_CACHE_S"
# A ConfigMap or a Secret holds 1 MiB.
OBJECT_LIMIT = 900_000

_PULL_POLICIES = ("Always", "IfNotPresent", "Never")


def faults(run: Run) -> list[str]:
    return job_faults(run, _shape_faults, _pod_faults, _mount_faults, objects.placement_faults, patch_faults)


def mount_points(job: Job) -> list[str]:
    code = [job.code.path] if job.code else []
    return [*(mount.target for mount in job.mounts), *(claim.path for claim in job.pod.claims), *code]


def _shape_faults(job: Job) -> Iterator[str]:
    wanted = job.resources
    if job.array and wanted.nodes > 1:
        yield "On Kubernetes each task of an array has one node. Submit the jobs of several nodes one by one."
    if wanted.nodes * wanted.tasks_per_node > 1 and job.launcher in LAUNCHERS and LAUNCHERS[job.launcher].mpi:
        yield f'Kubernetes cannot start the tasks of the launcher "{job.launcher}". Choose ranks or torchrun.'
    if wanted.nodes * wanted.tasks_per_node > 1 and job.launcher in LAUNCHERS and LAUNCHERS[job.launcher].once:
        yield (
            f'The launcher "{job.launcher}" leaves it to srun to start several tasks, and Kubernetes has no srun. '
            "Ask for one node and one task, or choose ranks or torchrun."
        )
    texts = (*job.command, *(value or "" for value in job.environment.values()), *job.files.values())
    if (size := sum(len(text.encode(errors="replace")) for text in texts)) > OBJECT_LIMIT:
        yield (
            f"The command, variables and files have {size:,} bytes, and Kubernetes takes {OBJECT_LIMIT:,}. "
            "Put the large ones in the snapshot, or on a claim."
        )
    if not re.fullmatch(r"[0-9]{1,4}", job.environment.get(DNS_CACHE) or "0"):
        yield f"{DNS_CACHE} is {job.environment[DNS_CACHE]!r}. Give a number of seconds."


def _pod_faults(job: Job) -> Iterator[str]:
    pod = job.pod
    if pod.pull_policy not in (None, *_PULL_POLICIES):
        yield f"{pod.pull_policy!r} is not a pull policy. Choose from: {', '.join(_PULL_POLICIES)}."
    if pod.retries < 0 or pod.gather_s < 1:
        yield f"{pod.retries} retries and {pod.gather_s} s to wait for all pods were asked for. Give at least 0 and 1."
    if pod.pull_login and pod.pull_login not in job.secrets:
        yield f"The registry login {pod.pull_login} is not one of the job's secrets. Add it to them."
    if pod.output_in_log and (pod.output_claim or pod.output_storage_class or pod.output_mib):
        yield "--output-in-log makes no claim, so it does not go with a claim's name, class or size. Keep one."
    if pod.output_claim and pod.output_mib:
        yield "--output-size is for a new claim, and --output-claim names one that exists. Keep one."
    claims = (claim.name for claim in pod.claims)
    for name in (pod.service_account, pod.output_claim, pod.output_storage_class, *pod.pull_secrets, *claims):
        if name is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):
            yield f"{name!r} cannot name an object of Kubernetes. Use lower-case letters, digits, dots and hyphens."


def _mount_faults(job: Job) -> Iterator[str]:
    for mount in job.mounts:
        if not mount.source.startswith("/") or ".." in mount.source.split("/"):
            yield f"The mount's source {mount.source!r} is a path on the node. Give it in full, with no .. in it."
    points = mount_points(job)
    for path in (*points, *(mount.source for mount in job.mounts)):
        if JOB_FILES in path or JOB_OUTPUT in path:
            yield "The job's own folders cannot be part of a mount. Give a path."
    for path in points:
        if path.startswith(INSIDE):
            yield f"The mount point {path} is gpuyard's own. Choose another."
    for claim in job.pod.claims:
        if not claim.path.startswith("/") or not claim.path.strip("/") or points.count(claim.path) > 1:
            yield f"The claim {claim.name} cannot be mounted at {claim.path!r}. Give an absolute path of its own."
