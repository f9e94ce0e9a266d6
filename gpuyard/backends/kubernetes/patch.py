"""Lay a user's patch over a pod, and refuse changes that would keep the job from running."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import nearest

from gpuyard.core.pod_patch import DIRECTIVE, JOB, MERGE_KEYS
from gpuyard.core.run import Job
from gpuyard.core.task_script import INSIDE

# What any pod needs to be let in and placed. The rest of a patch is for the job's own work.
_FOR_ANY_POD = (
    *("securityContext", "serviceAccountName", "automountServiceAccountToken", "imagePullSecrets"),
    *("tolerations", "priorityClassName", "schedulerName", "hostUsers"),
)
# These annotations attach networks, whose devices only the job's container asks for.
_NETWORKS = ("k8s.v1.cni.cncf.io/", "networking.gke.io/")
_TYPES = {"object": "dict", "array": "list", "string": "str", "integer": "int", "boolean": "bool"}
_TYPE_NAMES = {"object": "keys and values", "array": "a list", "string": "text", "integer": "a whole number"}


def warnings(job: Job) -> Iterator[str]:
    if job.placement.tolerations and "tolerations" in job.pod.patch.get("spec", {}):
        yield "The pod patch's tolerations replace the job's own, as with kubectl. List all of them in the patch."


def patched(template: Mapping[str, Any], patch: Mapping[str, Any]) -> dict[str, Any]:
    """Raises if the pod could then not run the job, or not hand over its results."""
    result = merged(template, patch)
    before, after = dict(_essentials(template)), dict(_essentials(result))
    if lost := [name for name, value in before.items() if after.get(name) != value]:
        raise GpuyardError(f"The pod patch changes what gpuyard relies on: {', '.join(lost)}. Leave that as it is.")
    return result


def of_the_job(patch: Mapping[str, Any]) -> Mapping[str, Any]:
    """What a patch says of the job's container."""
    return next((each for each in patch.get("spec", {}).get("containers") or () if each.get("name") == JOB), {})


def helper_security(patch: Mapping[str, Any]) -> dict[str, Any]:
    """The securityContext of gpuyard's own containers: the job's, less its privileges."""
    security = merged({}, of_the_job(patch).get("securityContext") or {})
    return merged(security, {"privileged": None} | ({"capabilities": {"add": None}} if security else {}))


def for_helper_pods(patch: Mapping[str, Any]) -> dict[str, Any]:
    """The part that a pod needs which only reads the job's claim."""
    metadata = dict(patch.get("metadata", {}))
    if annotations := metadata.get("annotations"):
        metadata["annotations"] = {key: value for key, value in annotations.items() if not key.startswith(_NETWORKS)}
    spec = {key: value for key, value in patch.get("spec", {}).items() if key in _FOR_ANY_POD}
    return {"metadata": metadata, "spec": spec}


def _essentials(template: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    spec = template.get("spec", {})
    for key, value in template.get("metadata", {}).get("labels", {}).items():
        yield f"the label {key}", value
    # Each script has to be the first process of its container, and several pods find each other by name.
    for key in ("restartPolicy", "shareProcessNamespace", "hostPID", "hostname", "subdomain"):
        yield key, spec.get(key) or None
    volumes = {volume["name"]: sorted(volume) for volume in spec.get("volumes", ())}
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        name = container["name"]
        yield f"the command of {name}", [container.get(key) for key in ("command", "args", "restartPolicy")]
        for variable in container.get("env", ()):
            if variable["name"].startswith("GPUYARD_"):
                yield f"the variable {variable['name']}", variable
        for mount in container.get("volumeMounts", ()):
            if mount["mountPath"].startswith(INSIDE):
                yield f"{mount['mountPath']} in {name}", (mount, volumes.get(mount.get("name")))


def merged(original: Mapping[str, Any], patch: Mapping[str, Any]) -> dict[str, Any]:
    """Apply Kubernetes's strategic merge patch."""
    if patch.get(DIRECTIVE) == "delete":
        return {}
    result = {} if patch.get(DIRECTIVE) == "replace" else dict(original)
    for key, value in patch.items():
        if value is None or key == DIRECTIVE:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = merged(result[key] if isinstance(result.get(key), Mapping) else {}, value)
        elif isinstance(value, list) and key in MERGE_KEYS:
            result[key] = _merged_list(result.get(key, []), value, MERGE_KEYS[key])
        else:
            result[key] = value
    return result


def _merged_list(original: Sequence[Any], patch: Sequence[Any], key: str) -> list[Any]:
    """The patch's items keep their order. Another item goes ahead of one of them only if it was ahead before."""
    is_replaced = any(item.get(DIRECTIVE) == "replace" for item in patch)
    deleted = [item[key] for item in patch if item.get(DIRECTIVE) == "delete"]
    before = {item[key]: item for item in original if not is_replaced and item[key] not in deleted}
    places = {name: place for place, name in enumerate(before)}
    changed = {item[key]: merged(before.get(item[key], {}), item) for item in patch if DIRECTIVE not in item}
    others, result = [name for name in before if name not in changed], []
    for name, item in changed.items():
        while others and places[others[0]] < places.get(name, -1):
            result.append(before[others.pop(0)])
        result.append(item)
    return [*result, *(before[name] for name in others)]


def schema_faults(patch: Mapping[str, Any], openapi: Mapping[str, Any]) -> list[str]:
    """Check a patch against the cluster's OpenAPI document for api/v1. Argo would silently drop an unknown key."""
    schemas = openapi["components"]["schemas"]

    def check(value: Any, schema: Mapping[str, Any], path: str) -> Iterator[str]:
        while reference := schema.get("allOf", [schema])[0].get("$ref"):
            schema = schemas[reference.rpartition("/")[2]]
        if value is None or (kind := str(schema.get("type"))) not in _TYPES:
            return
        if type(value).__name__ != _TYPES[kind]:
            yield f"{path}: found {value!r:.80}. Write {_TYPE_NAMES.get(kind, 'true or false')}."
        elif kind == "array":
            for number, item in enumerate(value):
                yield from check(item, schema["items"], f"{path}[{number}]")
        elif kind == "object":
            known = schema.get("properties", {})
            for key in (key for key in value if key != DIRECTIVE):
                below = f"{path}.{key}".lstrip(".")
                if known and key not in known:
                    yield f'{below}: this cluster\'s pods have no such key. The nearest is "{nearest(key, known)}".'
                else:
                    yield from check(value[key], known.get(key) or schema.get("additionalProperties", {}), below)

    return [f"The pod patch: {fault}" for fault in check(patch, schemas["io.k8s.api.core.v1.PodTemplateSpec"], "")]
