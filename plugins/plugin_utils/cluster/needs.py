"""The least that Slurm needs to go from one configuration to another. Pure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from ...module_utils.cluster.host.scripts import OURS, chained_in
from ...module_utils.slurm.config import Config, node_gres
from ...module_utils.slurm.guard import Demands
from ...module_utils.slurm.hostlist import compress
from ...module_utils.slurm.release import Release


class Level(IntEnum):
    NOTHING = 0
    RECONFIGURE = 1
    # slurmctld, and slurmd on the nodes that changed.
    RESTART = 2
    RESTART_ALL = 3


# A running job has these built in, or is found through them. Each has Slurm's default.
JOB_BOUND_KEYS = {
    "slurmctldport": "6817",
    "slurmdport": "6818",
    "authtype": "auth/munge",
    "credtype": "cred/munge",
    "slurmuser": "root",
    "slurmdspooldir": "/var/spool/slurmd",
}
QUEUE_BOUND_KEYS = {"statesavelocation": "/var/spool", "selecttype": ""}
_ALWAYS_RESTART = frozenset(
    {*JOB_BOUND_KEYS, *QUEUE_BOUND_KEYS, "slurmctldhost", "slurmctldpidfile", "slurmdpidfile", "slurmduser", "authinfo"}
)
# Before 23.11 a reconfiguration keeps the processes, and with them the plugins that they have loaded.
_RESTART_BEFORE_23_11 = re.compile(
    r".*(types?|plugins?)|accountingstorage.*|plugindir|prologflags|maxjobcount|mpidefault|(pro|epi)logslurmctld"
    r"|(selecttype|slurmctld|slurmd|authalt|communication)parameters"
)
LAYOUT_KEYS = ("boards", "sockets", "socketsperboard", "corespersocket", "threadspercore", "cpus", "procs")
_ADDRESS_KEYS = ("nodeaddr", "nodehostname", "port")


@dataclass
class Needs:
    level: Level = Level.NOTHING
    # Nodes that must have no job, each with the reason.
    idle: dict[str, str] = field(default_factory=dict)
    restart: set[str] = field(default_factory=set)
    # Keys of slurm.conf, in lower case, whose change loses jobs.
    bound_keys: set[str] = field(default_factory=set)
    removes_partition: bool = False
    lost_features: set[str] = field(default_factory=set)
    lost_licenses: set[str] = field(default_factory=set)
    # What changes, in words, as an ordered set.
    changes: dict[str, None] = field(default_factory=dict)

    def note(self, level: Level, change: str) -> None:
        self.level = max(self.level, level)
        self.changes[change] = None

    def add(self, other: "Needs") -> None:
        self.level = max(self.level, other.level)
        self.idle |= other.idle
        self.restart |= other.restart
        self.bound_keys |= other.bound_keys
        self.removes_partition |= other.removes_partition
        self.lost_features |= other.lost_features
        self.lost_licenses |= other.lost_licenses
        self.changes |= other.changes

    @property
    def can_cost_jobs(self) -> bool:
        return bool(self.idle or self.bound_keys or self.removes_partition or self.lost_features or self.lost_licenses)


@dataclass(frozen=True)
class Files:
    texts: Mapping[str, str]
    config: Config


def needs_of(old: Files, new: Files, release: Release) -> Needs:
    needs = Needs()
    if old.texts == new.texts:
        return needs
    _compare_settings(old.config, new.config, release, needs)
    _compare_chained(old, new, needs)
    _compare_partitions(old.config, new.config, needs)
    _compare_nodes(old.config, new.config, release, needs)
    needs.lost_features = _features(old.config) - _features(new.config)
    needs.lost_licenses = _licenses(old.config) - _licenses(new.config)
    explained = bool(needs.changes)
    for name in sorted({*old.texts, *new.texts}):
        before, after = old.texts.get(name, ""), new.texts.get(name, "")
        if before != after and not (explained and name in ("slurm.conf", "gres.conf")):
            # A script is read each time that it runs. Any other text counts: hosts compare slurm.conf by checksum.
            level = Level.NOTHING if (after or before).startswith("#!") and name[-4:] != ".lua" else Level.RECONFIGURE
            verb = "is added" if name not in old.texts else "changes" if name in new.texts else "is removed"
            needs.note(level, f"{name} {verb}")
    return needs


def demands_of(needs: Needs, new: Config) -> Demands:
    offered = {kind for gres in {node.get("gres", "") for node in new.nodes.values()} for kind in node_gres(gres)}
    changes = {key: f"A change of {spelling(key, new)}" for key in sorted(needs.bound_keys)}
    return Demands(
        partitions=list(new.partitions),
        nodes=list(new.nodes),
        gres=sorted({name for name, _ in offered} | {f"{name}:{kind}" for name, kind in offered if kind}),
        idle=needs.idle,
        empty_queue=[change for key, change in changes.items() if key in QUEUE_BOUND_KEYS],
        nothing_running=[change for key, change in changes.items() if key in JOB_BOUND_KEYS],
        lost_features=sorted(needs.lost_features),
        lost_licenses=sorted(needs.lost_licenses),
    )


def offers_of(config: Config) -> dict[str, set[str]]:
    """Return for each partition its nodes, its GRES with and without types, and each "feature NAME"."""
    offers = {}
    for name, partition in config.partitions.items():
        nodes = {id(config.nodes[node]): config.nodes[node] for node in partition.nodes}.values()
        kinds = {kind for node in nodes for kind in node_gres(node.get("gres", ""))}
        features = {f"feature {feature}" for node in nodes for feature in features_of(node)}
        offers[name] = {
            *partition.nodes,
            *features,
            *(gres for gres, _ in kinds),
            *(f"{gres}:{kind}" for gres, kind in kinds),
        }
    return offers


def declared_states(old: Config, new: Config) -> dict[str, str]:
    """Return the partitions whose State the new files change, each with that state."""
    before, after = (
        {name: each.options.get("state", "up").upper() for name, each in config.partitions.items()}
        for config in (old, new)
    )
    return {name: state for name, state in after.items() if before.get(name, "UP") != state}


def features_of(node: Mapping[str, str]) -> set[str]:
    return set(filter(None, node.get("feature", node.get("features", "")).split(",")))


def _features(config: Config) -> set[str]:
    # Nodes of one line share one mapping.
    return {name for node in {id(each): each for each in config.nodes.values()}.values() for name in features_of(node)}


def _licenses(config: Config) -> set[str]:
    return set(re.findall(r"(?:^|[,;])([^,;:=]+)", config.settings.get("licenses", "")))


def spelling(key: str, *configs: Config) -> str:
    written = (line.pairs[0][0] for config in configs for line in config.lines["slurm.conf"] if line.key == key)
    return next(written, key)


def gres_signature(config: Config, node: str) -> object:
    """What a running job's GRES indexes mean. Slurm aborts the job, or hands its GPU out again, if that changes."""
    devices = [(line.name, line.type, each) for line in config.gres_of(node) for each in line.devices]
    return config.autodetect_of(node), devices


