"""What a takeover keeps of a cluster's files, in the shape of the inventory's variables. Pure.

The controller stores it. It lies under the inventory, and a thing is forgotten once the inventory names it, so that
the inventory alone decides from then on.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ....module_utils.cluster.host.files import CONF_DIR, signature
from ....module_utils.cluster.host.scripts import OURS, chained_in, named_by
from ....module_utils.slurm.config import RECORD_KEYS, REPEATABLE_KEYS, Config, node_gres
from ....module_utils.slurm.release import OLDEST, Release
from ....module_utils.slurm.syntax import Line
from ..describe import Node
from ..needs import LAYOUT_KEYS, Files
from ..settings import ClusterSettings
from ..situation import Situation
from ..values import Values, conf_values, overlay

# Set by gpuyard: the cluster's name has a variable, and the others schedule and fence GPUs.
_NOT_KEPT = ("clustername", "selecttype", "proctracktype", "grestypes")
# Keys that gpuyard sets or adds to. An included file that has one cannot stay included.
_SHARED = re.compile(
    "(cluster|control|select|proctrack|gres|task|jobacctgather|return|unkillable|health|prolog|epilog|accounting|auth"
    "|cred|state|slurm|priority|preempt|scheduler|propagate|plug|def).*"
)
# What Slurm reads by name from the folder of slurm.conf. plugstack.conf is the role containers' concern.
_KNOWN_FILES = re.compile(
    r"(acct_gather|burst_buffer|cli_filter|helpers|job_container|job_submit|mpi|namespace|oci|resources|scrun|topology)"
    r"\.(conf|lua|yaml)"
)


@dataclass(frozen=True)
class Kept:
    settings: Values = field(default_factory=dict)
    cgroup: Values = field(default_factory=dict)
    # As in slurm_partitions, but by name.
    partitions: dict[str, dict[str, Any]] = field(default_factory=dict)
    nodes: dict[str, Values] = field(default_factory=dict)
    # Names in /etc/slurm. Their text is the controller's.
    files: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}


def settings_of(files: Files) -> Values:
    """Return slurm.conf's own keys as they are spelled, with the site's scripts in place of ours that run them."""
    pairs = [pair for line in files.config.lines["slurm.conf"] if line.key not in RECORD_KEYS for pair in line.pairs]
    found: dict[str, tuple[str, list[str]]] = {}
    for key, value in (*pairs, *chained_in(files.texts.get("slurm.conf", ""))):
        if not value.startswith(OURS):
            earlier = found[key.lower()][1] if key.lower() in found.keys() & REPEATABLE_KEYS else []
            found[key.lower()] = key, list(dict.fromkeys([*earlier, value]))
    # Slurm ignores these older keys beside a SlurmctldHost.
    older = [
        found.pop(key, ("", [""]))[1][0] for key in ("controlmachine", "controladdr", "backupcontroller", "backupaddr")
    ]
    if hosts := [name + f"({address})" * bool(address) for name, address in (older[:2], older[2:]) if name]:
        found.setdefault("slurmctldhost", ("SlurmctldHost", hosts))
    return dict(found.values())


def found_in(files: Files, situation: Situation) -> Kept:
    """Return all of the files that variables can say."""
    config, texts = files.config, {**situation.view.beside, **files.texts}
    settings = _keepable(settings_of(files), config, situation)
    named = {posixpath.relpath(path, CONF_DIR) for _, path in named_by(_pairs(settings))}
    shared = {name for name, text in texts.items() if _is_shared(name, text, situation)}
    included = [name for name in dict.fromkeys(_included(config)) if name in shared]
    inside = {key.lower() for line in config.lines["slurm.conf"] if line.file in included for key, _ in line.pairs}
    settings = {key: values for key, values in settings.items() if key.lower() not in inside}
    cgroup = {key: [value] for line in config.lines["cgroup.conf"] for key, value in line.pairs}
    # Slurm's defaults, where gpuyard has others. Jobs that take more than they asked for would begin to be killed.
    settings = overlay({"ReturnToService": "0"}, settings)
    cgroup = overlay({"ConstrainRAMSpace": "no", "ConstrainCores": "no"}, cgroup, {"ConstrainDevices": []})
    spelled = {key.lower(): key for line in config.lines["slurm.conf"] for key, _ in line.pairs}
    return Kept(
        settings=({"Include": included} if included else {}) | settings,
        cgroup=_writable(cgroup),
        partitions={name: _partition(name, config, spelled) for name in config.partitions},
        nodes={name: _node(name, keys, spelled) for name, keys in config.nodes.items()},
        files=sorted(name for name in shared if name in (*included, *named) or _KNOWN_FILES.fullmatch(name)),
    )


def beyond(found: Kept, plain: Kept, whole_partitions: bool) -> Kept:
    """Leave out what `plain`, the files that the inventory gives by itself, has anyway."""

    def differing(values: Values, others: Values) -> Values:
        same = {key.lower(): each for key, each in others.items()}
        return {key: each for key, each in values.items() if same.get(key.lower()) != each}

    partitions = found.partitions
    if not whole_partitions:
        partitions = {
            name: each | {"options": differing(each["options"], plain.partitions.get(name, {}).get("options", {}))}
            for name, each in found.partitions.items()
            if found.partitions != plain.partitions
        }
    return replace(
        found,
        settings=differing(found.settings, plain.settings),
        cgroup=differing(found.cgroup, plain.cgroup),
        partitions=partitions,
        nodes={name: differing(keys, plain.nodes.get(name, {})) for name, keys in found.nodes.items()},
    )


def unnamed(kept: Kept, situation: Situation, nodes: Mapping[str, Node]) -> Kept:
    """Return what the inventory leaves unsaid."""
    variables, addresses = situation.variables, situation.inventory.addresses
    decided = list(_decided_by(situation.settings))
    partitions = kept.partitions
    if declared := variables["slurm_partitions"]:
        rests = {
            each["name"]: _rest(kept.partitions[each["name"]], each) for each in declared if each["name"] in partitions
        }
        partitions = {name: rest for name, rest in rests.items() if any(rest.values())}
    own = {
        name: without(keys, [*nodes[name].options, *decided, *["NodeAddr"] * (nodes[name].host in addresses)])
        for name, keys in kept.nodes.items()
        if name in nodes
    }
    # The address may be that of a controller which has since been replaced.
    primary = next((each[0] for key, each in kept.settings.items() if key.lower() == "slurmctldhost"), "")
    moved = primary.partition("(")[0] != situation.view.survey.hostname or situation.inventory.controller in addresses
    return Kept(
        settings=without(kept.settings, [*(variables["slurm_conf_extra"] or ()), *["SlurmctldHost"] * moved, *decided]),
        cgroup=without(kept.cgroup, [*(variables["slurm_cgroup_conf_extra"] or ()), *decided]),
        partitions=partitions,
        # That of a node which has left waits for its return.
        nodes={name: keys for name, keys in (kept.nodes | own).items() if keys},
        files=[name for name in kept.files if name not in (variables["slurm_extra_files"] or ())],
    )


def _decided_by(settings: ClusterSettings) -> Iterator[str]:
    """Yield the keys that the inventory sets through variables of their own."""
    usual = ClusterSettings()
    yield from (key for needs in settings.feature_needs for key in needs.defaults)
    yield from ["HealthCheckInterval"] * (settings.health_interval not in (0, usual.health_interval))
    yield from ["RealMemory"] * (settings.memory_percent != usual.memory_percent)
    yield from ["ConstrainCores"] * (settings.bind_cpus != usual.bind_cpus)


def merged(kept: Kept, situation: Situation, nodes: Collection[str]) -> dict[str, Any]:
    """Return the variables that `kept` adds to, with what the inventory has in them."""
    variables = situation.variables
    texts = {**(situation.view.stored.good or {}), **(situation.original or {}), **situation.view.beside}
    blank = {"nodes": None, "default": False, "max_time": None, "options": None}
    declared = variables["slurm_partitions"] or [{"name": name, **blank} for name in kept.partitions]
    has_default = any(each["default"] for each in declared)
    partitions = []
    for each in declared:
        under = kept.partitions.get(each["name"], {})
        members = None if under.get("nodes") is None else [name for name in under["nodes"] if name in nodes]
        partitions.append(
            each
            | {"nodes": members if each["nodes"] is None else each["nodes"]}
            | {"default": each["default"] or (under.get("default", False) and not has_default)}
            | {"options": under.get("options", {}) | (each["options"] or {})}
        )
    return {
        "slurm_conf_extra": kept.settings | (variables["slurm_conf_extra"] or {}),
        "slurm_cgroup_conf_extra": kept.cgroup | (variables["slurm_cgroup_conf_extra"] or {}),
        "slurm_partitions": partitions,
        "slurm_extra_files": {name: texts[name] for name in kept.files if name in texts}
        | (variables["slurm_extra_files"] or {}),
    }


def _keepable(settings: Values, config: Config, situation: Situation) -> Values:
    dropped = list(_NOT_KEPT)
    if "cons_" not in config.settings.get("selecttype", "select/cons_tres"):
        dropped.append("SelectTypeParameters")
    if config.settings.get("healthcheckinterval", "0") == "0":
        dropped += ["HealthCheckProgram", "HealthCheckInterval", "HealthCheckNodeState"]
    if situation.inventory.database:
        dropped += ["AccountingStorageType", "AccountingStorageHost"]
    kept = without(settings, dropped)
    runs_one = min(situation.releases.values(), default=OLDEST) < Release(24, 5)
    for key, (value, *_) in list(kept.items()):
        is_hook = key.lower() in ("prolog", "epilog")
        if runs_one and is_hook and not config.settings.get(key.lower(), "").startswith(OURS):
            kept[key] = kept[key][-1:]
        elif key.lower() == "taskplugin" and "cgroup" not in value:
            kept[key] = [",".join(["task/cgroup", *(each for each in value.split(",") if "none" not in each)])]
        elif key.lower() == "slurmctldparameters":
            # slurm_configless says that.
            kept[key] = list(filter(None, [",".join(each for each in value.split(",") if each != "enable_configless")]))
    return _writable({key: values for key, values in kept.items() if values})


def _partition(name: str, config: Config, spelled: Mapping[str, str]) -> dict[str, Any]:
    found = config.partitions[name]
    said = {each: partition.options.get("default", "no").lower() for each, partition in config.partitions.items()}
    defaults = [each for each, word in said.items() if word in ("yes", "true", "up", "1")]
    default = defaults[-1:] == [name]
    # Such a partition takes in the nodes that are added later.
    has_all = found.options.get("nodes", "").upper() == "ALL" or (
        (default or not defaults) and len(found.nodes) == len(config.nodes)
    )
    options = without({spelled[key]: [value] for key, value in found.options.items()}, ("Nodes", "Default"))
    options |= {} if defaults else {"Default": ["NO"]}
    # gpuyard's own defaults would change what jobs get that ask for nothing.
    unset: Values = {key: [] for key in ("DefCpuPerGPU", "DefMemPerCPU") if key.lower() not in found.options}
    return {
        "nodes": None if has_all else sorted(found.nodes),
        "default": default,
        "options": _writable(options) | unset,
    }


def _node(name: str, keys: Mapping[str, str], spelled: Mapping[str, str]) -> Values:
    detected = (*LAYOUT_KEYS, "nodehostname", "nodeaddr", "gres", "feature", "features")
    kept = {spelled[key]: [value] for key, value in keys.items() if key not in detected}
    if keys.get("state", "unknown").lower() in ("unknown", "idle"):
        kept = without(kept, ["State"])
    if features := keys.get("feature", keys.get("features")):
        kept["Features"] = [features]
    if others := [each for each in keys.get("gres", "").split(",") if each and _is_counted(each)]:
        kept["Gres"] = [",".join(others)]
    return _writable(kept) | ({"NodeAddr": [keys["nodeaddr"]]} if keys.get("nodeaddr", name) != name else {})


def _is_counted(gres: str) -> bool:
    return all(kind not in ("gpu", "shard", "mps") for kind, _ in node_gres(gres))


def _rest(kept: Mapping[str, Any], declared: Mapping[str, Any]) -> dict[str, Any]:
    named = [*(declared["options"] or ()), *["MaxTime"] * (declared["max_time"] is not None)]
    named += ["Default"] * declared["default"]
    return {
        "nodes": kept["nodes"] if declared["nodes"] is None else None,
        "default": kept["default"] and not declared["default"],
        "options": without(kept["options"], named),
    }


def _included(config: Config) -> Iterator[str]:
    """Yield the files that can stay included as they are. The keys of the others move into slurm.conf."""
    lines: dict[str, list[Line]] = {}
    for line in (*config.lines["slurm.conf"], *config.includes):
        lines.setdefault(line.file, []).append(line)
    for include in config.includes:
        name = include.value.removeprefix(f"{CONF_DIR}/")
        keys = [key.lower() for line in lines.get(name, ()) for key, _ in line.pairs]
        must_move = any(key in (*RECORD_KEYS, "include") or _SHARED.match(key) for key in keys)
        if include.file == "slurm.conf" and not must_move:
            yield name


def _is_shared(name: str, text: str, situation: Situation) -> bool:
    """Whether giving the file to every host changes none that has it. Any other stays on each host as it is."""
    ours, path = signature(text), str(CONF_DIR / name)
    same = all(survey.signatures.get(path, ours) == ours for survey in situation.surveys.values())
    return same and name in situation.view.beside and bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name))


def _pairs(values: Values) -> list[tuple[str, str]]:
    return [(key, value) for key, each in values.items() for value in each]


def without(values: Values, keys: Collection[str]) -> Values:
    named = {"features" if key.lower() == "feature" else key.lower() for key in keys}
    return {key: each for key, each in values.items() if key.lower() not in named}


def _writable(values: Values) -> Values:
    """What no variable can hold is not kept, and so shows among what the takeover drops."""
    writable: Values = {}
    for key, each in values.items():
        errors: list[str] = []
        conf_values("", {key: each}, errors)
        writable |= {} if errors else {key: each}
    return writable
