"""A Job as a batch/v1 Job, with the objects that it owns. Pure."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...jobs import shell
from ...jobs.model import JOB_ID, Job
from ...jobs.records import Record
from ...jobs.task_script import ENDPOINT_FILE, INSIDE, OUTPUT_INSIDE, TIMED_OUT_LINE, secrets_script, task_script
from ..base import Request
from ..docker.render import image_name
from . import objects, refusals
from .logs import FIRST_LINE
from .objects import NO_GPUS, pruned

Manifest = dict[str, Any]

# The containers.
MAIN, HELPER = "job", "output"
# What start.sh exits with, so that the Job's controller can tell these from a crash.
TIMED_OUT, NOT_GATHERED, STOPPED = 224, 225, 226
# As base64, this stays below the 10 MiB at which the kubelet starts a new log.
OUTPUT_LIMIT = 6 << 20
INDEX = "batch.kubernetes.io/job-completion-index"

_STATE = "/.gpuyard-state"
_GRACE_S = 30
# A container is stopped by its image's STOPSIGNAL, which need not be TERM. 37 is systemd's.
_STOP_SIGNALS = "TERM INT QUIT 37"
_CLAIM_SIZE = "20Gi"
# CoreDNS remembers for 30 s that a name does not exist.
_DNS_CACHE_S = "35"
_HELPER_SIZE = {"cpu": "100m", "memory": "64Mi"}


def render(record: Record) -> Request:
    jobs = record.run.jobs
    assumptions = [
        f"the cluster runs Kubernetes 1.29 or newer, and has the namespace {record.target.namespace}",
        *objects.gpu_assumptions(jobs),
        "each Job is resumed once the objects that it owns exist, which get ownerReferences to it",
    ]
    if any(job.code for job in jobs):
        assumptions.append(f"the packed code fits Secrets of 900 kB, which are not shown and join the volume {MAIN}")
    files = {f"jobs/{job.name}/manifests.yaml": objects.as_yaml(manifests(record, job)) for job in jobs}
    return Request(files, "", assumptions, warnings=[each for job in jobs for each in refusals.warnings(job)])


def name_of(record: Record, job: Job) -> str:
    return objects.object_name(record.id, job.name)


def pod_count(job: Job) -> int:
    return job.array.size if job.array else job.resources.nodes


def own_claim(record: Record, job: Job) -> str | None:
    """The claim that the run makes for the job's output."""
    return f"{name_of(record, job)}-output" if job.pod.output_storage_class and not job.pod.output_claim else None


def output_claim(record: Record, job: Job) -> str | None:
    return job.pod.output_claim or own_claim(record, job)


def manifests(
    record: Record, job: Job, secrets: Mapping[str, str] | None = None, code: Sequence[tuple[str, bytes]] = ()
) -> list[Manifest]:
    """The Job comes first. Without `secrets`, their values are left out. `code` has the archive's parts by name."""
    name, login, files = name_of(record, job), job.pod.pull_login, _files(record, job)

    def made(kind: str, suffix: str = "", **fields: Any) -> Manifest:
        return {"apiVersion": "v1", "kind": kind, "metadata": _metadata(record, job, name + suffix), **pruned(fields)}

    def secret(suffix: str, key: str, content: bytes | None, names: Sequence[str] = (), **fields: Any) -> Manifest:
        hidden = {"stringData": {key: f"(not shown: {', '.join(names)})"}}
        values = hidden if content is None else {"data": {key: _base64(content)}}
        return made("Secret", suffix, immutable=True, **fields, **values)

    text = {_key(path): content for path, content in files.items() if _is_text(content)}
    binary = {_key(path): _base64(shell.encoded(content)) for path, content in files.items() if not _is_text(content)}
    owned = [made("ConfigMap", immutable=True, data=text, binaryData=binary)]
    sources: list[Manifest] = [
        {"configMap": {"name": name, "items": [{"key": _key(path), "path": path} for path in files]}}
    ]
    if job.secrets:
        names = [each for each in job.secrets if each != login]
        script = None if secrets is None else shell.encoded(secrets_script({each: secrets[each] for each in names}))
        # A script that is empty would not be kept.
        owned.append(secret("", "secrets.sh", None if script is None else script + b"\n", names))
        sources.append({"secret": {"name": name}})
    if login:
        config = None if secrets is None else shell.encoded(secrets[login])
        owned.append(secret("-pull", ".dockerconfigjson", config, [login], type="kubernetes.io/dockerconfigjson"))
    for number, (part, content) in enumerate(code):
        owned.append(secret(f"-code-{number}", part, content))
        sources.append({"secret": {"name": f"{name}-code-{number}", "items": [{"key": part, "path": f"code/{part}"}]}})
    if job.resources.nodes > 1:
        # A pod has to find its peers before any of them is ready.
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": objects.labels(record.id, job.name)}
        owned.append(made("Service", spec=spec))
    if own_claim(record, job):
        claim = {
            "accessModes": ["ReadWriteMany" if pod_count(job) > 1 else "ReadWriteOnce"],
            "storageClassName": job.pod.output_storage_class,
            "resources": {"requests": {"storage": _CLAIM_SIZE}},
        }
        owned.append(made("PersistentVolumeClaim", "-output", spec=claim))
    return [_job(record, job, sources), *owned]


