"""What Argo cannot run as it was asked, and what it runs without honouring. Pure."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from gpuyard.backends import unhonoured
from gpuyard.backends.argo import artifacts, blobs
from gpuyard.backends.argo.text import BRACE
from gpuyard.backends.kubernetes import objects, patch
from gpuyard.core.image_names import is_image_name
from gpuyard.core.pod_patch import patch_faults
from gpuyard.core.run import Job, Run
from gpuyard.core.shell import STAND_IN
from gpuyard.target.runtimes import is_image_file

_OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_TAKEN_VARIABLES = re.compile(
    rf"{BRACE}|ARGO_(TEMPLATE|CONTAINER_NAME|NODE_ID|DEADLINE|INCLUDE_SCRIPT_OUTPUT|PROGRESS_\w+|POD_\w+|WORKFLOW_\w+"
    r"|TERMINATION_GRACE_PERIOD_SECONDS)"
)
_EXECUTOR_FOLDER = "/var/run/argo"


def faults(run: Run) -> Iterator[str]:
    if run.is_interactive:
        yield "Argo cannot give a job a terminal. Use Docker or Slurm."
    yield from unhonoured.graph_faults(run, "Argo")
    jobs = {job.name: job for job in run.jobs}
    for job in run.jobs:
        prefix = f"{job.name}: " if len(run.jobs) > 1 else ""
        for check in (_kind_faults, _text_faults, _path_faults, objects.placement_faults, blobs.faults, patch_faults):
            yield from (prefix + fault for fault in check(job))
        yield from (prefix + fault for fault in _artifact_faults(job, jobs))


def warnings(job: Job) -> Iterator[tuple[str, str]]:
    """Yield the field, and the words."""
    place, wanted, pod = job.placement, job.resources, job.pod
    ignored = {
        "placement.partition": ("a partition", place.partition),
        "placement.account": ("an account", place.account),
        "placement.qos": ("a QOS", place.qos),
        "placement.features": ("node features", place.features),
        "placement.gpus": ("GPUs by their numbers", place.gpus),
        "placement.cpus": ("CPUs by their numbers", place.cpus),
        "resources.gpu_type": ("a GPU type other than by a selector", wanted.gpu_type),
        "resources.exclusive": ("an exclusive node", wanted.exclusive),
        "runtime": ("a container runtime", job.runtime),
        "stage_image": ("a staged image", job.stage_image),
        "options": (f"options for {', '.join(job.options)}", any(job.options.values())),
        "parallel.serve_port": ("a port to publish", job.parallel.serve_port),
        "pod.output_storage_class": ("a storage class for the output", pod.output_storage_class),
        "pod.output_mib": ("a size for the output", pod.output_mib),
        "pod.output_in_log": ("output through the log", pod.output_in_log),
        "pod.output_claim": ("a claim for the output", pod.output_claim),
    }
    for field, (what, value) in ignored.items():
        if value:
            yield field, f"Argo cannot honour {what}, and runs the job without."
    if unset := [name for name, value in job.environment.items() if value is None]:
        yield "environment", f"Argo cannot unset {', '.join(unset)}. The image's value, if it has one, stays."
    yield from (("pod.patch", words) for words in patch.warnings(job))
    yield from (("blobs", words) for words in blobs.warnings(job))


def _kind_faults(job: Job) -> Iterator[str]:
    if not job.image:
        yield "Argo runs every job in a container. Give an image."
    elif is_image_file(job.image):
        yield f"Argo cannot run the file {job.image}. Give the image's name in a registry."
    elif not is_image_name(job.image):
        yield f"{job.image!r} is not the name of an image. Write it as [REGISTRY/]NAME[:TAG]."
    texts = (*job.command, *job.environment.values(), job.workdir, *_paths(job))
    given = {
        "several nodes": job.resources.nodes > 1,
        "several tasks per node": job.resources.tasks_per_node > 1,
        f'the launcher "{job.launcher}"': job.launcher != "direct",
        "an array": job.array,
        "a checkpoint signal": job.checkpoint,
        "a code snapshot": job.code,
        "files of its own": job.files,
        "environment modules": job.modules,
        "a virtual or conda environment": job.venv or job.conda,
        f"folders in front of {', '.join(job.prepend)}": job.prepend,
        "its own id, files or output folder in a text": any(STAND_IN.search(text or "") for text in texts),
    }
    if named := [what for what, value in given.items() if value]:
        yield f"Argo runs one command in one container, so a job cannot have {', '.join(named)}. Use another backend."


def _text_faults(job: Job) -> Iterator[str]:
    wanted = job.resources
    fields = [*_paths(job), job.workdir or ""]
    fields += [text for each in (wanted.other_requests, wanted.other_limits) for pair in each.items() for text in pair]
    fields += [*job.placement.nodes, *job.placement.exclude]
    for text in dict.fromkeys(fields):
        if "{{" in text:
            yield f"{text!r} holds {{{{, which Argo would take for one of its variables. Rename it."
    for text in (*fields, *job.command, *filter(None, job.environment.values())):
        if _SURROGATE.search(text):
            yield f"{text!r} is not UTF-8, as all text in Kubernetes has to be. Rename it."
    if "{{" in json.dumps(job.pod.patch):
        yield "The pod patch holds {{, which Argo would take for one of its variables. Remove it."
    for name in (*job.environment, *job.secrets):
        if _TAKEN_VARIABLES.fullmatch(name):
            yield f"The variable {name} is set for each job on Argo, and would not arrive unchanged. Use another name."
    pod = job.pod
    for name in (*filter(None, [pod.service_account]), *pod.pull_secrets, *(claim.name for claim in pod.claims)):
        if not _OBJECT_NAME.fullmatch(name):
            yield f"{name!r} cannot name a service account, Secret or claim. Use a-z, 0-9, dots and hyphens."
    if pod.pull_policy not in (None, "Always", "IfNotPresent", "Never"):
        yield f"{pod.pull_policy!r} is not a pull policy. Choose Always, IfNotPresent or Never."


def _paths(job: Job) -> list[str]:
    return [*_volumes(job), *(each.path for each in (*job.inputs, *job.outputs)), *(each.source for each in job.mounts)]


def _volumes(job: Job) -> list[str]:
    return [
        *(each.target for each in job.mounts),
        *(each.path for each in job.blobs),
        *(each.path for each in job.pod.claims),
    ]


def _path_faults(job: Job) -> Iterator[str]:
    for path in (*_paths(job), *filter(None, [job.workdir])):
        if not path.startswith("/") or ".." in path.split("/"):
            yield f"Argo cannot take the path {path!r}. Give an absolute one, without '..'."
        elif is_within(path, _EXECUTOR_FOLDER):
            yield f"The path {path!r} is in {_EXECUTOR_FOLDER}, which is Argo's own. Choose another."
    mounted = [_clean(path) for path in _volumes(job)]
    for path in dict.fromkeys(mounted):
        if mounted.count(path) > 1:
            yield f"Two things are mounted at {path!r}. Keep one."
    inputs = Counter(_clean(each.path) for each in job.inputs)
    for artifact in job.inputs:
        if volume := next((path for path in mounted if is_within(artifact.path, path)), None):
            yield (
                f'Argo would copy the artifact "{artifact.name}" into the storage that is mounted at {volume!r}, and '
                f"leave it there. Give it a path outside."
            )
        elif inputs[_clean(artifact.path)] > 1:
            yield f'The artifact "{artifact.name}" shares the path {artifact.path!r} with another. Give each its own.'


def _artifact_faults(job: Job, jobs: Mapping[str, Job]) -> Iterator[str]:
    if len({each.name for each in job.outputs}) < len(job.outputs):
        yield "Two of its output artifacts have one name. Rename one."
    written_by = artifacts.producers(job, jobs)
    for artifact in job.inputs:
        if not artifact.from_work and len(found := written_by.get(artifact.name, [])) > 1:
            yield f'It reads the artifact "{artifact.name}", which both {" and ".join(found[:2])} write. Rename one.'


def is_within(path: str, folder: str) -> bool:
    return f"{_clean(path)}/".startswith(f"{_clean(folder).rstrip('/')}/")


def _clean(path: str) -> str:
    return "/" + posixpath.normpath(path).lstrip("/")