def _compare_settings(old: Config, new: Config, release: Release, needs: Needs) -> None:
    defaults = {**JOB_BOUND_KEYS, **QUEUE_BOUND_KEYS}
    defaults["selecttype"] = "select/cons_tres" if release >= Release(23, 11) else "select/linear"
    for key in sorted({*old.settings, *new.settings}):
        before, after = (config.settings.get(key, defaults.get(key)) for config in (old, new))
        if before == after:
            continue
        restart = key in _ALWAYS_RESTART or (release < Release(23, 11) and _RESTART_BEFORE_23_11.fullmatch(key))
        verb = "is added" if before is None else "is removed" if after is None else "changes"
        values = " to ".join(value.replace("\n", ", ") for value in (before, after) if value is not None)
        shown = "" if key.endswith("pass") else f" ({values})"
        if before and after and after.startswith(OURS):
            verb, shown = "changes", f" (to gpuyard's own, which also runs {before.splitlines()[-1]})"
        needs.note(Level.RESTART_ALL if restart else Level.RECONFIGURE, f"{spelling(key, new, old)} {verb}{shown}")
        if key in defaults and (before, after) != ("select/cons_res", "select/cons_tres"):
            needs.bound_keys.add(key)
    if old.configless != new.configless:
        # Told to reconfigure, a slurmd would look for its files where they no longer are.
        needs.note(Level.RESTART_ALL, "configless mode is turned " + ("on" if new.configless else "off"))
    if old.cgroup != new.cgroup:
        needs.note(Level.RECONFIGURE, "cgroup.conf changes")


