"""A Run as one Workflow, and the Secrets that go with it."""

import base64
import json
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.argo import artifacts, blobs, checks
from gpuyard.backends.argo.text import BRACE, as_yaml, literal, task_names, workflow_name
from gpuyard.backends.kubernetes import objects, patch
from gpuyard.backends.kubernetes.api import Object
from gpuyard.backends.kubernetes.objects import pruned
from gpuyard.backends.kubernetes.patch import merged
from gpuyard.core import gpu_check, shell
from gpuyard.core.image_names import image_name
from gpuyard.core.pod_patch import ALIAS, JOB
from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import Job
from gpuyard.core.secrets.blobs import transfer_secrets

FILE = "workflow.yaml"
# The CRD that Argo 4 installs by default takes 200 templates, of which one is the DAG. Other CRDs have no limit.
MOST_JOBS = 199
TOO_MANY = f"Argo 4 takes at most {MOST_JOBS} stages in a Workflow, unless it has its minimal CRDs. Split the run."

# Argo keeps a Workflow, status included, below this, to stay under etcd's 1.5 MiB.
_SIZE_LIMIT = 1024 * 1024
# Set aside for each job's part of the status, once Argo has compressed that.
_STATUS_BYTES = 200
# A pod that was deleted is Argo's "Error". One that its node ends is "Failed", like a command that fails, and only
# the message tells: the kubelet's message, or the exit code of a program that a drain has sent TERM.
LOST_POD = (
    "^(The node (was low on|had condition)|Pod was (rejected|terminated in response to)|Preempted in order to"
    "|main: Error [(]exit code 143[)])"
)
_RETRY = {
    "retryPolicy": "Always",
    "expression": f'lastRetry.status == "Error" || lastRetry.message matches "{LOST_POD}"',
}
_SHARED_MEMORY = "/dev/shm"
_KERNELS_FOLDERS = ("/dev", "/proc", "/sys")
_MAKE_FOLDERS = (
    'until [ "$1" = -- ]; do mkdir -p "$1" && [ -w "$1" ] || '
    """printf "gpuyard: the image's user cannot write to %s, where an output goes.\\n" "$1"; """
    'shift; done; shift; exec "$@"'
)


def render(record: Record) -> Request:
    run = record.run
    # Where the status alone is too large, the refusal need not wait for the rest.
    document = _workflow(record) if _STATUS_BYTES * len(run.jobs) <= _SIZE_LIMIT else {}
    if (size := len(json.dumps(document, separators=(",", ":"))) + _STATUS_BYTES * len(run.jobs)) > _SIZE_LIMIT:
        raise GpuyardError(
            f"The Workflow for these {len(run.jobs):,} jobs would take at least {size:,} bytes with its status. "
            f"Argo's limit is {_SIZE_LIMIT:,} (1 MiB), so that it fits in etcd. Split the run, or shorten its commands "
            "and variables."
        )
    warnings = [(job.name, field, warning) for job in run.jobs for field, warning in checks.warnings(job)]
    if len(run.jobs) > MOST_JOBS:
        warnings.append((run.jobs[MOST_JOBS].name, "", TOO_MANY))
    assumptions = [*objects.gpu_assumptions(run.jobs), *_assumptions(record)]
    return Request({FILE: as_yaml(document)}, "", assumptions, warnings=warnings)


def _assumptions(record: Record) -> Iterator[str]:
    name, jobs = workflow_name(record.id), record.run.jobs
    if any(job.outputs for job in jobs):
        yield "Argo has an artifact repository for the namespace"
    keys = {name: ", ".join(_all_variables(record))} if _all_variables(record) else {}
    keys |= dict.fromkeys(_pull_logins(record).values(), ".dockerconfigjson")
    keys |= dict.fromkeys(
        blobs.secret_names(record.run, name).values(),
        "azurestorageaccountname, and azurestorageaccountkey or azurestorageaccountsastoken",
    )
    for secret, held in keys.items():
        yield f"the Secret {secret} has {held}; gpuyard makes it on submission, and `argo submit` does not"


