"""Refuse a run whose VMs would boot, and then reach neither the bucket nor Google's API to delete themselves.

Only evidence refuses. What the user may not look at is taken to be in order.
"""

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.gce import gcloud
from gpuyard.backends.gce.checks import bucket_name
from gpuyard.backends.gce.layout import region_of
from gpuyard.core.records import Record
from gpuyard.core.run import Job, Target


def check(record: Record) -> None:
    jobs = record.run.jobs
    # Later VMs get the account of the one that creates them.
    if not jobs[0].vm.service_account:
        _check_default_account(record.target)
    for subnet in dict.fromkeys(job.vm.subnet for job in jobs if job.vm.private_address):
        private = [job for job in jobs if job.vm.private_address and job.vm.subnet == subnet]
        _check_way_out(record.target, subnet or "default", private)


def _check_default_account(target: Target) -> None:
    """An organisation that was made since May 2024 gives that account no role."""
    if not (policy := gcloud.described(target.project, "projects", "get-iam-policy", target.project or "")):
        return
    about = gcloud.described(target.project, "compute", "project-info", "describe") or {}
    members = {member for binding in policy.get("bindings", ()) for member in binding.get("members", ())}
    if (account := about.get("defaultServiceAccount")) and f"serviceAccount:{account}" not in members:
        raise GpuyardError(
            f"The VMs would run as {account}, which has no role in {target.project}, so they could not delete "
            "themselves. Give it roles/compute.instanceAdmin.v1 and roles/iam.serviceAccountUser, and "
            f"roles/storage.objectUser on {bucket_name(target)}. Or name an account that has these rights in "
            "--vm-service-account, which may be this one if it has them through a group or a folder."
        )


def _check_way_out(target: Target, subnet: str, jobs: list[Job]) -> None:
    project, region, name = target.project, region_of(target.zone or ""), subnet
    if "/" in subnet:
        project, region, name = subnet.split("/")[1::2]
    found = gcloud.described(project, "compute", "networks", "subnets", "describe", name, f"--region={region}")
    if not found:
        return
    routers = gcloud.described(project, "compute", "routers", "list", f"--regions={region}")
    if routers is None or any(each.get("nats") and each["network"] == found["network"] for each in routers):
        return
    if not found.get("privateIpGoogleAccess"):
        raise GpuyardError(
            f"The subnet {name} has neither Private Google Access nor Cloud NAT, so a VM without a public address "
            "could not reach the bucket. Turn one of them on, or leave out --private-address."
        )
    if any(job.image and not job.vm.image_family and not job.vm.install for job in jobs):
        raise GpuyardError(
            f"The subnet {name} has no Cloud NAT, so a VM without a public address could not install Docker for "
            "--image. Add Cloud NAT, or name an --image-family that has Docker."
        )
