"""Lay a user's patch over a pod, and refuse changes that would keep the job from running."""

from collections.abc import Iterator, Mapping
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.kubernetes.merge import merged
from gpuyard.core.pod_patch import JOB
from gpuyard.core.run import Job
from gpuyard.core.task_script import INSIDE

# What any pod needs to be let in and placed. The rest of a patch is for the job's own work.
_FOR_ANY_POD = (
    *("securityContext", "serviceAccountName", "automountServiceAccountToken", "imagePullSecrets"),
    *("tolerations", "priorityClassName", "schedulerName", "hostUsers"),
)
# These annotations attach networks, whose devices only the job's container asks for.
_NETWORKS = ("k8s.v1.cni.cncf.io/", "networking.gke.io/")


def warnings(job: Job) -> Iterator[str]:
    if job.placement.tolerations and "tolerations" in job.pod.patch.get("spec", {}):
        yield "The pod patch's tolerations replace the job's own, as with kubectl. List all of them in the patch."


def patched(template: Mapping[str, Any], patch: Mapping[str, Any]) -> dict[str, Any]:
    """Raises if the pod could then not run the job, or not hand over its results."""
    result = merged(template, patch)
    before, after = dict(_essentials(template)), dict(_essentials(result))
    if lost := [name for name, value in before.items() if after.get(name) != value]:
        raise GpuyardError(f"The pod patch changes what gpuyard relies on: {', '.join(lost)}. Leave that as it is.")
    return result


def of_the_job(patch: Mapping[str, Any]) -> Mapping[str, Any]:
    """What a patch says of the job's container."""
    return next((each for each in patch.get("spec", {}).get("containers") or () if each.get("name") == JOB), {})


def helper_security(patch: Mapping[str, Any]) -> dict[str, Any]:
    """The securityContext of gpuyard's own containers: the job's, less its privileges."""
    security = merged({}, of_the_job(patch).get("securityContext") or {})
    return merged(security, {"privileged": None} | ({"capabilities": {"add": None}} if security else {}))


def for_helper_pods(patch: Mapping[str, Any]) -> dict[str, Any]:
    """The part that a pod needs which only reads the job's claim."""
    metadata = dict(patch.get("metadata", {}))
    if annotations := metadata.get("annotations"):
        metadata["annotations"] = {key: value for key, value in annotations.items() if not key.startswith(_NETWORKS)}
    spec = {key: value for key, value in patch.get("spec", {}).items() if key in _FOR_ANY_POD}
    return {"metadata": metadata, "spec": spec}


def _essentials(template: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    spec = template.get("spec", {})
    for key, value in template.get("metadata", {}).get("labels", {}).items():
        yield f"the label {key}", value
    # Each script has to be the first process of its container, and several pods find each other by name.
    for key in ("restartPolicy", "shareProcessNamespace", "hostPID", "hostname", "subdomain"):
        yield key, spec.get(key) or None
    volumes = {volume["name"]: sorted(volume) for volume in spec.get("volumes", ())}
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        name = container["name"]
        yield f"the command of {name}", [container.get(key) for key in ("command", "args", "restartPolicy")]
        for variable in container.get("env", ()):
            if variable["name"].startswith("GPUYARD_"):
                yield f"the variable {variable['name']}", variable
        for mount in container.get("volumeMounts", ()):
            if mount["mountPath"].startswith(INSIDE):
                yield f"{mount['mountPath']} in {name}", (mount, volumes.get(mount.get("name")))
