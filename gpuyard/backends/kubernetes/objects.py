"""The parts of a manifest that follow from a Job, whatever makes the pod. Pure."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import yaml

from gpuyard.core.run import Job, Toleration

RUN_LABEL, JOB_LABEL = "gpuyard/run", "gpuyard/job"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
# The first is what a dry run assumes.
GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
# How long a run that nobody has asked about stays in the cluster after its end.
TTL_S = 14 * 24 * 3600
# NVIDIA's images ask its runtime for all of the node's GPUs.
NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "void"}
# A pod's annotations. An autoscaler would otherwise stop a job to save a node.
NOT_EVICTED = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}

_LABEL_PART = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = re.compile(rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_LABEL_PART}")
_LABEL_VALUE = re.compile(f"({_LABEL_PART})?")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def is_dns_label(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text))


def object_name(run_id: str, name: str) -> str:
    """Name an object in at most 50 characters, which leaves room for a suffix. The name also fits a Service."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).lstrip("0123456789-")[:20].rstrip("-") or "job"
    if plain != name:
        plain += f"-{_digest(name)[:4]}"
    return f"{plain}-{run_id}"


def labels(run_id: str, job: str | None = None) -> dict[str, str]:
    found = {"app.kubernetes.io/managed-by": "gpuyard", RUN_LABEL: run_id}
    if job is not None:
        found[JOB_LABEL] = job if _LABEL_VALUE.fullmatch(job) else f"{job[:54]}-{_digest(job)[:8]}"
    return found


def owned_by(owner: Mapping[str, Any]) -> list[dict[str, str]]:
    """The ownerReferences of what goes when `owner`, as the server returned it, goes."""
    metadata = owner["metadata"]
    return [
        {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}
    ]


def literal(text: str) -> str:
    """Escape a container's command, argument or variable, in which the kubelet expands $(X) and halves $$."""
    return text.replace("$", "$$")


def env(values: Mapping[str, str | None]) -> list[dict[str, Any]]:
    """A pod cannot unset a variable of its image, so None is left out."""
    return [{"name": name, "value": literal(value)} for name, value in values.items() if value is not None]


def resources(job: Job) -> dict[str, dict[str, str]]:
    """Return the resources of the container that holds a node's tasks. As on Slurm, memory is also a limit."""
    wanted = job.resources
    requests, limits = dict(wanted.other_requests), dict(wanted.other_limits)
    if millicpus := wanted.millicpus or (wanted.cpus_per_task or 0) * 1000:
        requests["cpu"] = _cpu(millicpus * wanted.tasks_per_node)
    # A format that tells requests from limits gets no limit that it has not written.
    is_limit = not wanted.memory_is_request
    if most := wanted.millicpus_limit or (is_limit and millicpus):
        limits["cpu"] = _cpu(most * wanted.tasks_per_node)
    if wanted.memory_mib:
        requests["memory"] = f"{wanted.memory_mib}Mi"
    if most := wanted.memory_limit_mib or (is_limit and wanted.memory_mib) or 0:
        limits["memory"] = f"{most}Mi"
    if wanted.gpus_per_node:
        name = wanted.gpu_resource or GPU_RESOURCES[0]
        requests[name] = limits[name] = str(wanted.gpus_per_node)
    return pruned({"requests": requests, "limits": limits})


def with_gpus_named(job: Job) -> Job:
    """Name the GPU resource that the job's pods ask for, even if the nodes could not be asked."""
    return replace(job, resources=replace(job.resources, gpu_resource=job.resources.gpu_resource or GPU_RESOURCES[0]))


def has_gpus(job: Job) -> bool:
    others = (*job.resources.other_requests, *job.resources.other_limits)
    return bool(job.resources.gpus_per_node) or any(each.startswith("nvidia.com/") for each in others)