def secrets(record: Record, values: Mapping[str, str]) -> list[Object]:
    """Return the run's Secrets. They have no owner, since the Workflow has yet to be made."""

    def secret(name: str, data: Mapping[str, str], kind: str = "Opaque") -> Object:
        return {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "labels": objects.labels(record.id)},
            "type": kind,
            "data": {key: base64.b64encode(shell.encoded(value)).decode() for key, value in data.items()},
        }

    name, variables = workflow_name(record.id), _all_variables(record)
    made = [secret(name, {each: values[each] for each in variables})] if variables else []
    for variable, own in _pull_logins(record).items():
        made.append(secret(own, {".dockerconfigjson": values[variable]}, "kubernetes.io/dockerconfigjson"))
    for url, own in blobs.secret_names(record.run, name).items():
        made.append(secret(own, blobs.secret_data(url, values)))
    return made


def secret_names(record: Record) -> list[str]:
    name = workflow_name(record.id)
    own = [name] if _all_variables(record) else []
    return [*own, *_pull_logins(record).values(), *blobs.secret_names(record.run, name).values()]


def _variables(job: Job) -> list[str]:
    """The secrets that its command gets."""
    return [name for name in dict.fromkeys(job.secrets) if name not in (job.pod.pull_login, *transfer_secrets(job))]


def _all_variables(record: Record) -> list[str]:
    return list(dict.fromkeys(name for job in record.run.jobs for name in _variables(job)))


def _pull_logins(record: Record) -> dict[str, str]:
    logins = dict.fromkeys(job.pod.pull_login for job in record.run.jobs if job.pod.pull_login)
    return {login: f"{workflow_name(record.id)}-pull-{number}" for number, login in enumerate(logins, 1)}


def _workflow(record: Record) -> Object:
    run, name = record.run, workflow_name(record.id)
    names, accounts = task_names(run), blobs.secret_names(run, name)
    tasks, templates, checks = [], [], dict[str, str]()
    for job in run.jobs:
        inputs, arguments = artifacts.inputs(job, run.by_name, names)
        task = {
            "name": names[job.name],
            "template": names[job.name],
            "dependencies": [names[each] for each in dict.fromkeys(job.after)],
            "arguments": pruned({"artifacts": arguments}),
        }
        tasks.append(pruned(task))
        templates.append({"name": names[job.name], **_template(job, record.id, inputs, accounts, checks)})
    pull_secrets = [*(each for job in run.jobs for each in job.pod.pull_secrets), *_pull_logins(record).values()]
    metadata = {
        "name": name,
        "namespace": record.target.namespace,
        "labels": objects.labels(record.id),
        "annotations": {"gpuyard/name": run.name.encode(errors="replace").decode()[:253]},
    }
    spec = {
        "entrypoint": "run",
        "arguments": pruned({"parameters": [{"name": name, "value": text} for text, name in checks.items()]}),
        "ttlStrategy": {"secondsAfterCompletion": objects.TTL_S},
        "imagePullSecrets": [{"name": each} for each in dict.fromkeys(pull_secrets)],
        "templates": [{"name": "run", "dag": {"failFast": False, "tasks": tasks}}, *templates],
    }
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": pruned(metadata),
        "spec": pruned(spec),
    }


def _template(
    job: Job, run_id: str, inputs: list[Object], accounts: Mapping[str, str], checks: dict[str, str]
) -> Object:
    volumes = {f"gpuyard-{number}": each for number, each in enumerate(_volumes(job, accounts), 1)}
    container = {
        "image": image_name(job.image or ""),
        "imagePullPolicy": job.pod.pull_policy,
        "command": [*_gpu_check(job, checks), *map(literal, _command(job))],
        "workingDir": job.workdir,
        "env": _environment(job, run_id),
        "resources": objects.resources(job),
        "volumeMounts": [{"name": name, **mount} for name, (_, mount) in volumes.items()],
    }
    metadata = {"annotations": {objects.JOB_LABEL: job.name, **objects.NOT_EVICTED}}
    template = {
        "metadata": merged(metadata, job.pod.patch.get("metadata", {})),
        "inputs": pruned({"artifacts": inputs}),
        "container": pruned(container),
        "outputs": pruned({"artifacts": artifacts.outputs(job)}),
        "volumes": [{"name": name, **source} for name, (source, _) in volumes.items()],
        "nodeSelector": dict(job.placement.selector),
        "tolerations": objects.tolerations(job),
        "affinity": objects.node_affinity(job),
        "serviceAccountName": job.pod.service_account,
        "activeDeadlineSeconds": job.resources.time_limit_s,
        "retryStrategy": job.pod.retries and {"limit": str(job.pod.retries), **_RETRY},
        "podSpecPatch": _pod_spec_patch(job, pruned(container)),
    }
    return pruned(template)


