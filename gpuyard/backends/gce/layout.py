"""Which VM runs which task, and each VM as gcloud and as Google's API are asked for it. Pure."""

import math
from dataclasses import dataclass, replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker.plan import JobPlan

from gpuyard.backends.gce.machines import Machine, machine_for
from gpuyard.core.run import Job, Run
from gpuyard.target import snapshot_writes

DEFAULT_MAX_VMS = 4
DEFAULT_TIME_LIMIT_S = 24 * 3600
LABEL = "gpuyard-run"
# Beyond the time limits: for a job's start, with its downloads and its install script, and for each task's last upload.
_START_S = 3600
_UPLOAD_S = 600
# Google's own bound.
LONGEST_S = 120 * 24 * 3600
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


@dataclass(frozen=True)
class Instance:
    machine: Machine
    # After this long Google deletes it, whatever has become of its start-up script.
    lifetime_s: int


def layout(run_id: str, run: Run, max_vms: int | None) -> tuple[list[JobPlan], dict[str, Instance]]:
    """The jobs run one after the other, so the widest of them is all that the cap has to hold."""
    plans: list[JobPlan] = []
    instances: dict[str, Instance] = {}
    for number, job in enumerate(run.jobs):
        machine, tasks = machine_for(job), len(job.indices)
        width = min(tasks, (job.array and job.array.limit) or tasks, max_vms or DEFAULT_MAX_VMS)
        vms = [f"gpuyard-{run_id}-{number}-{worker}" for worker in range(width)]
        # It need not wait for a new VM, nor have the quota for two.
        if plans and len(plans[-1].vms) == 1 and instances[plans[-1].vms[0]].machine == machine:
            vms[0] = plans[-1].vms[0]
        plans.append(plan := _plan(job, vms, run))
        seconds = _START_S + math.ceil(tasks / width) * (plan.time_limit_s + _UPLOAD_S)
        for vm in vms:
            instance = instances.get(vm, Instance(machine, 0))
            instances[vm] = replace(instance, lifetime_s=min(instance.lifetime_s + seconds, LONGEST_S))
    return plans, instances


def _plan(job: Job, vms: list[str], run: Run) -> JobPlan:
    return JobPlan(
        job.name,
        vms,
        job.owner,
        job.resources.time_limit_s or DEFAULT_TIME_LIMIT_S,
        size=job.array.size if job.array else None,
        after=list(job.after),
        has_code=job.code is not None,
        hands_on_code=job.code is not None and job.owner in run.shared,
        fetches_code=snapshot_writes.is_fetched(run),
        caches=snapshot_writes.caches() if job.code else [],
        install=job.vm.install,
        has_secrets=bool(job.secrets),
        in_docker=bool(job.image),
        numbers=list(job.array.numbers) if job.array else [],
    )


def flags(instance: Instance, run_id: str) -> list[str]:
    """Return the flags of `gcloud compute instances create`. They have to agree with `resource`."""
    machine = instance.machine
    project, family = machine.image.split("/")
    return [
        f"--machine-type={machine.type}",
        *(["--accelerator=type={},count={}".format(*machine.attached)] if machine.attached else []),
        f"--image-project={project}",
        f"--image-family={family}",
        f"--boot-disk-size={machine.disk_gb}GB",
        *([f"--boot-disk-type={machine.disk_type}"] if machine.disk_type else []),
        *([f"--subnet={machine.subnet}"] if machine.subnet else []),
        *(["--no-address"] if machine.private_address else []),
        *([f"--service-account={machine.service_account}"] if machine.service_account else []),
        f"--provisioning-model={'SPOT' if machine.spot else 'STANDARD'}",
        f"--maintenance-policy={_maintenance(machine)}",
        "--no-restart-on-failure",
        f"--max-run-duration={instance.lifetime_s}s",
        "--instance-termination-action=DELETE",
        f"--scopes={_SCOPE}",
        f"--labels={LABEL}={run_id}",
    ]


def resource(name: str, instance: Instance, run_id: str, zone: str) -> dict[str, Any]:
    """Describe a VM for the VM that creates it, which adds the metadata and the default service account."""
    machine = instance.machine
    project, family = machine.image.split("/")
    disk = {"sourceImage": f"projects/{project}/global/images/family/{family}", "diskSizeGb": str(machine.disk_gb)}
    disk |= {"diskType": f"zones/{zone}/diskTypes/{machine.disk_type}"} if machine.disk_type else {}
    network: dict[str, Any] = {"network": "global/networks/default"}
    if subnet := machine.subnet:
        network = {"subnetwork": subnet if "/" in subnet else f"regions/{region_of(zone)}/subnetworks/{subnet}"}
    network |= {} if machine.private_address else {"accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]}
    account = {"email": machine.service_account} if machine.service_account else {}
    gpus = [machine.attached] if machine.attached else []
    return {
        "name": name,
        "machineType": f"zones/{zone}/machineTypes/{machine.type}",
        "guestAccelerators": [
            {"acceleratorType": f"zones/{zone}/acceleratorTypes/{kind}", "acceleratorCount": count}
            for kind, count in gpus
        ],
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": disk}],
        "networkInterfaces": [network],
        "scheduling": {
            "provisioningModel": "SPOT" if machine.spot else "STANDARD",
            "onHostMaintenance": _maintenance(machine),
            "automaticRestart": False,
            "maxRunDuration": {"seconds": str(instance.lifetime_s)},
            "instanceTerminationAction": "DELETE",
        },
        "serviceAccounts": [{**account, "scopes": [_SCOPE]}],
        "labels": {LABEL: run_id},
    }


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def _maintenance(machine: Machine) -> str:
    return "TERMINATE" if machine.accelerated or machine.spot else "MIGRATE"
