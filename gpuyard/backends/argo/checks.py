"""The values that Argo cannot take. Pure."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from gpuyard.backends.argo import artifacts, blobs
from gpuyard.backends.argo.text import BRACE
from gpuyard.backends.kubernetes import objects, patch
from gpuyard.core.pod_patch import patch_faults
from gpuyard.core.run import Job, Run
from gpuyard.core.validate import job_faults

_OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_TAKEN_VARIABLES = re.compile(
    rf"{BRACE}|ARGO_(TEMPLATE|CONTAINER_NAME|NODE_ID|DEADLINE|INCLUDE_SCRIPT_OUTPUT|PROGRESS_\w+|POD_\w+|WORKFLOW_\w+"
    r"|TERMINATION_GRACE_PERIOD_SECONDS)"
)
_EXECUTOR_FOLDER = "/var/run/argo"


def faults(run: Run) -> list[str]:
    of_artifacts = partial(_artifact_faults, jobs=run.by_name)
    return job_faults(
        run, _text_faults, _path_faults, objects.placement_faults, blobs.faults, patch_faults, of_artifacts
    )


def warnings(job: Job) -> Iterator[tuple[str, str]]:
    """Yield the field, and the warning."""
    if unset := [name for name, value in job.environment.items() if value is None]:
        yield "environment", f"Argo cannot unset {', '.join(unset)}. The image's value, if it has one, stays."
    yield from (("pod.patch", warning) for warning in patch.warnings(job))
    yield from (("blobs", warning) for warning in blobs.warnings(job))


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
