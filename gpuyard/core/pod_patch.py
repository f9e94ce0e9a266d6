"""Read and check a user's changes to each pod, which become Pod.patch."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Document, Field, load

from gpuyard.core.run import Job

DIRECTIVE = "$patch"
# The lists whose items are matched by a key. A patch replaces any other list.
MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets"), "name"),
    **dict.fromkeys(("resourceClaims", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
# The job's container, whichever of these a patch calls it. The second is its name on Argo.
JOB, ALIAS = "job", "main"

_SHAPE = "A patch is part of a pod: it has `metadata`, with `labels` and `annotations`, and `spec`."
# The keys whose values Kubernetes takes only as text, however much they look like numbers.
_TEXT_MAPS = ("labels", "annotations", "nodeSelector")
_GPUS = re.compile(r"nvidia\.com/(gpu|mig-).*|amd\.com/gpu")


def read_patch(path: Path) -> Mapping[str, Any]:
    return _checked(load(path, lambda _: None, defer_errors=True))


def patch_faults(job: Job) -> Iterator[str]:
    """Check a job's patch, which may have come from the API and not from a file."""
    try:
        if job.pod.patch:
            _checked(Document.of(job.pod.patch, "The pod patch"))
    except GpuyardError as error:
        yield str(error)


def _checked(document: Document) -> dict[str, Any]:
    top = Field(document, lambda _: None)
    if not isinstance(top.value, Mapping) or not top.value:
        raise GpuyardError(f"{document.name} has no keys. {_SHAPE}")
    for key, entry in top.entries().items():
        if key not in ("metadata", "spec") and (key, entry.value) not in (("apiVersion", "v1"), ("kind", "Pod")):
            entry.error(f"has no place here. {_SHAPE}")
    for key, entry in top["metadata"].entries().items():
        if key not in ("labels", "annotations"):
            entry.error(f"cannot be patched. {_SHAPE}")
        entry.entries()
    if "template" in top["spec"].entries():
        top["spec"]["template"].error("is a Job's key. Put what is below it at the top of the file.")
    patch = {key: _value(top[key]) for key in ("metadata", "spec") if top[key].given}
    top.check()
    for number, field in enumerate(top["spec"]["containers"].items()):
        _check_container(field)
        patch["spec"]["containers"][number]["name"] = JOB
    if len(top["spec"]["containers"].items()) > 1:
        top["spec"]["containers"].error(f"has several items, and the pod has only the container {JOB}. Join them.")
    top["spec"]["securityContext"].entries()
    top.check()
    return patch


def _check_container(field: Field) -> None:
    if field["name"].value not in (JOB, ALIAS):
        field["name"].refuse(
            f"The job's container is called {JOB}. A pod would wait for a further one to end, so list that under "
            "initContainers, with restartPolicy: Always."
        )
    field["securityContext"].entries()
    field["securityContext"]["capabilities"].entries()
    for side in field["resources"].entries().keys() & {"requests", "limits"}:
        for name, entry in field["resources"][side].entries().items():
            if _GPUS.fullmatch(name):
                entry.error("is a GPU, which the job would not know of. Ask for it with --gpus and --gpu-resource.")


def _value(field: Field) -> Any:
    key = field.place[-1]
    if key in MERGE_KEYS and field.given:
        _check_items(field, MERGE_KEYS[str(key)])
    if isinstance(field.value, list | tuple):
        return [_value(item) for item in field.items()]
    if not isinstance(field.value, Mapping):
        return field.verbatim() if key == "value" else field.value
    for name, entry in (entries := field.entries()).items():
        if name.startswith("$") and (name != DIRECTIVE or entry.value not in ("replace", "delete")):
            entry.error(f"is not supported. The directives are `{DIRECTIVE}: replace` and `{DIRECTIVE}: delete`.")
    return {name: entry.verbatim() if key in _TEXT_MAPS else _value(entry) for name, entry in entries.items()}


def _check_items(field: Field, key: str) -> None:
    seen = []
    for item in field.items():
        if item.entries() and item.value != {DIRECTIVE: "replace"}:
            if not isinstance(item[key].value, int if key == "containerPort" else str):
                item[key].error("is missing, or of the wrong type. The items of this list are matched by it.")
            elif item[key].value in seen:
                item[key].refuse("Another item has that too. Join them.")
            seen.append(item[key].value)
        elif not item.value:
            item.error("is empty. Remove it.")
