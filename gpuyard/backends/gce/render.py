"""A Run as the VMs' plan, the jobs' scripts, and the gcloud command that creates the first VMs. Pure."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker import plan

from gpuyard.backends.gce import checks
from gpuyard.backends.gce.layout import flags, layout, resource
from gpuyard.backends.gce.machines import machine_for
from gpuyard.core import shell
from gpuyard.core.image_names import image_name
from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import Job
from gpuyard.core.task_script import INSIDE, OUTPUT_INSIDE, TIMED_OUT_LINE, task_script

UPLOAD_EVERY_S = 10
START_UP, SHUT_DOWN = "start-up.sh", "shut-down.sh"
# In the work folder on this machine, until the first VMs exist.
PADS_FILE = "pads.json"
# In the start-up script, where the packed worker goes.
WORKER = "@WORKER@"
# The metadata that a VM passes on to those that it creates.
_INHERITED = ["startup-script", "shutdown-script", "gpuyard-run", "gpuyard-bucket"]
_ONE_TASK = (
    "export GPUYARD_NODES=1 GPUYARD_NODE_RANK=0 GPUYARD_RANK=0 GPUYARD_LOCAL_RANK=0 GPUYARD_HEAD=127.0.0.1",
    "export GPUYARD_TASKS=1 GPUYARD_TASKS_PER_NODE=1 GPUYARD_ATTEMPT=1 GPUYARD_PORT=61000",
)


def render(record: Record) -> Request:
    run, target = record.run, record.target
    jobs, instances = layout(record.id, run, target.max_vms)
    later = {vm for job in jobs[1:] for vm in job.vms}
    document = {
        "format": plan.FORMAT,
        "upload_every_s": UPLOAD_EVERY_S,
        "timed_out_line": TIMED_OUT_LINE,
        "inherited": [*_INHERITED, plan.PADS] if _has_secrets(record) else _INHERITED,
        "jobs": [asdict(job) for job in jobs],
        "instances": {
            vm: resource(vm, instance, record.id, target.zone or "ZONE")
            for vm, instance in instances.items()
            if vm in later
        },
    }
    files = {plan.PLAN: json.dumps(document, indent=2) + "\n"}
    files |= {name: _script(name) for name in (START_UP, SHUT_DOWN)}
    for job in run.jobs:
        files[f"jobs/{job.name}/task.sh"] = task_script(job, _ONE_TASK, in_workdir=bool(job.image))
        if job.image:
            files[f"jobs/{job.name}/docker.sh"] = _docker_script(job)
            check = "_has_toolkit\n" if job.resources.gpus_per_node else ""
            files[f"jobs/{job.name}/get-docker.sh"] = f"{_script('get-docker.sh')}\n{check}_get_docker\n"
        files |= {f"jobs/{job.name}/files/{name}": text for name, text in job.files.items()}
    url = f"gs://{checks.bucket_name(target) or 'BUCKET'}/{plan.prefix(record.id)}"
    assumptions = [
        f"the plan, the jobs' files and the code are uploaded to {url} first",
        f"{WORKER} in {START_UP} stands for the VM's worker, which is not shown",
        *([f"secrets go there encrypted, and {PADS_FILE} has their one-time pads"] if _has_secrets(record) else []),
        "the VMs' service account may use that bucket, and create and delete VMs",
        *(f"{name.upper()} stands for gcloud's own" for name in ("project", "zone") if not getattr(target, name)),
        *([] if target.bucket else ["BUCKET is given with --bucket, or as bucket_name under [gcp]"]),
    ]
    command = " \\\n    ".join(
        ["gcloud compute instances create", *map(shell.word, creation(record, jobs[0].vms))],
    )
    return Request(
        files,
        f"#!/bin/sh\n{command}\n",
        assumptions,
        {f"{plan.SECRETS}{job.name}": job.secrets for job in run.jobs if job.secrets},
        [warning for job in run.jobs for warning in checks.warnings(job)],
    )


def creation(record: Record, names: Iterable[str]) -> list[str]:
    """The arguments that create VMs of the first job, in the work folder."""
    target = record.target
    jobs, instances = layout(record.id, record.run, target.max_vms)
    bucket = checks.bucket_name(target) or "BUCKET"
    pads = f",{plan.PADS}={PADS_FILE}" if _has_secrets(record) else ""
    return [
        *names,
        f"--project={target.project or 'PROJECT'}",
        f"--zone={target.zone or 'ZONE'}",
        *flags(instances[jobs[0].vms[0]], record.id),
        f"--metadata=gpuyard-run={record.id},gpuyard-bucket={bucket},gpuyard-job={jobs[0].name}",
        f"--metadata-from-file=startup-script={START_UP},shutdown-script={SHUT_DOWN}{pads}",
    ]


def _has_secrets(record: Record) -> bool:
    return any(job.secrets for job in record.run.jobs)


def _script(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _docker_script(job: Job) -> str:
    """The worker runs it in the VM's work folder. The VM is the job's alone, so the container gets all of it."""
    mounts = {f"jobs/{job.name}": f"{INSIDE},readonly", f"results/{job.owner}": OUTPUT_INSIDE}
    mounts |= {f"code/{job.owner}": job.code.path} if job.code else {}
    variables = ["RUN_ID", "JOB_ID", *(["ARRAY_INDEX"] if job.array else [])]
    tpu = machine_for(job).type.startswith(("ct", "tpu"))
    groups = [
        'exec docker run --name="$GPUYARD_JOB_ID" --init --entrypoint=/bin/sh --no-healthcheck --user=0:0 --ipc=host',
        *(["--gpus=all"] if job.resources.gpus_per_node else []),
        *(["--privileged --network=host"] if tpu else []),
        " ".join(f"--env=GPUYARD_{name}" for name in variables),
        *(f'--mount=type=bind,source="$PWD"/{source},target={shell.word(at)}' for source, at in mounts.items()),
        f"{shell.word(image_name(job.image or ''))} {INSIDE}/task.sh",
    ]
    return "\n".join(["#!/bin/sh", " \\\n    ".join(groups), ""])