def _job(record: Record, job: Job, sources: list[Manifest]) -> Manifest:
    def on_exit(action: str, operator: str, code: int) -> Manifest:
        return {"action": action, "onExitCodes": {"containerName": MAIN, "operator": operator, "values": [code]}}

    count, together = pod_count(job), job.resources.nodes > 1
    fail = "FailJob" if together else "FailIndex"
    lost = "Count" if job.pod.retries else fail
    rules = [
        {"action": lost, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        on_exit(lost, "In", STOPPED),
        # The other pods reach the limit by themselves. To fail the Job would delete them with their logs.
        on_exit("FailIndex", "In", TIMED_OUT),
        on_exit(fail, "NotIn", 0),
    ]
    spec = {
        "suspend": True,
        "completionMode": "Indexed",
        "completions": count,
        "parallelism": min(count, (job.array and job.array.limit) or count),
        "backoffLimitPerIndex": job.pod.retries,
        "podFailurePolicy": {"rules": rules},
        "ttlSecondsAfterFinished": objects.TTL_S,
        "template": {
            "metadata": _pod_metadata(objects.labels(record.id, job.name)),
            "spec": _pod(record, job, sources),
        },
    }
    metadata = _metadata(record, job, name_of(record, job))
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _pod(record: Record, job: Job, sources: list[Manifest]) -> Manifest:
    name, together = name_of(record, job), job.resources.nodes > 1
    volumes, mounts = _helper_volumes(record, job)
    helper = _helper(job, HELPER, _hand_out(job, "beside"), mounts) | {"restartPolicy": "Always"}
    mounts = list(mounts)
    for volume, source, path, read_only in _volumes(record, job, sources):
        if all(each["name"] != volume for each in volumes):
            volumes.append({"name": volume, **source})
        mounts.append(pruned({"name": volume, "mountPath": path, "readOnly": read_only}))
    fields = {
        "GPUYARD_ARRAY_INDEX" if job.array else "GPUYARD_NODE_RANK": f"metadata.annotations['{INDEX}']",
        "GPUYARD_FAILURES": "metadata.annotations['batch.kubernetes.io/job-index-failure-count']",
        "GPUYARD_ADDRESS": "status.podIP",
    }
    # NVIDIA's runtime reads these before the container starts.
    early = {
        key: value
        for key, value in job.environment.items()
        if value and key.startswith("NVIDIA_") and key not in NO_GPUS and "\0" not in value and _is_text(value)
    }
    main = {
        "name": MAIN,
        "image": image_name(job.image or ""),
        "imagePullPolicy": job.pod.pull_policy,
        "command": ["/bin/sh", f"{INSIDE}/start.sh"],
        "env": [
            *({"name": key, "valueFrom": {"fieldRef": {"fieldPath": path}}} for key, path in fields.items()),
            *objects.env(early if objects.has_gpus(job) else NO_GPUS),
        ],
        "resources": objects.resources(job),
        "volumeMounts": sorted(mounts, key=lambda mount: str(mount["mountPath"])),
    }
    affinity = objects.node_affinity(job)
    if together:
        peers = {"matchLabels": objects.labels(record.id, job.name)}
        apart = {"weight": 100, "podAffinityTerm": {"labelSelector": peers, "topologyKey": "kubernetes.io/hostname"}}
        affinity["podAntiAffinity"] = {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}
    own = {
        "subdomain": together and name,
        "hostIPC": job.pod.host_ipc,
        "affinity": affinity,
        # The helper needs some of it after the job's container has had its share.
        "terminationGracePeriodSeconds": 2 * _GRACE_S,
        "initContainers": [helper],
        "containers": [pruned(main)],
        "volumes": volumes,
    }
    return _any_pod(job, [f"{name}-pull"] if job.pod.pull_login else []) | pruned(own)


def fetcher(record: Record, job: Job, name: str, offset: int, parts: int, limit_s: int) -> Manifest:
    """A Job whose containers each print a part of the output that lies on a claim."""
    volumes, mounts = _helper_volumes(record, job)
    pod = _any_pod(job, [f"{name_of(record, job)}-pull"] if job.pod.pull_login else []) | {
        "initContainers": [_helper(job, "pack", _hand_out(job, "pack", offset, parts * OUTPUT_LIMIT), mounts)],
        "containers": [_helper(job, f"part-{part}", _hand_out(job, "part", part), mounts) for part in range(parts)],
        "volumes": volumes,
    }
    # Without the job's label, so that its pod is not taken for one of the job's.
    labels = objects.labels(record.id)
    spec = {"backoffLimit": 0, "activeDeadlineSeconds": limit_s, "ttlSecondsAfterFinished": 600}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": record.target.namespace, "labels": labels},
        "spec": spec | {"template": {"metadata": _pod_metadata(labels), "spec": pod}},
    }


