"""The claim that a run makes for a job's output and log. It has no owner, so only a fetch or a person removes it."""

import contextlib
import json
from collections.abc import Iterator

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.kubernetes import cluster, objects, render
from gpuyard.backends.kubernetes.api import Api, Object, Refused
from gpuyard.core.records import Record

KIND = "persistentvolumeclaims"

# The provisioners of disks, which one node mounts at a time. A claim for several would wait for ever.
_DISKS = (
    *("ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "kubernetes.io/aws-ebs"),
    *("pd.csi.storage.gke.io", "kubernetes.io/gce-pd", "disk.csi.azure.com", "kubernetes.io/azure-disk"),
    *("cinder.csi.openstack.org", "kubernetes.io/cinder", "blockvolume.csi.oraclecloud.com", "oracle.com/oci"),
    *("dobs.csi.digitalocean.com", "csi.hetzner.cloud", "rbd.csi.ceph.com", "topolvm.io"),
    *("rancher.io/local-path", "openebs.io/local"),
)
_WAYS = (
    "Name a class with --output-storage-class, or a claim that exists with --output-claim. Or give --output-in-log, "
    "which keeps up to 6 MiB for as long as the pod's node stays."
)
_WAYS_OF_MODELS = "A model's context has these as k8s.storage_class, k8s.results_pvc and k8s.output_in_log."
_NAMED = 3


def require_storage(api: Api, record: Record) -> None:
    """Raise unless the cluster would take the run's claims. The server's dry run also names its default class."""
    wanted = (render.claim(record, job) for job in record.run.jobs if render.own_claim(record, job))
    for claim in {json.dumps(each["spec"]): each for each in wanted}.values():
        if why := _why_not(api, claim):
            ways = f"{_WAYS} {_WAYS_OF_MODELS}" if record.run.kind == "model" else _WAYS
            raise GpuyardError(f"There is no storage for the job's output, so nothing was queued. {why} {ways}")


def _why_not(api: Api, claim: Object) -> str:
    try:
        name = api.try_out(claim)["spec"].get("storageClassName")
    except Refused as error:
        if error.status not in (403, 422):
            raise
        return f"{error}{' --output-size asks for less.' if 'storage=' in str(error) else ''}"
    if not name:
        return "The cluster has no default StorageClass."
    # Without the right to read classes, a claim that cannot be bound shows as the reason why the job waits.
    with contextlib.suppress(Refused):
        found = api.get("storageclasses", name) if "ReadWriteMany" in claim["spec"]["accessModes"] else None
        if found and found["provisioner"].endswith(_DISKS):
            return (
                f"Its pods need a ReadWriteMany claim, and the StorageClass {name} makes disks for one node at a time."
            )
    return ""


def unfetched(api: Api) -> Iterator[str]:
    """Name the claims that have outlived their Jobs, since they cost money until someone fetches or deletes them."""
    try:
        left = [each["metadata"] for each in api.find(KIND, objects.RUN_LABEL)]
        jobs = {each["metadata"]["name"] for each in api.find("jobs", objects.RUN_LABEL)} if left else set()
    except Refused:
        return
    left = [each for each in left if each["name"].removesuffix("-output") not in jobs and not is_going(each)]
    runs = sorted({each["labels"][objects.RUN_LABEL] for each in left})
    for run in runs[:_NAMED]:
        yield (
            f"The run {run} has left its output on a claim. To bring it here and free the claim: gpuyard fetch {run}. "
            f"To drop it: kubectl delete pvc -n {api.namespace} -l {objects.RUN_LABEL}={run}"
        )
    if runs[_NAMED:]:
        yield f"So have {len(runs[_NAMED:])} more runs: kubectl get pvc -n {api.namespace} -l {objects.RUN_LABEL}"


def is_going(metadata: Object) -> bool:
    return "deletionTimestamp" in metadata


def phase(api: Api, name: str) -> str:
    """Pending, Bound or Lost. One that has been deleted is Lost too."""
    found = api.get(KIND, name)
    return str(found["status"].get("phase", "Pending")) if found and not is_going(found["metadata"]) else "Lost"


def why_unbound(api: Api, name: str) -> str:
    found = api.get(KIND, name)
    warning = cluster.last_warning(api, found) if found and found["status"].get("phase") == "Pending" else ""
    return warning and f"the claim {name} is not bound: {warning}"
