"""What the cluster is asked before a run is submitted to it."""

from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.kubernetes import claims, cluster, render, schema
from gpuyard.backends.kubernetes.api import connect
from gpuyard.core.records import Record
from gpuyard.log import logger


def checked(record: Record) -> Record:
    """Return the record with its GPUs' resources named. Raises for a run that the cluster could not hold."""
    api = connect(record.target)
    record = replace(record, run=cluster.with_gpu_resources(record.run, api))
    if patches := [job.pod.patch for job in record.run.jobs if job.pod.patch]:
        openapi = api.openapi()
        if faults := dict.fromkeys(fault for patch in patches for fault in schema.faults(patch, openapi)):
            raise GpuyardError("\n".join(faults))
    if record.target.backend == "k8s" and any(render.own_claim(record, job) for job in record.run.jobs):
        for words in claims.unfetched(api):
            logger.warning(words)
        claims.require_storage(api, record)
    return record