def _pod_spec_patch(job: Job, container: Object) -> str:
    """Argo does the merging, once it has made the pod."""
    spec: Object = ({"hostIPC": True} if job.pod.host_ipc else {}) | dict(job.pod.patch.get("spec", {}))
    patch.patched({"spec": {"containers": [{"name": JOB, **container}]}}, {"spec": spec})
    if spec.get("containers"):
        spec["containers"] = [{**each, "name": ALIAS} for each in spec["containers"]]
    return json.dumps(spec) if spec else ""


def _gpu_check(job: Job, checks: dict[str, str]) -> list[str]:
    """The arguments ahead of the command. The script is long, so it goes in `checks`, the Workflow's parameters."""
    if not (argv := gpu_check.checked(objects.with_gpus_named(job), ())):
        return []
    shell_path, flag, script, name = argv
    parameter = checks.setdefault(literal(script), f"gpu-check-{len(checks) + 1}")
    return [shell_path, flag, f"{{{{workflow.parameters.{parameter}}}}}", name]


def _command(job: Job) -> list[str]:
    """The outputs' deeper parents are made by the image's user, who may then write to them."""
    parents = (PurePosixPath(each.path).parent for each in job.outputs)
    deep = dict.fromkeys(str(parent) for parent in parents if len(parent.parts) > 2)
    return ["/bin/sh", "-c", _MAKE_FOLDERS, "sh", *deep, "--", *job.command] if deep else list(job.command)


def _environment(job: Job, run_id: str) -> list[Object]:
    values = {"GPUYARD_RUN_ID": run_id, **({} if objects.has_gpus(job) else objects.NO_GPUS), **job.environment}
    plain = [{"name": name, "value": literal(value)} for name, value in values.items() if value is not None]
    # First, since the kubelet expands only the variables that come before.
    needs_brace = any("{{" in (text or "") for text in (*job.command, *values.values()))
    hidden: list[Object] = [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": workflow_name(run_id), "key": name}}}
        for name in _variables(job)
    ]
    return [*([{"name": BRACE, "value": "{"}] if needs_brace else []), *plain, *hidden]


def _volumes(job: Job, accounts: Mapping[str, str]) -> list[tuple[Object, Object]]:
    """The source and the mount of each."""

    def at(path: str, read_only: bool = False) -> dict[str, Any]:
        return pruned({"mountPath": path, "readOnly": read_only})

    found: list[tuple[Object, Object]] = [
        *(({"hostPath": {"path": each.source}}, at(each.target, each.read_only)) for each in job.mounts),
        *(
            ({"persistentVolumeClaim": {"claimName": each.name}}, at(each.path, each.read_only))
            for each in job.pod.claims
        ),
        *((blobs.volume(each, accounts), at(each.path)) for each in job.blobs),
    ]
    # A container's own is 64 MiB, which NCCL and PyTorch's data loaders outgrow.
    taken = (*(mount["mountPath"] for _, mount in found), *(each.path for each in job.inputs))
    if (
        job.resources.gpus_per_node
        and not job.pod.host_ipc
        and not any(checks.is_within(_SHARED_MEMORY, path) for path in taken)
    ):
        found.append(({"emptyDir": {"medium": "Memory"}}, at(_SHARED_MEMORY)))
    # A mount in a folder makes that folder, and hides nothing of the image's.
    in_use = (*taken, *(each.path for each in job.outputs), *_KERNELS_FOLDERS)
    for folder in _top_folders(job):
        if not any(checks.is_within(folder, path) for path in in_use):
            found.append(({"emptyDir": {}}, at(f"{folder}/.gpuyard")))
    return found


def _top_folders(job: Job) -> list[str]:
    """The outputs' parents directly in /. A deeper one, made by root, would lock out a user who can make it."""
    parts = (PurePosixPath(each.path).parts[1:] for each in job.outputs)
    return list(dict.fromkeys(f"/{each[0]}" for each in parts if len(each) == 2))
