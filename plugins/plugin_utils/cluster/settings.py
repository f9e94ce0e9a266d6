"""The variables, as typed values. Their types and defaults are in the argument_specs of the role slurm_cluster."""

import base64
import binascii
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...module_utils.cluster.host.munge_key import fingerprint
from ...module_utils.cluster.proof.settings import DAY, Tester
from ...module_utils.common.errors import GpuyardError, raise_if_any
from ...module_utils.slurm.config import MAIN_FILES
from ...module_utils.slurm.gres import UNSET_TYPE, GresChoices
from ...module_utils.slurm.hostlist import expand
from .containers import runtimes_of, with_pyxis
from .features.feature import Groups, SlurmNeeds
from .features.registry import for_slurm
from .values import Values, check_name, conf_text, conf_values

# All others are the same for the whole cluster.
HOST_VARIABLES = frozenset(
    {
        "gpuyard_container_checksums",
        "gpuyard_container_packages",
        "gpuyard_container_scratch",
        "gpuyard_driver",
        "gpuyard_driver_key",
        "gpuyard_driver_repository",
        "gpuyard_driver_switches",
        "gpuyard_expect",
        "gpuyard_fabric",
        "gpuyard_fabric_ignore",
        "gpuyard_hardware_root",
        "gpuyard_image_parts",
        "gpuyard_load_test_image",
        "gpuyard_tcpx_manager_image",
        "gpuyard_tcpx_plugin_image",
        "gpuyard_verify",
        "gpuyard_verify_user",
        "packer_build",
        "slurm_compute_node_name",
        "slurm_database_buffer_mib",
        "slurm_gres_autodetect",
        "slurm_gres_enabled",
        "slurm_gres_gpu_devices",
        "slurm_gres_gpu_type",
        "slurm_gres_shards_per_gpu",
        "slurm_gres_shared",
        "slurm_host_address",
        "slurm_node_options",
        "slurm_packages",
    }
)

# Variables whose loss would turn something off that no host's list of features shows.
_FEATURES = (
    "gpuyard_alerts_slack",
    "gpuyard_alerts_webhook",
    "gpuyard_load_test_interval",
    "slurm_job_hooks",
    "slurm_job_scratch",
)


@dataclass(frozen=True)
class PartitionSettings:
    name: str
    # Node names, ranges and inventory groups. None stands for all nodes.
    nodes: list[str] | None = None
    default: bool = False
    options: Values = field(default_factory=dict)


