"""A Job as a batch/v1 Job, with the objects that it owns. Pure."""

import base64
import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuyard.backends.kubernetes import checks, objects, patch
from gpuyard.backends.kubernetes.logs import FIRST_LINE
from gpuyard.backends.kubernetes.objects import NO_GPUS, pruned
from gpuyard.backends.kubernetes.patch import merged
from gpuyard.core import shell
from gpuyard.core.image_names import image_name
from gpuyard.core.own_folder import WRITTEN
from gpuyard.core.pod_patch import JOB
from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import JOB_ID, Job
from gpuyard.core.task_script import ENDPOINT_FILE, INSIDE, OUTPUT_INSIDE, TIMED_OUT_LINE, secrets_script, task_script
from gpuyard.target import snapshot_writes

Manifest = dict[str, Any]

# The containers.
MAIN, HELPER = JOB, "output"
# What start.sh exits with, so that the Job's controller can tell these from a crash.
TIMED_OUT, NOT_GATHERED, STOPPED = 224, 225, 226
# As base64, this stays below the 10 MiB at which the kubelet starts a new log.
OUTPUT_LIMIT = 6 << 20
INDEX = "batch.kubernetes.io/job-completion-index"
# Where a pod has the folder of the claim that gets a copy of its log.
LOGS_INSIDE = "/.gpuyard-logs"

STATE = "/.gpuyard-state"
# Where the helper has the job's copy of the code.
_CODE = "/.gpuyard-code"
_GRACE_S = 30
# A container is stopped by its image's STOPSIGNAL, which need not be TERM. 37 is systemd's.
_STOP_SIGNALS = "TERM INT QUIT 37"
_CLAIM_MIB = 100 << 10
# CoreDNS remembers for 30 s that a name does not exist.
_DNS_CACHE_S = "35"
HELPER_SIZE = {"cpu": "100m", "memory": "64Mi"}


def render(record: Record) -> Request:
    jobs = record.run.jobs
    assumptions = [
        f"the cluster runs Kubernetes 1.29 or newer, and has the namespace {record.target.namespace}",
        *objects.gpu_assumptions(jobs),
        "each Job is resumed, unless a queue holds it, once its other objects exist; it owns all but the claim",
    ]
    if any(own_claim(record, job) and not job.pod.output_storage_class for job in jobs):
        assumptions.append("the cluster has a default StorageClass, for the claim that keeps the output and the log")
    if any(job.code for job in jobs):
        assumptions.append(f"the packed code fits Secrets of 900 kB, which are not shown and join the volume {MAIN}")
    files = {f"jobs/{job.name}/manifests.yaml": objects.as_yaml(manifests(record, job)) for job in jobs}
    warnings = [(job.name, "pod.patch", warning) for job in jobs for warning in patch.warnings(job)]
    return Request(files, "", assumptions, warnings=warnings)


def name_of(record: Record, job: Job) -> str:
    return objects.object_name(record.id, job.name)


def pod_count(job: Job) -> int:
    return job.array.size if job.array else job.resources.nodes


def pod_number(job: Job, index: int) -> int:
    """Kubernetes counts an array's tasks from 0 without a gap, whatever their indices."""
    return bisect.bisect_left(job.array.numbers, index) if job.array and job.array.numbers else index


def own_claim(record: Record, job: Job) -> str | None:
    """The claim that the run makes for the job's output."""
    return f"{name_of(record, job)}-output" if not job.pod.output_in_log and not job.pod.output_claim else None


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
        owned.append(claim(record, job))
    return [_job(record, job, sources), *owned]


def claim(record: Record, job: Job) -> Manifest:
    size = job.pod.output_mib or _CLAIM_MIB
    spec = {
        "accessModes": ["ReadWriteMany" if _parallelism(job) > 1 else "ReadWriteOnce"],
        "storageClassName": job.pod.output_storage_class,
        "resources": {"requests": {"storage": f"{size}Mi" if size % 1024 else f"{size >> 10}Gi"}},
    }
    metadata = _metadata(record, job, own_claim(record, job) or "")
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": pruned(spec)}


