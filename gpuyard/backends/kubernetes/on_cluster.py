"""What the backends have in common that talk to Kubernetes's API."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.base import Node
from gpuyard.backends.kubernetes import cluster, kubeconfig, schema
from gpuyard.backends.kubernetes.api import Api, connect
from gpuyard.core.records import Record
from gpuyard.core.run import Target
from gpuyard.target.transports import Transport


class OnCluster:
    def __init__(self, transport: Transport, target: Target) -> None:
        self._transport, self._target = transport, target

    @cached_property
    def _api(self) -> Api:
        return connect(self._target)

    def resolve_target(self, ask: bool) -> Target:
        return kubeconfig.resolved(self._target, needed=ask)

    def preflight(self, record: Record) -> Record:
        """Name the GPUs' resources as the nodes do, and hold each pod patch to the cluster's schema."""
        record = replace(record, run=cluster.with_gpu_resources(record.run, self._api))
        if patches := [job.pod.patch for job in record.run.jobs if job.pod.patch]:
            openapi = self._api.openapi()
            if faults := dict.fromkeys(fault for patch in patches for fault in schema.faults(patch, openapi)):
                raise GpuyardError("\n".join(faults))
        return record

    def nodes(self) -> Sequence[Node]:
        return cluster.nodes(self._api)