@dataclass(frozen=True)
class ClusterSettings:
    name: str | None = None
    partitions: list[PartitionSettings] = field(default_factory=list)
    conf_extra: Values = field(default_factory=dict)
    cgroup_extra: Values = field(default_factory=dict)
    extra_files: dict[str, str] = field(default_factory=dict)
    configless: bool = False
    takeover: bool = False
    memory_percent: int = 95
    bind_cpus: bool = True
    health_interval: int = 300
    health_max_drained: int | None = None
    load_test_interval: int = DAY
    key: str | None = None
    accept_hardware: list[str] = field(default_factory=list)
    drain_timeout: int = 600
    drain_batch: int | None = None
    register_timeout: int = 60
    break_lock: bool = False
    confirmed: bool = False
    # Those of _FEATURES that are on.
    features: list[str] = field(default_factory=list)
    pyxis: bool = False
    tcpx: bool = False
    feature_needs: list[SlurmNeeds] = field(default_factory=list)

    def cap(self, nodes: int) -> int:
        """Return how many of that many nodes may be drained for a fault that is not fatal."""
        return max(1, nodes // 4) if self.health_max_drained is None else self.health_max_drained


@dataclass(frozen=True)
class HostSettings:
    gres: GresChoices = field(default_factory=GresChoices)
    node_options: Values = field(default_factory=dict)
    packages: dict[str, list[str]] = field(default_factory=dict)
    hardware_root: str = "/"
    buffer_mib: int | None = None
    # The fields of a Tester, and whether the controller tests the node by itself.
    tester: dict[str, str] = field(default_factory=lambda: vars(Tester()))
    is_tested: bool = True
    expect: dict[str, int] = field(default_factory=dict)
    # The fields of a Desired, and the images for TCPX. None on a host that is to have neither.
    containers: dict[str, Any] | None = None
    tcpx: dict[str, str] | None = None
    # The data of each feature that is on.
    features: dict[str, Any] = field(default_factory=dict)


def cluster_settings(variables: Mapping[str, Any], groups: Groups | None = None) -> ClusterSettings:
    """`variables` has passed the argument specification."""
    errors: list[str] = []
    for name, low, high in (
        ("slurm_memory_percent", 1, 100),
        ("slurm_health_check_interval", 0, 65533),
        ("slurm_health_check_max_drained", 0, 100_000),
        ("gpuyard_load_test_interval", 0, 365 * DAY),
        ("gpuyard_drain_timeout", 0, 10**7),
        ("gpuyard_drain_batch", 1, 100_000),
        ("gpuyard_register_timeout", 1, 1500),
    ):
        if variables[name] is not None and not low <= variables[name] <= high:
            errors.append(f"{name}: found {variables[name]}. Give a number from {low} to {high}.")
    if variables["slurm_cluster_name"]:
        check_name("slurm_cluster_name", variables["slurm_cluster_name"], errors)
    settings = ClusterSettings(
        name=variables["slurm_cluster_name"] or None,
        partitions=_partitions(variables["slurm_partitions"] or [], errors),
        conf_extra=conf_values("slurm_conf_extra", variables["slurm_conf_extra"], errors),
        cgroup_extra=conf_values("slurm_cgroup_conf_extra", variables["slurm_cgroup_conf_extra"], errors),
        extra_files=with_pyxis(_extra_files(variables["slurm_extra_files"] or {}, errors), variables),
        configless=variables["slurm_configless"],
        takeover=variables["slurm_takeover"],
        memory_percent=variables["slurm_memory_percent"],
        bind_cpus=variables["slurm_bind_cpus"],
        health_interval=variables["slurm_health_check_interval"],
        health_max_drained=variables["slurm_health_check_max_drained"],
        load_test_interval=variables["gpuyard_load_test_interval"],
        key=_key_fingerprint(variables["slurm_munge_key"], errors),
        accept_hardware=names_in("gpuyard_accept_hardware", variables["gpuyard_accept_hardware"] or [], errors),
        drain_timeout=variables["gpuyard_drain_timeout"],
        drain_batch=variables["gpuyard_drain_batch"],
        register_timeout=variables["gpuyard_register_timeout"],
        break_lock=variables["gpuyard_break_lock"],
        confirmed=variables["gpuyard_confirm"],
        features=[name for name in _FEATURES if variables[name]],
        pyxis="pyxis" in runtimes_of(variables),
        tcpx=variables["gpuyard_tcpx"],
        feature_needs=for_slurm(variables, groups or {}),
    )
    raise_if_any(errors)
    return settings


def host_settings(variables: Mapping[str, Any]) -> HostSettings:
    errors: list[str] = []
    gres = GresChoices(
        enabled=variables["slurm_gres_enabled"],
        autodetect=variables["slurm_gres_autodetect"],
        gpu_type=check_name("slurm_gres_gpu_type", variables["slurm_gres_gpu_type"] or UNSET_TYPE, errors),
        shards_per_gpu=variables["slurm_gres_shards_per_gpu"] if variables["slurm_gres_shared"] else 0,
        devices=_devices(variables["slurm_gres_gpu_devices"] or [], errors),
    )
    if variables["slurm_gres_shared"] and gres.shards_per_gpu < 1:
        errors.append(f"slurm_gres_shards_per_gpu: found {gres.shards_per_gpu}. Give 1 or more.")
    if gres.enabled and gres.autodetect and gres.devices:
        errors.append("slurm_gres_autodetect and slurm_gres_gpu_devices are both set. Keep one.")
    expect = {key: count for key, count in (variables["gpuyard_expect"] or {}).items() if count is not None}
    errors += [
        f"gpuyard_expect.{key}: found {count}. Give a number from 0 to 1000."
        for key, count in expect.items()
        if isinstance(count, bool) or not 0 <= count <= 1000
    ]
    if variables["gpuyard_verify_user"] in ("root", ""):
        errors.append("gpuyard_verify_user has to name an ordinary user: root proves nothing about those.")
    root, image = variables["gpuyard_hardware_root"], variables["gpuyard_load_test_image"] or ""
    settings = HostSettings(
        gres=gres,
        node_options=conf_values("slurm_node_options", variables["slurm_node_options"], errors),
        packages={group: names for group, names in (variables["slurm_packages"] or {}).items() if names is not None},
        hardware_root=root,
        tester=vars(Tester(variables["gpuyard_verify_user"], root, image)),
        is_tested=variables["gpuyard_verify"] != "never",
        expect=expect,
        buffer_mib=variables["slurm_database_buffer_mib"],
    )
    raise_if_any(errors)
    return settings


def host_settings_from_dict(data: Mapping[str, Any]) -> HostSettings:
    return HostSettings(**{**data, "gres": GresChoices(**data["gres"])})


def _partitions(entries: list[Mapping[str, Any]], errors: list[str]) -> list[PartitionSettings]:
    partitions: list[PartitionSettings] = []
    for index, entry in enumerate(entries):
        where = f"slurm_partitions[{index}]"
        options = conf_values(f"{where}.options", entry["options"], errors)
        if entry["max_time"] is not None:
            options |= {"MaxTime": [conf_text(f"{where}.max_time", "MaxTime", entry["max_time"], errors)]}
        nodes = None if entry["nodes"] is None else names_in(f"{where}.nodes", entry["nodes"], errors)
        name = check_name(f"{where}.name", entry["name"], errors)
        if name.upper() == "DEFAULT" or name in (earlier.name for earlier in partitions):
            errors.append(f'{where}.name: "{name}" is taken, by Slurm or by an earlier partition. Choose another.')
        partitions.append(PartitionSettings(name, nodes, entry["default"], options))
    if sum(partition.default for partition in partitions) > 1:
        errors.append("slurm_partitions: more than one has default: true. Keep one.")
    return partitions


def names_in(where: str, items: list[str], errors: list[str]) -> list[str]:
    try:
        # Ansible splits a string at every comma, also inside a range, so the parts are joined again.
        return expand(",".join(items))
    except GpuyardError as error:
        errors.append(f"{where}: {error}")
        return []


def _devices(entries: list[Mapping[str, Any]], errors: list[str]) -> list[list[str]]:
    devices: dict[str, str] = {}
    for index, entry in enumerate(entries):
        where = f"slurm_gres_gpu_devices[{index}]"
        gpu_type = check_name(f"{where}.type", entry["type"], errors) if entry["type"] else ""
        for path in names_in(f"{where}.device_file", [entry["device_file"]], errors):
            if not re.fullmatch(r"/dev/[A-Za-z0-9_./:-]+", path):
                errors.append(f'{where}.device_file: found "{path}". Give a file below /dev, such as /dev/nvidia0.')
            elif path in devices:
                errors.append(f"{where}.device_file: {path} is listed twice. Keep one.")
            devices[path] = gpu_type
    return [[path, gpu_type] for path, gpu_type in devices.items()]


def _extra_files(given: Mapping[str, Any], errors: list[str]) -> dict[str, str]:
    for name, text in given.items():
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", str(name)):
            errors.append(f'slurm_extra_files: found "{name}". Give a plain file name: it goes into /etc/slurm.')
        elif name in MAIN_FILES:
            errors.append(f"slurm_extra_files: {name} is rendered. Add to it with slurm_conf_extra and its kin.")
        elif name == "slurmdbd.conf" or name.endswith(".key"):
            errors.append(f"slurm_extra_files: {name} holds a secret, and these files are readable by all. Remove it.")
        elif not isinstance(text, str):
            errors.append(f"slurm_extra_files.{name}: found {type(text).__name__}. Give the file's text.")
    return dict(given)


def _key_fingerprint(encoded: str | None, errors: list[str]) -> str | None:
    if not encoded:
        return None
    try:
        key = base64.b64decode("".join(encoded.split()), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if not 32 <= len(key) <= 1024:
        errors.append("slurm_munge_key is not 32 to 1024 bytes in base64. Make it with `base64 /etc/munge/munge.key`.")
    return fingerprint(key)