def _parallelism(job: Job) -> int:
    return min(pod_count(job), (job.array and job.array.limit) or pod_count(job))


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
    template = {"metadata": pod_metadata(objects.labels(record.id, job.name)), "spec": _pod(record, job, sources)}
    spec = {
        "suspend": True,
        "completionMode": "Indexed",
        "completions": count,
        "parallelism": _parallelism(job),
        "backoffLimitPerIndex": job.pod.retries,
        "podFailurePolicy": {"rules": rules},
        "ttlSecondsAfterFinished": objects.TTL_S,
        "template": patch.patched(template, job.pod.patch),
    }
    # A queue such as Kueue reads the Job's labels and annotations, and not its pods'.
    metadata = merged(_metadata(record, job, name_of(record, job)), job.pod.patch.get("metadata", {}))
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _pod(record: Record, job: Job, sources: list[Manifest]) -> Manifest:
    name, together = name_of(record, job), job.resources.nodes > 1
    volumes, mounts = helper_volumes(record, job)
    helper = helper_container(job, HELPER, hand_out(record, job, "beside"), mounts) | {"restartPolicy": "Always"}
    if _saves_writes(record, job):
        helper["volumeMounts"] = [*mounts, {"name": MAIN, "mountPath": INSIDE}, {"name": "code", "mountPath": _CODE}]
    if _opens_claim(record, job):
        helper["securityContext"] = patch.helper_security(job.pod.patch) | {"runAsUser": 0}
    mounts = list(mounts)
    for volume, source, path, read_only in _volumes(record, job, sources):
        if all(each["name"] != volume for each in volumes):
            volumes.append({"name": volume, **source})
        mounts.append(pruned({"name": volume, "mountPath": path, "readOnly": read_only}))
    fields = {
        "GPUYARD_POD": f"metadata.annotations['{INDEX}']",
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
        "nodeSelector": dict(job.placement.selector),
        "subdomain": together and name,
        "hostIPC": job.pod.host_ipc,
        "affinity": affinity,
        # The helper needs some of it after the job's container has had its share.
        "terminationGracePeriodSeconds": 2 * _GRACE_S,
        "initContainers": [helper],
        "containers": [pruned(main)],
        "volumes": volumes,
    }
    return any_pod(record, job) | pruned(own)


def _saves_writes(record: Record, job: Job) -> bool:
    return bool(job.code) and snapshot_writes.is_fetched(record.run)


def _opens_claim(record: Record, job: Job) -> bool:
    """Whether the helper runs as root, to let the image's user write to a new claim.

    An fsGroup would do that too, but it also changes every file on the user's own claims.
    """
    security = job.pod.patch.get("spec", {}).get("securityContext") or {}
    security = {**security, **patch.helper_security(job.pod.patch)}
    return bool(own_claim(record, job)) and not security.get("runAsNonRoot") and security.get("fsGroup") is None


def any_pod(record: Record, job: Job) -> Manifest:
    own_login = [f"{name_of(record, job)}-pull"] if job.pod.pull_login else []
    chosen = {
        "serviceAccountName": job.pod.service_account,
        "imagePullSecrets": [{"name": each} for each in (*job.pod.pull_secrets, *own_login)],
        "tolerations": objects.tolerations(job),
    }
    # A Service named vllm would set VLLM_PORT, on which vLLM fails.
    return {"restartPolicy": "Never", "enableServiceLinks": False, **pruned(chosen)}


def pod_metadata(labels: Mapping[str, str]) -> Manifest:
    return {"labels": dict(labels), "annotations": dict(objects.NOT_EVICTED)}


def helper_container(job: Job, name: str, command: list[str], mounts: list[Manifest]) -> Manifest:
    container = {
        "name": name,
        "image": image_name(job.image or ""),
        "imagePullPolicy": job.pod.pull_policy,
        "command": command,
        "env": objects.env(NO_GPUS),
        "resources": {"requests": HELPER_SIZE, "limits": HELPER_SIZE},
        "securityContext": patch.helper_security(job.pod.patch),
        "volumeMounts": mounts,
    }
    return pruned(container)