def gpu_assumptions(jobs: Iterable[Job]) -> list[str]:
    if any(job.resources.gpus_per_node and not job.resources.gpu_resource for job in jobs):
        return [f"the GPUs are {GPU_RESOURCES[0]}; a submission takes {GPU_RESOURCES[1]} if the nodes offer only that"]
    return []


def tolerations(job: Job) -> list[dict[str, Any]]:
    return [
        pruned({"key": each.key, "operator": each.operator, "value": each.value, "effect": each.effect})
        | ({} if each.seconds is None else {"tolerationSeconds": each.seconds})
        for each in job.placement.tolerations
    ]


def node_affinity(job: Job) -> dict[str, Any]:
    """Turn Placement.nodes and .exclude into an affinity. A requirement on a field takes only one value."""

    def name(operator: str, node: str) -> dict[str, Any]:
        return {"key": "metadata.name", "operator": operator, "values": [node]}

    place = job.placement
    choices = [[name("In", node)] for node in place.nodes] or [[]]
    terms = [{"matchFields": [*each, *(name("NotIn", node) for node in place.exclude)]} for each in choices]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"nodeAffinity": required} if place.nodes or place.exclude else {}


def placement_faults(job: Job) -> Iterator[str]:
    for key, value in job.placement.selector.items():
        if not _LABEL_KEY.fullmatch(key) or not _LABEL_VALUE.fullmatch(value):
            yield (
                f"The selector {f'{key}={value}'!r} is not a node's label. Each side takes up to 63 letters, digits, "
                "dots, hyphens and underscores, and the key may start with DOMAIN/."
            )
    for each in job.placement.tolerations:
        if why := _toleration_fault(each):
            yield f"The toleration of {each.key or 'every taint'!r} {why}."
    wanted = job.resources
    millicpus = wanted.millicpus or (wanted.cpus_per_task or 0) * 1000
    for what, request, limit in (
        ("CPU", millicpus, wanted.millicpus_limit),
        ("memory", wanted.memory_mib, wanted.memory_limit_mib),
    ):
        if request and limit and request > limit:
            yield f"The {what} that is asked for is above its limit. Raise the limit, or ask for less."
    if wanted.gpu_resource and not ("/" in wanted.gpu_resource and _LABEL_KEY.fullmatch(wanted.gpu_resource)):
        yield f"{wanted.gpu_resource!r} is not the name of a resource. Write it as {' or '.join(GPU_RESOURCES)}."


def _toleration_fault(given: Toleration) -> str | None:
    if given.operator not in ("Equal", "Exists"):
        return f"has the operator {given.operator!r}. Choose Equal or Exists"
    if given.effect and given.effect not in _EFFECTS:
        return f"has the effect {given.effect!r}. Choose from: {', '.join(_EFFECTS)}"
    if given.operator == "Exists" and given.value:
        return "has a value, which the operator Exists does not take"
    if not (_LABEL_KEY.fullmatch(given.key) if given.key else given.operator == "Exists"):
        return "needs a key that a taint can have"
    if not _LABEL_VALUE.fullmatch(given.value):
        return f"has the value {given.value!r}, which no taint can have"
    if given.seconds is not None and given.effect != "NoExecute":
        return "has seconds, which only NoExecute takes"
    return None


def pruned(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the fields that are empty, false or 0."""
    return {key: value for key, value in fields.items() if value}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def text(self, text: str) -> yaml.ScalarNode:
        # Kubernetes's parser takes more words for numbers and truth values than this one does.
        doubtful = re.fullmatch(r"[yYnN]|[-+.0-9][-+._0-9a-fA-FoOxX]*", text) or re.search("[\x85\u2028\u2029]", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if doubtful else "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.text)


def as_yaml(manifests: Iterable[Mapping[str, Any]]) -> str:
    return yaml.dump_all(manifests, Dumper=_Dumper, explicit_start=True, sort_keys=False, width=1 << 20)


def _cpu(millicpus: int) -> str:
    return f"{millicpus}m" if millicpus % 1000 else str(millicpus // 1000)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