def _any_pod(job: Job, more_pull_secrets: Sequence[str]) -> Manifest:
    chosen = {
        "serviceAccountName": job.pod.service_account,
        "imagePullSecrets": [{"name": each} for each in (*job.pod.pull_secrets, *more_pull_secrets)],
        "nodeSelector": dict(job.placement.selector),
        "tolerations": objects.tolerations(job),
    }
    # A Service named vllm would set VLLM_PORT, on which vLLM fails.
    return {"restartPolicy": "Never", "enableServiceLinks": False, **pruned(chosen)}


def _pod_metadata(labels: Mapping[str, str]) -> Manifest:
    return {"labels": dict(labels), "annotations": dict(objects.NOT_EVICTED)}


def _helper(job: Job, name: str, command: list[str], mounts: list[Manifest]) -> Manifest:
    container = {
        "name": name,
        "image": image_name(job.image or ""),
        "imagePullPolicy": job.pod.pull_policy,
        "command": command,
        "env": objects.env(NO_GPUS),
        "resources": {"requests": _HELPER_SIZE, "limits": _HELPER_SIZE},
        "volumeMounts": mounts,
    }
    return pruned(container)


def _helper_volumes(record: Record, job: Job) -> tuple[list[Manifest], list[Manifest]]:
    claim = output_claim(record, job)
    output: Manifest = {"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}}
    below = {"subPath": f"{record.id}/{job.name}"} if claim else {}
    return (
        [{"name": "state", "emptyDir": {}}, {"name": "output", **output}],
        [{"name": "state", "mountPath": _STATE}, {"name": "output", "mountPath": OUTPUT_INSIDE, **below}],
    )


def _volumes(record: Record, job: Job, sources: list[Manifest]) -> Iterator[tuple[str, Manifest, str, bool]]:
    """The name, the source, the mount point, and whether it is read-only."""
    name = name_of(record, job)
    yield MAIN, {"projected": {"defaultMode": 0o555, "sources": sources}}, INSIDE, True
    taken = {path.rstrip("/") for path in refusals.mount_points(job)}
    # The usual 64 MB are too few for PyTorch's data loaders and NCCL. With the host's IPC comes its /dev/shm.
    if "/dev/shm" not in taken and not job.pod.host_ipc:
        yield "shm", {"emptyDir": {"medium": "Memory"}}, "/dev/shm", False
    if job.code:
        yield "code", {"emptyDir": {}}, job.code.path, False
    for number, mount in enumerate(job.mounts):
        source, target = (path.replace(JOB_ID, name) for path in (mount.source, mount.target))
        yield f"host-{number}", {"hostPath": {"path": source}}, target, mount.read_only
    # A pod that names one claim in two volumes never starts.
    volumes = {claim.name: f"claim-{number}" for number, claim in enumerate(job.pod.claims)}
    for claim in job.pod.claims:
        volume = "output" if claim.name == job.pod.output_claim else volumes[claim.name]
        yield volume, {"persistentVolumeClaim": {"claimName": claim.name}}, claim.path, claim.read_only


def _files(record: Record, job: Job) -> dict[str, str]:
    name, wanted = name_of(record, job), job.resources
    exported = {
        "RUN_ID": record.id,
        "JOB_ID": name,
        "NODES": wanted.nodes,
        "TASKS": wanted.nodes * wanted.tasks_per_node,
        "TASKS_PER_NODE": wanted.tasks_per_node,
        "HEAD": f"{name}-0.{name}" if wanted.nodes > 1 else "127.0.0.1",
        "PORT": 29500,
        **({"NODE_RANK": 0} if job.array else {}),
    }
    settings = {
        "name": name,
        "code": job.code.path if job.code else "",
        "limit": wanted.time_limit_s or "",
        "grace": _GRACE_S,
        "gather": job.pod.gather_s,
        "least": int(job.environment.get(refusals.DNS_CACHE) or _DNS_CACHE_S) if wanted.nodes > 1 else 0,
        "endpoint": f"{OUTPUT_INSIDE}/{ENDPOINT_FILE}",
        "first_line": FIRST_LINE,
        "timed_out_line": TIMED_OUT_LINE,
        "timed_out": TIMED_OUT,
        "not_gathered": NOT_GATHERED,
        "stopped": STOPPED,
        "stop_signals": _STOP_SIGNALS,
    }
    start = ["#!/bin/sh", *_assigned("export GPUYARD_", exported), *_assigned("_", settings), _fragment("start.sh")]
    scripts = {"start.sh": "\n".join(start), "task.sh": task_script(job, in_workdir=True, in_pod=True)}
    return scripts | {f"files/{file}": text for file, text in job.files.items()}


def _hand_out(job: Job, *arguments: object) -> list[str]:
    settings = {
        "most": OUTPUT_LIMIT,
        "stop_signals": _STOP_SIGNALS,
        "endpoint": f"{OUTPUT_INSIDE}/{ENDPOINT_FILE}",
        "on_claim": "1" if job.pod.output_claim or job.pod.output_storage_class else "",
        "has_peers": "1" if job.resources.nodes > 1 else "",
    }
    script = "\n".join([*_assigned("_", settings), _fragment("hand_out.sh")])
    return ["/bin/sh", "-c", objects.literal(script), "sh", *map(str, arguments)]


def _assigned(prefix: str, values: Mapping[str, object]) -> list[str]:
    return [f"{prefix}{name}={shell.word(str(value))}" for name, value in values.items()]


_fragment = shell.fragments_beside(__file__)


def _metadata(record: Record, job: Job, name: str) -> Manifest:
    return {"name": name, "namespace": record.target.namespace, "labels": objects.labels(record.id, job.name)}


def _key(path: str) -> str:
    return path.replace("/", ".")


def _is_text(text: str) -> bool:
    """JSON cannot carry bytes that are not UTF-8."""
    return text.encode(errors="ignore").decode() == text


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