def helper_volumes(record: Record, job: Job, only: str = "") -> tuple[list[Manifest], list[Manifest]]:
    """With `only`, that folder alone is mounted, in the output's place."""
    name = output_claim(record, job)
    output: Manifest = {"persistentVolumeClaim": {"claimName": name}} if name else {"emptyDir": {}}
    # No job's name starts with a dot.
    on_claim = {OUTPUT_INSIDE: f"{record.id}/{job.name}", LOGS_INSIDE: f"{record.id}/.logs/{job.name}"}
    folders = {OUTPUT_INSIDE: on_claim[only]} if only else on_claim if name else {OUTPUT_INSIDE: ""}
    mounts = [pruned({"name": "output", "mountPath": path, "subPath": below}) for path, below in folders.items()]
    return (
        [{"name": "state", "emptyDir": {}}, {"name": "output", **output}],
        [{"name": "state", "mountPath": STATE}, *mounts],
    )


def _volumes(record: Record, job: Job, sources: list[Manifest]) -> Iterator[tuple[str, Manifest, str, bool]]:
    """The name, the source, the mount point, and whether it is read-only."""
    name = name_of(record, job)
    yield MAIN, {"projected": {"defaultMode": 0o555, "sources": sources}}, INSIDE, True
    taken = {path.rstrip("/") for path in checks.mount_points(job)}
    # The usual 64 MB are too few for PyTorch's data loaders and NCCL. With the host's IPC comes its /dev/shm.
    if "/dev/shm" not in taken and not job.pod.host_ipc:
        yield "shm", {"emptyDir": {"medium": "Memory"}}, "/dev/shm", False
    if job.code:
        yield "code", {"emptyDir": {}}, job.code.path, False
    for number, mount in enumerate(job.mounts):
        source, target = (path.replace(JOB_ID, name) for path in (mount.source, mount.target))
        yield f"host-{number}", {"hostPath": {"path": source}}, target, mount.read_only
    # A pod that names one claim in two volumes never starts.
    volumes = {each.name: f"claim-{number}" for number, each in enumerate(job.pod.claims)}
    for each in job.pod.claims:
        volume = "output" if each.name == job.pod.output_claim else volumes[each.name]
        yield volume, {"persistentVolumeClaim": {"claimName": each.name}}, each.path, each.read_only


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
    }
    settings = {
        "name": name,
        "code": job.code.path if job.code else "",
        "logs": LOGS_INSIDE if output_claim(record, job) else "",
        "written": f"{OUTPUT_INSIDE}/{WRITTEN}/{job.name}" if _saves_writes(record, job) else "",
        "is_array": "1" if job.array else "",
        "indices": " ".join(map(str, job.array.numbers)) if job.array else "",
        "limit": wanted.time_limit_s or "",
        "grace": _GRACE_S,
        "gather": job.pod.gather_s,
        "least": int(job.environment.get(checks.DNS_CACHE) or _DNS_CACHE_S) if wanted.nodes > 1 else 0,
        "endpoint": f"{OUTPUT_INSIDE}/{ENDPOINT_FILE}",
        "first_line": FIRST_LINE,
        "timed_out_line": TIMED_OUT_LINE,
        "timed_out": TIMED_OUT,
        "not_gathered": NOT_GATHERED,
        "stopped": STOPPED,
        "stop_signals": _STOP_SIGNALS,
    }
    start = ["#!/bin/sh", *_assigned("export GPUYARD_", exported), *_assigned("_", settings)]
    start += [_fragment("writes.sh"), _fragment("start.sh")]
    task = task_script(objects.with_gpus_named(job), in_workdir=True, in_pod=True)
    scripts = {"start.sh": "\n".join(start), "task.sh": task}
    if _saves_writes(record, job):
        scripts["snapshot.sh"] = snapshot_writes.script()
    return scripts | {f"files/{file}": text for file, text in job.files.items()}


def hand_out(record: Record, job: Job, *arguments: object) -> list[str]:
    settings = {
        "most": OUTPUT_LIMIT,
        "stop_signals": _STOP_SIGNALS,
        "endpoint": f"{OUTPUT_INSIDE}/{ENDPOINT_FILE}",
        "on_claim": "1" if output_claim(record, job) else "",
        "opens": LOGS_INSIDE if _opens_claim(record, job) else "",
        "has_peers": "1" if job.resources.nodes > 1 else "",
    }
    script = "\n".join([*_assigned("_", settings), _fragment("writes.sh"), _fragment("hand_out.sh")])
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
