"""The short-lived pods that read a job's claim. Pure."""

from gpuyard.backends.kubernetes import objects, patch
from gpuyard.backends.kubernetes.objects import pruned
from gpuyard.backends.kubernetes.patch import merged
from gpuyard.backends.kubernetes.render import (
    HELPER,
    HELPER_SIZE,
    OUTPUT_LIMIT,
    STATE,
    Manifest,
    any_pod,
    hand_out,
    helper_container,
    helper_volumes,
    pod_metadata,
)
from gpuyard.core.records import Record
from gpuyard.core.run import Job
from gpuyard.core.task_script import OUTPUT_INSIDE

# A tenth of a CPU would slow a large fetch down.
_FETCHER_LIMITS = {"cpu": "1", "memory": "256Mi"}
_FETCH_LIMIT_S = 24 * 3600
_PLATFORM = ("kubernetes.io/arch", "kubernetes.io/os")


def reader(record: Record, job: Job, folder: str) -> Manifest:
    """The containers and volumes of a pod that waits for `send_command`, with a folder of the claim as its output."""
    volumes, mounts = helper_volumes(record, job, only=folder)
    container = helper_container(job, HELPER, hand_out(record, job, "wait"), mounts)
    container["resources"] = {"requests": HELPER_SIZE, "limits": _FETCHER_LIMITS}
    return {"containers": [container], "volumes": volumes}


def send_command(end: str) -> list[str]:
    return ["/bin/sh", "-c", f"echo $$ > {STATE}/sender && cd {OUTPUT_INSIDE} && tar -cf - . && printf {end}"]


def printer(record: Record, job: Job, folder: str, offset: int, parts: int) -> Manifest:
    """As `reader`, for a pod whose containers each print a part of the folder's archive."""
    volumes, mounts = helper_volumes(record, job, only=folder)

    def container(name: str, *arguments: object) -> Manifest:
        return helper_container(job, name, hand_out(record, job, *arguments), mounts)

    return {
        "initContainers": [container("pack", "pack", offset, parts * OUTPUT_LIMIT)],
        "containers": [container(f"part-{part}", "part", part) for part in range(parts)],
        "volumes": volumes,
    }


def helper_job(record: Record, job: Job, name: str, pod: Manifest) -> Manifest:
    """A Job for a `reader` or a `printer`. It needs no GPU, so it prefers the job's nodes and runs on any."""
    # Without the job's label, so that its pod is not taken for one of the job's.
    labels, changes = objects.labels(record.id), patch.for_helper_pods(job.pod.patch)
    selector = merged(job.placement.selector, job.pod.patch.get("spec", {}).get("nodeSelector") or {})
    # The image decides these, and one that is never pulled is only on the job's nodes.
    needed = {key: value for key, value in selector.items() if key in _PLATFORM or job.pod.pull_policy == "Never"}
    expressions = [{"key": key, "operator": "In", "values": [value]} for key, value in selector.items()]
    preference = {"weight": 100, "preference": {"matchExpressions": expressions}}
    affinity = expressions and {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}
    pod = any_pod(record, job) | pruned({"nodeSelector": needed, "affinity": affinity}) | pod
    template = merged({"metadata": pod_metadata(labels), "spec": pod}, changes)
    # Kubernetes adds these only to a pod that asks for the resource. The claim may be in a zone with only such nodes.
    gpus = dict.fromkeys(filter(None, (*objects.GPU_RESOURCES, job.resources.gpu_resource)))
    tolerated = [{"key": resource, "operator": "Exists"} for resource in gpus]
    template["spec"]["tolerations"] = [*template["spec"].get("tolerations", ()), *tolerated]
    metadata = merged({"name": name, "namespace": record.target.namespace, "labels": labels}, changes["metadata"])
    spec = {"backoffLimit": 0, "activeDeadlineSeconds": _FETCH_LIMIT_S, "ttlSecondsAfterFinished": 600}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec | {"template": template}}