def _compare_chained(old: Files, new: Files, needs: Needs) -> None:
    """The site's scripts that ours run. One that Slurm ran by itself before, or runs by itself now, is no news."""
    for verb, files, others in (("is added", new, old), ("is removed", old, new)):
        known = chained_in(others.texts.get("slurm.conf", ""))
        for key, path in chained_in(files.texts.get("slurm.conf", "")):
            if (key, path) not in known and path not in others.config.settings.get(key.lower(), "").split("\n"):
                needs.note(Level.RECONFIGURE, f"{key} {verb} ({path})")


def _compare_partitions(old: Config, new: Config, needs: Needs) -> None:
    for name in {**old.partitions, **new.partitions}:
        before, after = old.partitions.get(name), new.partitions.get(name)
        if before != after:
            verb = "is added" if before is None else "is removed" if after is None else "changes"
            if before and after:
                said = [{"default": "NO"} | each.options | {"nodes": compress(each.nodes)} for each in (before, after)]
                keys = {key for key, _ in said[0].items() ^ said[1].items()}
                if not keys:
                    continue
                written = {key.lower(): key for each in (before, after) for key, _ in each.line.pairs}
                verb += f" ({', '.join(sorted(written.get(key, key) for key in keys))})"
            needs.note(Level.RECONFIGURE, f"partition {name} {verb}")
            needs.removes_partition |= after is None


def _compare_nodes(old: Config, new: Config, release: Release, needs: Needs) -> None:
    membership = Level.RECONFIGURE if release >= Release(24, 11) else Level.RESTART_ALL
    found: dict[tuple[Level, str], list[str]] = {}
    same_gres_conf = old.lines["gres.conf"] == new.lines["gres.conf"]
    for name in {**old.nodes, **new.nodes}:
        before, after = old.nodes.get(name), new.nodes.get(name)
        if before == after and same_gres_conf:
            continue
        if before is None:
            level, change, idle = membership, "is added", False
        elif after is None:
            level, change, idle = membership, "is removed", True
        elif layout_of(before) != layout_of(after):
            level, change, idle = max(membership, Level.RESTART), "changes its CPU layout", True
        elif _gres_differs(old, new, name):
            level, change, idle = Level.RESTART, "changes its GPUs", True
        elif any(before.get(key) != after.get(key) for key in _ADDRESS_KEYS):
            level, change, idle = Level.RESTART_ALL, "changes its address", False
        elif [line.options for line in old.gres_of(name)] != [line.options for line in new.gres_of(name)]:
            level, change, idle = Level.RESTART, "changes its GPUs' cores, links or flags", False
        elif before != after:
            level, change, idle = Level.RECONFIGURE, "changes its memory, features or other keys", False
        else:
            continue
        found.setdefault((level, change), []).append(name)
        if idle:
            needs.idle[name] = f"it {change}"
        if after is not None and (before is None or level >= Level.RESTART):
            needs.restart.add(name)
    for (level, change), names in found.items():
        needs.note(level, f"node {compress(names)} {change}")


def layout_of(node: Mapping[str, str]) -> tuple[int, ...]:
    """Sockets, cores per socket, threads per core and CPUs, however they are spelled."""
    given = {key: int(node[key]) for key in LAYOUT_KEYS if node.get(key, "").isdecimal()}
    cores, threads = given.get("corespersocket", 1), given.get("threadspercore", 1)
    implied = given.get("cpus", given.get("procs", 1)) // max(1, cores * threads)
    sockets = given.get("sockets") or given.get("socketsperboard", 0) * given.get("boards", 1) or max(1, implied)
    return sockets, cores, threads, given.get("cpus", given.get("procs", sockets * cores * threads))


def _gres_differs(old: Config, new: Config, name: str) -> bool:
    before, after = old.nodes[name].get("gres", ""), new.nodes[name].get("gres", "")
    if before != after and node_gres(before) != node_gres(after):
        return True
    # A controller that is taken over may lack the nodes' gres.conf; they are then compared one by one.
    return "gres.conf" in old.files and gres_signature(old, name) != gres_signature(new, name)
