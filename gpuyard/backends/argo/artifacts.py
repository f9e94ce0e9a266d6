"""Artifacts between a Workflow's tasks, and from an earlier Workflow.

Only the controller knows where its repository puts one, so that is noted in the work folder when a job succeeds.
"""

import json
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.argo.text import artifact_name
from gpuyard.backends.kubernetes.logs import write
from gpuyard.core.run import Artifact, Job, Run

_FORMAT = 1
_REPOSITORIES = ("s3", "gcs", "azure", "oss", "artifactory", "hdfs", "plugin")


def outputs(job: Job) -> list[dict[str, Any]]:
    stored = {each.name: _stored_as(each) for each in job.outputs}
    rendered = []
    for artifact in job.outputs:
        # Argo stores an unpacked one under its path's last part, and reads a folder back by that prefix.
        others = ["main.log", *(text for name, texts in stored.items() if name != artifact.name for text in texts)]
        clashes = any(other.startswith(stored[artifact.name][0]) for other in others)
        strategy = "tar" if artifact.archive or clashes else "none"
        rendered.append({"name": artifact_name(artifact.name), "path": artifact.path, "archive": {strategy: {}}})
    return rendered


def _stored_as(artifact: Artifact) -> tuple[str, str]:
    return posixpath.basename(posixpath.normpath(artifact.path)), f"{artifact_name(artifact.name)}.tgz"


def inputs(
    job: Job, jobs: Mapping[str, Job], tasks: Mapping[str, str]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return the template's inputs, and the task's arguments that fill them."""
    declared: list[dict[str, Any]] = []
    arguments, taken, written_by = [], set(), producers(job, jobs)
    for number, artifact in enumerate(job.inputs):
        name = own = artifact_name(artifact.name)
        if name in taken:
            own = f"_-{number}-{name}"
        taken.add(own)
        declared.append({"name": own, "path": artifact.path})
        if artifact.from_work:
            arguments.append({**location(artifact.from_work, artifact.name), "name": own})
        else:
            source = tasks[written_by[artifact.name][0]]
            arguments.append({"name": own, "from": f"{{{{tasks.{source}.outputs.artifacts.{name}}}}}"})
    return declared, arguments


def producers(job: Job, jobs: Mapping[str, Job]) -> dict[str, list[str]]:
    """Return, for each artifact, the jobs that write it among those that this job waits for."""
    found: dict[str, list[str]] = {}
    for earlier in (jobs[name] for name in dict.fromkeys(job.after) if name in jobs):
        for name in {each.name for each in earlier.outputs}:
            found.setdefault(name, []).append(earlier.name)
    return found


def note(work: str, run: Run, job: Job, node: Mapping[str, Any], spec: Mapping[str, Any]) -> None:
    """Keep where the artifacts of a job that succeeded are, unless the cluster has been set to delete them."""
    found = {each.get("name"): each for each in (node.get("outputs") or {}).get("artifacts") or ()}
    for artifact in job.outputs:
        stored = found.get(artifact_name(artifact.name), {})
        collected = any(
            (each.get("artifactGC") or {}).get("strategy", "") not in ("", "Never") for each in (stored, spec)
        )
        ambiguous = sum(each.name == artifact.name for other in run.jobs for each in other.outputs) > 1
        if stored.keys() & _REPOSITORIES and not (collected or ambiguous or stored.get("deleted")):
            place = {key: stored[key] for key in (*_REPOSITORIES, "archive") if key in stored}
            write(_file(work, artifact.name), json.dumps({"format": _FORMAT, "location": place}))


def usable(work: str) -> frozenset[str]:
    """Name the artifacts that Artifact.from_work can take from the run with this work folder. Ask its status first."""
    return frozenset(file.stem for file in _file(work, "any").parent.glob("*.json"))


def location(work: str, name: str) -> dict[str, Any]:
    file = _file(work, name)
    try:
        stored = versioned.loads(file.read_bytes(), _FORMAT, file, "Upgrade gpuyard, or start the run anew.")
        return dict(stored["location"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise GpuyardError(
            f'Where Argo stored the artifact "{name}" cannot be read from {file} ({error}). Run the job that makes it.'
        ) from None


def _file(work: str, name: str) -> Path:
    return Path(work, "argo-artifacts", f"{name}.json")
