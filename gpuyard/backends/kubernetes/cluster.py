"""What the cluster's nodes offer, and what its events say. A user need not have the right to see either."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError, raise_if_any

from gpuyard.backends.base import Node
from gpuyard.backends.kubernetes import kubeconfig, patch, pods
from gpuyard.backends.kubernetes.api import Api, Object, Refused, connect
from gpuyard.backends.kubernetes.objects import GPU_RESOURCES
from gpuyard.core.records import Record
from gpuyard.core.run import Job, Run, Target
from gpuyard.target.transports import Transport


class OnCluster:
    """What the backends have in common that talk to Kubernetes's API."""

    def __init__(self, transport: Transport, target: Target) -> None:
        self._transport, self._target = transport, target

    @cached_property
    def _api(self) -> Api:
        return connect(self._target)

    def resolve_target(self, ask: bool) -> Target:
        return kubeconfig.resolved(self._target, needed=ask)

    def preflight(self, record: Record) -> Record:
        """Name the GPUs' resources as the nodes do, and hold each pod patch to the cluster's schema."""
        record = replace(record, run=_with_gpu_resources(record.run, self._api))
        if patches := [job.pod.patch for job in record.run.jobs if job.pod.patch]:
            openapi = self._api.openapi()
            raise_if_any(dict.fromkeys(fault for each in patches for fault in patch.schema_faults(each, openapi)))
        return record

    def nodes(self) -> Sequence[Node]:
        return _nodes(self._api)


def _with_gpu_resources(run: Run, api: Api) -> Run:
    """Name the GPUs of each job that leaves it to the nodes. Where those say nothing, the job stays as it is."""
    open_jobs = {job.name for job in run.jobs if job.resources.gpus_per_node and not job.resources.gpu_resource}
    if not open_jobs:
        return run
    try:
        found = api.find("nodes")
    except Refused as error:
        if error.status != 403:
            raise
        return run
    return replace(
        run, jobs=tuple(_with_gpu_resource(job, found) if job.name in open_jobs else job for job in run.jobs)
    )


def _with_gpu_resource(job: Job, found: list[Object]) -> Job:
    place = job.placement
    fitting = [
        node
        for node in found
        if place.selector.items() <= node["metadata"].get("labels", {}).items()
        and node["metadata"]["name"] in (place.nodes or [node["metadata"]["name"]])
        and node["metadata"]["name"] not in place.exclude
    ]
    offered = [name for name in GPU_RESOURCES if any(_count(node, name) for node in fitting or found)]
    if len(offered) > 1 and fitting:
        raise GpuyardError(
            f"The nodes offer both {' and '.join(offered)}, and an image is built for one. "
            f"Choose for {job.name} with --gpu-resource, or with a selector."
        )
    return replace(job, resources=replace(job.resources, gpu_resource=offered[0])) if offered else job


def _nodes(api: Api) -> list[Node]:
    """A node's features are its labels, and its partitions are the names of its GPUs' resources."""
    described = []
    for node in api.find("nodes"):
        ready = "ready" if pods.condition(node, "Ready") else "not ready"
        state = "cordoned" if node["spec"].get("unschedulable") else ready
        offered = {name: count for name in GPU_RESOURCES if (count := _count(node, name))}
        labels, gpus = node["metadata"].get("labels", {}), sum(offered.values())
        features = [f"{key}={value}" for key, value in labels.items()]
        types = [labels[key] for key in ("nvidia.com/gpu.product", "amd.com/gpu.product-name") if key in labels]
        described.append(Node(node["metadata"]["name"], state == "ready", state, gpus, tuple(offered), features, types))
    return described


def last_warning(api: Api, about: Mapping[str, Any]) -> str:
    """Such as a quota that keeps a Job from making its pods, or a volume that a pod cannot mount."""
    try:
        events = api.find("events", fields=f"involvedObject.uid={about['metadata']['uid']},type=Warning")
    except Refused:
        return ""
    events = [each for each in events if each.get("reason") != "FailedScheduling"]
    events.sort(key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "")
    return str(events[-1].get("message", "")) if events else ""


def _count(node: Object, resource: str) -> int:
    text = node.get("status", {}).get("allocatable", {}).get(resource, "0")
    return int(text) if text.isdigit() else 1
