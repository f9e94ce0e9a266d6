"""The block `k8s` of a context. Pure."""

import math
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field

from gpuyard.core import quantities
from gpuyard.core.node_selection import is_qualified_name, read_selector, read_tolerations
from gpuyard.core.run import Placement, Pod
from gpuyard.formats.models.context.settings import K8sSettings

GPU_RESOURCES = {"AMD": "amd.com/gpu", "NVIDIA": "nvidia.com/gpu"}

# No container starts with less, so a unit has been left out.
_LEAST_MIB = 6
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_SUBDOMAIN = rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*"
# The first that is given names the class of the claim for results.
_CLASSES_FOR_ONE = ("single_node_results_storage_class", "local_path_storage_class", "storage_class")
_CLASSES_FOR_SEVERAL = ("multi_node_results_storage_class", "nfs_storage_class", "storage_class")
STORAGE_CLASSES = tuple(dict.fromkeys((*_CLASSES_FOR_ONE, *_CLASSES_FOR_SEVERAL)))


def mebibytes(text: str) -> int:
    """Parse an amount of memory in Kubernetes's units, in which 16G is less than 16Gi."""
    size = _quantity(text) / 2**20
    if size < _LEAST_MIB:
        raise GpuyardError(f'"{text[:80]}" is not enough memory in the units of Kubernetes. Write 512Mi, 16Gi or 16G.')
    return math.ceil(size)


def millicpus(text: str) -> int:
    if text.strip()[-1:] not in "0123456789m" or not (cpus := _quantity(text)):
        raise GpuyardError(f'"{text[:80]}" is not a number of CPUs above zero. Write 8, 0.5 or 500m.')
    return math.ceil(cpus * 1000)


def _quantity(text: str) -> Fraction:
    """Return 0 for what is no quantity. A space may stand before the unit."""
    return quantities.parse(re.sub(r" (?=[A-Za-z]+$)", "", text.strip())) or Fraction(0)


AMOUNTS = {"memory": mebibytes, "cpu": millicpus}


def _amount(convert: Callable[[str], int]) -> Callable[[Field], str | None]:
    """Return a reader that checks an amount and keeps it as text, for --explain."""
    return lambda field: field.read(lambda text: text.strip() if convert(text) else "")


def _matching(field: Field, pattern: str, advice: str) -> str | None:
    text = field.stripped()
    if text and not re.fullmatch(pattern, text):
        field.refuse(advice)
    return text


def _object(field: Field) -> str | None:
    return _matching(field, _SUBDOMAIN, "A name in Kubernetes has lower-case letters, digits, hyphens and dots.")


def _resource(field: Field) -> str | None:
    if (name := field.stripped()) and not ("/" in name and is_qualified_name(name)):
        field.refuse("Write a name such as nvidia.com/gpu.")
    return name


def _objects(field: Field) -> tuple[str, ...]:
    """Read a list of names, also in a pod's own spelling, {"name": ...}."""
    items = (item["name"].required() if isinstance(item.value, Mapping) else item for item in field.items(lone=True))
    return tuple(filter(None, map(_object, items)))


def _selector(field: Field) -> dict[str, str | None]:
    """Read a node selector. A null removes a label that a lower level asks for."""
    return dict.fromkeys(field.entries()) | read_selector(field, allow_null=True)


def _secrets(field: Field) -> dict[str, Any]:
    given = field.expect(("strategy", "image_pull_secret_names", "runtime_secret_name"))
    if field["runtime_secret_name"].given:
        field["runtime_secret_name"].warn("has no effect: each run makes a Secret of just what its models need.")
    values = {
        "strategy": field["strategy"].choice(("from_local_credentials", "existing", "omit")),
        "image_pull_secret_names": _objects(field["image_pull_secret_names"]),
    }
    return {key: value for key, value in values.items() if key in given}


