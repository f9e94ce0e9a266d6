"""slurm.conf, gres.conf and cgroup.conf from one description, so that they cannot disagree. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...module_utils.cluster.fair_use.accounting import minutes
from ...module_utils.cluster.host.files import MARK
from ...module_utils.cluster.host.scripts import CHAINED
from ...module_utils.common.errors import GpuyardError
from ...module_utils.hardware.model import Cpus, Gpu
from ...module_utils.slurm.config import node_gres
from ...module_utils.slurm.gres import autodetect_lines, gres_lines, gres_value
from ...module_utils.slurm.hostlist import compress
from ...module_utils.slurm.release import Release
from . import mpi
from .containers import with_tcpx
from .describe import Node
from .features.feature import SlurmNeeds
from .features.registry import with_needs
from .settings import ClusterSettings, PartitionSettings
from .values import Values, overlay, pair, values_of

DEFAULT_CLUSTER_NAME = "gpuyard"
HEALTH_CHECK = "/usr/local/libexec/gpuyard-health"

_HEALTH_KEY = "HealthCheckProgram"
_HEADER = f"{MARK} Set variables and run site.yml: it undoes edits made here."


@dataclass(frozen=True)
class Cluster:
    """Everything but the nodes."""

    name: str
    release: Release
    controller_hostname: str
    controller_address: str
    settings: ClusterSettings = field(default_factory=ClusterSettings)
    database_address: str | None = None
    inherited: Mapping[str, str] = field(default_factory=dict)
    # What a partition may name besides nodes: inventory hosts and groups, each with its nodes' names.
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # By node, the keys that a takeover kept.
    kept_nodes: Mapping[str, Values] = field(default_factory=dict)
    # Where the controller is ahead of `release`, which is that of the oldest host.
    controller_release: Release | None = None
    pmix: bool = False


@dataclass(frozen=True)
class _Shape:
    """All that the files say of a node. Nodes of one shape share their lines."""

    keys: tuple[str, ...]
    gres: tuple[str, ...]
    gres_names: tuple[str, ...]
    cpus_per_gpu: int
    memory_per_cpu: int


def render(cluster: Cluster, nodes: Mapping[str, Node]) -> dict[str, str]:
    shapes: dict[str, _Shape] = {}
    groups: dict[_Shape, list[str]] = {}
    by_kind: dict[str, _Shape] = {}
    for name in sorted(nodes):
        node, kept = nodes[name], cluster.kept_nodes.get(name, {})
        kind = _kind(name, node, kept)
        if kind not in by_kind:
            by_kind[kind] = _shape(name, node, cluster.settings, kept)
        shapes[name] = by_kind[kind]
        groups.setdefault(shapes[name], []).append(name)
    ranges = {shape: compress(names) for shape, names in groups.items()}
    gres_names = sorted({name for shape in groups for name in shape.gres_names})
    return {
        "slurm.conf": _text(
            _settings_lines(cluster, _settings(cluster, gres_names)),
            [" ".join([f"NodeName={names}", *shape.keys]) for shape, names in ranges.items()],
            [_partition_line(partition, shapes, cluster.settings) for partition in _partitions(cluster, shapes)],
        ),
        "gres.conf": _text(_gres_conf(groups)),
        "cgroup.conf": _text(_lines(_cgroup(cluster))),
        **cluster.settings.extra_files,
    }


def _settings_lines(cluster: Cluster, keys: Values) -> list[str]:
    comments: list[str] = []
    if cluster.settings.tcpx:
        keys, comments = with_tcpx(keys, cluster.release)
    if cluster.settings.pyxis and cluster.settings.configless:
        # A change of this file is what makes slurmctld hand out its plugstack.conf anew.
        comments.append("# plugstack.conf includes pyxis.")
    return [*_lines(keys), *comments, *(line for needs in _needs(cluster) for line in needs.comments)]


def _settings(cluster: Cluster, gres_names: Sequence[str]) -> Values:
    settings = cluster.settings
    address = "" if cluster.controller_address == cluster.controller_hostname else f"({cluster.controller_address})"
    # From 23.11 the unit runs as SlurmUser, with a folder of its own in /run.
    pid_folder = "/run/slurmctld" if (cluster.controller_release or cluster.release) >= Release(23, 11) else "/run"
    keys = {
        "ClusterName": cluster.name,
        "SlurmctldHost": cluster.controller_hostname + address,
        "SlurmUser": "slurm",
        "AuthType": "auth/munge",
        "StateSaveLocation": "/var/lib/slurm/slurmctld",
        "SlurmdSpoolDir": "/var/lib/slurm/slurmd",
        "SlurmctldPidFile": f"{pid_folder}/slurmctld.pid",
        "SlurmdPidFile": "/run/slurmd.pid",
        "SlurmctldLogFile": "/var/log/slurm/slurmctld.log",
        "SlurmdLogFile": "/var/log/slurm/slurmd.log",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        # Also with no GPU yet, so that the first one needs no restart of every daemon.
        "GresTypes": ",".join(dict.fromkeys(["gpu", *(name.partition(":")[0] for name in gres_names)])),
        "ProctrackType": "proctrack/cgroup",
        "TaskPlugin": "task/cgroup,task/affinity" if settings.bind_cpus else "task/cgroup",
        "JobAcctGatherType": "jobacct_gather/cgroup",
        "ReturnToService": "2",
        # A GPU's driver can take minutes to free a large job's memory, and Slurm drains a node whose job outlasts this.
        "UnkillableStepTimeout": "600",
    }
    if settings.health_interval:
        keys |= {
            "HealthCheckProgram": HEALTH_CHECK,
            "HealthCheckInterval": str(settings.health_interval),
            "HealthCheckNodeState": "ANY,CYCLE",
        }
    if cluster.pmix:
        keys[mpi.KEY] = mpi.PMIX
    keys |= cluster.inherited
    if cluster.database_address:
        keys |= {
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": cluster.database_address,
            "AccountingStorageTRES": ",".join(f"gres/{name}" for name in dict.fromkeys(["gpu", *gres_names])),
        }
    merged = with_needs(keys, _needs(cluster), settings.conf_extra)
    if settings.configless:
        own = values_of(merged, "SlurmctldParameters")
        merged = overlay({}, merged, {"SlurmctldParameters": [",".join(["enable_configless", *own])]})
    return merged


def _needs(cluster: Cluster) -> list[SlurmNeeds]:
    settings = cluster.settings
    # A partition that an admin has closed stays so when slurmctld reads its files again.
    needs = [*settings.feature_needs, SlurmNeeds(flags={"ReconfigFlags": ["KeepPartState"]})]
    if settings.health_interval:
        # A job that the prolog stops for a bad card goes back to the queue, before it has started on any node.
        flags = ["Alloc", *["ForceRequeueOnFail"] * (cluster.release >= Release(23, 2))]
        needs.append(SlurmNeeds(flags={"PrologFlags": flags, "SchedulerParameters": ["nohold_on_prolog_fail"]}))
        # Slurm takes one health check, so ours runs the site's.
        own = values_of(settings.conf_extra, _HEALTH_KEY)
        if own and own != [HEALTH_CHECK]:
            chained = f"{CHAINED}{_HEALTH_KEY}={own[-1]}"
            needs.append(SlurmNeeds(fixed={_HEALTH_KEY: [HEALTH_CHECK]}, comments=[chained]))
    return needs


def _cgroup(cluster: Cluster) -> Values:
    cores = "yes" if cluster.settings.bind_cpus else "no"
    keys = {"ConstrainDevices": "yes", "ConstrainCores": cores, "ConstrainRAMSpace": "yes"}
    return overlay(keys, cluster.settings.cgroup_extra)


def _kind(name: str, node: Node, kept: Values) -> str:
    """Return all that `_shape` depends on, so that it is worked out once for equal nodes."""
    names = [node.hostname, node.address] if node.hostname != name or node.address != name else []
    hardware = [node.hardware["cpus"], node.hardware["memory_mib"], node.gpu_kind()]
    return repr([names, node.hostname == name, hardware, node.options, kept])


def _shape(name: str, node: Node, settings: ClusterSettings, kept: Values) -> _Shape:
    gpus, cpus = node.gpus(), Cpus(**node.hardware["cpus"])
    shards = node.gres["shards_per_gpu"] if gpus else 0
    merged, others = _node_keys(name, node, gpus, settings, kept)
    final = {key.lower(): values[0] for key, values in merged.items()}
    layout = Cpus(
        _number(name, final, "sockets"), _number(name, final, "corespersocket"), _number(name, final, "threadspercore")
    )
    if node.gres["autodetect"] and gpus:
        lines = autodetect_lines(gpus)
    else:
        lines = gres_lines(gpus, cpus if layout == replace(cpus, uniform=True) and _real_sockets(settings) else None)
    cores = layout.sockets * layout.cores_per_socket - _number(name, final, "corespeccount", 0)
    memory = _number(name, final, "realmemory") - _number(name, final, "memspeclimit", 0)
    return _Shape(
        keys=tuple(pair(key, ",".join(values)) for key, values in merged.items()),
        gres=(*lines, *([f"Name=shard Count={shards * len(gpus)}"] if shards else [])),
        gres_names=(*sorted({f"gpu:{gpu.type}" for gpu in gpus}), *["shard"] * bool(shards), *sorted(others - {"gpu"})),
        # Whole cores, since Slurm rounds a job up to them.
        cpus_per_gpu=cores // len(gpus) * layout.threads_per_core if gpus else 0,
        memory_per_cpu=max(1, memory // max(1, cores * layout.threads_per_core)),
    )


def _node_keys(
    name: str, node: Node, gpus: Sequence[Gpu], settings: ClusterSettings, kept: Values
) -> tuple[Values, set[str]]:
    """Return the keys of the node's line in slurm.conf, and the names of the GRES that the admin added."""
    cpus, shards = Cpus(**node.hardware["cpus"]), node.gres["shards_per_gpu"]
    keys = {
        **({"NodeHostname": node.hostname} if node.hostname != name else {}),
        **({"NodeAddr": node.address} if node.address != node.hostname else {}),
        "Sockets": str(cpus.sockets),
        "CoresPerSocket": str(cpus.cores_per_socket),
        "ThreadsPerCore": str(cpus.threads_per_core),
        "RealMemory": str(node.hardware["memory_mib"] * settings.memory_percent // 100),
        **({"Gres": gres_value(gpus, shards)} if gpus else {}),
    }
    # The admin's features add to ours; any other key replaces ours.
    options = kept | node.options
    own = {key: values for key, values in options.items() if key.lower() not in ("feature", "features")}
    added = ",".join(value for key in options if key not in own for value in options[key])
    merged = overlay(keys, own, {"Features": list(dict.fromkeys(filter(None, [*_features(gpus), *added.split(",")])))})
    # So do GRES that are only counted, such as bandwidth.
    counted = values_of(own, "Gres")
    others = {kind for kind, _ in node_gres(",".join(counted))}
    if "Gres" in keys and others and others.isdisjoint({"gpu", "shard"}):
        merged = overlay({}, merged, {"Gres": [keys["Gres"], *counted]})
    return merged, others


def _number(node: str, keys: Mapping[str, str], key: str, default: int = 1) -> int:
    text = keys.get(key, str(default))
    if not (text.isascii() and text.isdigit()):
        raise GpuyardError(f'{node}: slurm_node_options gives "{text}" for {key}. Give a whole number.')
    return int(text)


def _real_sockets(settings: ClusterSettings) -> bool:
    """With l3cache_as_socket or numa_node_as_socket, our sockets are not Slurm's, and Cores= is left out."""
    return not any("_as_socket" in value.lower() for values in settings.conf_extra.values() for value in values)


def _features(gpus: Sequence[Gpu]) -> list[str]:
    memory = sorted({round(gpu.memory_mib / 1024) for gpu in gpus if gpu.memory_mib})
    return [*sorted({gpu.vendor for gpu in gpus} - {"unknown"}), *(f"vram{size}gb" for size in memory)]


def _gres_conf(groups: Mapping[_Shape, list[str]]) -> list[str]:
    sharing: dict[tuple[str, ...], list[str]] = {}
    for shape, names in groups.items():
        sharing.setdefault(shape.gres, []).extend(names)
    ranges = {compress(names): lines for lines, names in sharing.items()}
    return [f"NodeName={names} {line}" for names, lines in ranges.items() for line in lines]


def _partitions(cluster: Cluster, shapes: Mapping[str, _Shape]) -> list[PartitionSettings]:
    """Return the partitions with the names of their nodes, and exactly one default."""
    if cluster.settings.partitions:
        partitions = [replace(each, nodes=_members(each, cluster, shapes)) for each in cluster.settings.partitions]
    else:
        with_gpus = [name for name, shape in shapes.items() if shape.gres]
        without = [name for name, shape in shapes.items() if not shape.gres]
        partitions = [PartitionSettings(name, nodes) for name, nodes in (("gpu", with_gpus), ("cpu", without)) if nodes]
    if partitions and not any(each.default or "default" in map(str.lower, each.options) for each in partitions):
        partitions[0] = replace(partitions[0], default=True)
    return [*partitions, *_debug(partitions, cluster.settings)]


def _debug(partitions: Sequence[PartitionSettings], settings: ClusterSettings) -> list[PartitionSettings]:
    """A short twin of the default partition, so that it opens no node to anybody new."""
    limit = max((needs.debug_minutes for needs in settings.feature_needs), default=0)
    defaults = [each for each in partitions if each.default or _option(each, "default").lower() == "yes"]
    if not limit or not defaults or any(each.name == "debug" for each in partitions):
        return []
    own = {"MaxTime": [str(limit)], "PriorityJobFactor": ["1000"], "Default": [], "DefaultTime": []}
    return [PartitionSettings("debug", defaults[0].nodes, options=overlay({}, defaults[0].options, own))]


def _option(partition: PartitionSettings, key: str) -> str:
    return next((",".join(values) for name, values in partition.options.items() if name.lower() == key), "")


def _members(partition: PartitionSettings, cluster: Cluster, shapes: Mapping[str, _Shape]) -> list[str]:
    if partition.nodes is None or partition.nodes == ["ALL"]:
        return list(shapes)
    unknown = [name for name in partition.nodes if name not in shapes and name not in cluster.aliases]
    if unknown:
        raise GpuyardError(
            f'slurm_partitions: "{partition.name}" lists {compress(unknown)}, which is no node in slurm_compute '
            "and no inventory group. Correct the name or remove it."
        )
    named = (node for name in partition.nodes for node in ([name] if name in shapes else cluster.aliases[name]))
    # A host that has never been reached has no description yet.
    return [name for name in dict.fromkeys(named) if name in shapes]


def _partition_line(partition: PartitionSettings, shapes: Mapping[str, _Shape], settings: ClusterSettings) -> str:
    members = [shapes[name] for name in partition.nodes or ()]
    keys = {"Nodes": compress(partition.nodes or ()), "Default": "YES" if partition.default else "NO"}
    # The least of any node, so that on each of them one default job for every GPU fits at once.
    # A partition's default would hide one that the admin gave for the whole cluster.
    given = [key.lower() for key in (*partition.options, *settings.conf_extra)]
    if "defcpupergpu" not in given:
        keys["DefCpuPerGPU"] = str(min((each.cpus_per_gpu for each in members if each.gres), default=0) or "")
    if not any(key.startswith("defmemper") for key in given):
        keys["DefMemPerCPU"] = str(min((each.memory_per_cpu for each in members), default=""))
    for needs in settings.feature_needs:
        keys |= needs.partition_defaults
        # Where MaxTime is less, Slurm takes that.
        if 0 < needs.default_minutes < (minutes(_option(partition, "maxtime")) or needs.default_minutes + 1):
            keys["DefaultTime"] = str(needs.default_minutes)
    merged = overlay({key: value for key, value in keys.items() if value}, partition.options)
    return " ".join([f"PartitionName={partition.name}", *(pair(key, ",".join(each)) for key, each in merged.items())])


def _lines(values: Values) -> list[str]:
    return [pair(key, value) for key, each in values.items() for value in each]


def _text(*sections: Iterable[str]) -> str:
    return "\n\n".join(filter(None, [_HEADER, *map("\n".join, sections)])) + "\n"