def _recreate(field: Field) -> bool | None:
    if wanted := field.flag():
        field.warn("has no effect: gpuyard never deletes a claim that holds your data. Stale data is fetched again.")
    return wanted


def _data_class(field: Field) -> str | None:
    if name := _object(field):
        field.warn("has no effect: gpuyard makes no claim that outlasts a run. Make one, and name it in data_pvc.")
    return name


KEYS: dict[str, Callable[[Field], Any]] = {
    **dict.fromkeys(("kubeconfig", "output_dir", "pod_patch"), Field.stripped),
    **dict.fromkeys(("service_account", "data_pvc", "results_pvc", *STORAGE_CLASSES), _object),
    **{f"{name}{end}": _amount(convert) for name, convert in AMOUNTS.items() for end in ("", "_limit")},
    "namespace": lambda field: _matching(field, _LABEL, "A namespace has lower-case letters, digits and hyphens."),
    "gpu_resource_name": _resource,
    "image_pull_policy": lambda field: field.choice(("Always", "IfNotPresent", "Never")),
    "image_pull_secrets": _objects,
    "secrets": _secrets,
    "backoff_limit": lambda field: field.integer(0, 1000),
    "node_selector": _selector,
    "tolerations": read_tolerations,
    **dict.fromkeys(("host_ipc", "output_in_log"), Field.flag),
    "results_storage_size": _amount(mebibytes),
    "recreate_shared_data_pvc": _recreate,
    "data_storage_class": _data_class,
}


def vendor_of(resource: str) -> str:
    """Return the vendor of a resource by its domain, which also covers slices and shares of a GPU."""
    maker = resource.partition("/")[0]
    return next((vendor for vendor, usual in GPU_RESOURCES.items() if usual.startswith(f"{maker}/")), "")


def doubled(amount: str) -> str:
    """Return twice the amount, in the same unit."""
    return re.sub(r"[0-9.]+", lambda number: f"{float(number[0]) * 2:.9f}".rstrip("0").rstrip("."), amount, count=1)


def storage_class_key(block: Mapping[str, Any], nodes: int) -> str | None:
    keys = () if block.get("results_pvc") else _CLASSES_FOR_SEVERAL if nodes > 1 else _CLASSES_FOR_ONE
    return next((key for key in keys if block.get(key)), None)


def k8s_settings(block: Mapping[str, Any], nodes: int) -> K8sSettings:
    if not block:
        return K8sSettings()
    secrets, size = block.get("secrets", {}), block.get("results_storage_size")
    pull_secrets = (*block.get("image_pull_secrets", ()), *secrets.get("image_pull_secret_names", ()))
    selector = {key: value for key, value in block.get("node_selector", {}).items() if value is not None}
    return K8sSettings(
        namespace=block["namespace"],
        kubeconfig=block.get("kubeconfig"),
        memory_mib=mebibytes(block["memory"]),
        memory_limit_mib=mebibytes(block["memory_limit"]),
        millicpus=millicpus(block["cpu"]),
        millicpus_limit=millicpus(block["cpu_limit"]),
        gpu_resource=block.get("gpu_resource_name"),
        placement=Placement(selector=selector, tolerations=block.get("tolerations", ())),
        pod=Pod(
            service_account=block["service_account"],
            pull_policy=block["image_pull_policy"],
            pull_secrets=tuple(dict.fromkeys(pull_secrets)),
            retries=block["backoff_limit"],
            host_ipc=block.get("host_ipc", False),
            output_claim=block.get("results_pvc"),
            output_storage_class=block.get(storage_class_key(block, nodes) or ""),
            output_mib=mebibytes(size) if size and not block.get("results_pvc") else None,
            output_in_log=bool(block.get("output_in_log")),
        ),
        sends_login=secrets.get("strategy") not in ("existing", "omit"),
        output_dir=block.get("output_dir"),
        data_claim=block.get("data_pvc"),
        pod_patch=block.get("pod_patch"),
    )
