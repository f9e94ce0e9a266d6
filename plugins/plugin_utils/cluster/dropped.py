"""What new files lack of the old ones, with its effect in words. Pure."""

import re
from collections.abc import Iterator, Mapping

from ...module_utils.slurm.config import RECORD_KEYS, gpus_in, node_gres
from ...module_utils.slurm.hostlist import compress
from ...module_utils.slurm.release import Release
from .needs import LAYOUT_KEYS, Files, features_of, layout_of
from .preflight import grouped
from .takeover.keep import settings_of

# Each of these keeps somebody out or within a limit. Dropping one needs a yes in any run.
_ACCESS = {
    "privatedata": "every user can then see the others' jobs and usage",
    "jobsubmitplugins": "the site's rules for submitted jobs then no longer apply",
    "licenses": "jobs that ask for one are then refused",
    "qos": "its limits then no longer apply",
    "(allow|deny)(groups|accounts|qos)|rootonly|allocnodes|reqresv": "others may then use the partition",
}
_EFFECTS = {
    **_ACCESS,
    "prologflags": "without Contain, pam_slurm_adopt locks users out of the nodes",
    "(task|srun|resv)?(pro|epi)log.*|.*program|.*prog": "that script then no longer runs",
    "selecttype.*": "jobs then share nodes by cores, memory and GPUs, and get only what they ask for",
    "proctracktype|taskplugin|constraindevices": "jobs are then tracked and fenced by cgroups",
    "slurmctldhost": "Slurm then goes by the inventory's controller and its slurm_host_address",
    "accountingstorage.*": "jobs' records and limits then come from elsewhere, or from nowhere",
    "max.*|.*time": "that limit then changes",
    "default": "jobs that name no partition then go elsewhere",
    "nodeset": "partitions keep their nodes, but commands no longer know that name",
    "downnodes": "those nodes stay as they are now, but are not set down again at each start",
    "features?": "jobs with such a --constraint no longer run there",
}
# Settings that the new files say in another way, or that mean nothing.
_SAME = {("selecttype", "select/cons_res"), ("taskplugin", "task/none"), ("healthcheckinterval", "0")}


def dropped(old: Files, new: Files, release: Release, everything: bool) -> list[str]:
    """List what the new files drop: all of it with `everything`, and otherwise only the rules of _ACCESS."""
    losses = [*_settings(old, new), *_partitions(old, new), *(_rest(old, new, release) if everything else ())]
    wanted = _EFFECTS if everything else _ACCESS
    phrases = []
    for key, what in losses:
        effect = next((words for pattern, words in wanted.items() if re.fullmatch(pattern, key)), None)
        if everything or (effect and " becomes " not in what):
            phrases.append(f"{what}: {effect or 'Slurm then goes by the new value, or by its default'}.")
    return [*phrases, *(grouped(_nodes(old, new)) if everything else ())]


def _settings(old: Files, new: Files) -> Iterator[tuple[str, str]]:
    after = {key.lower(): ",".join(values) for key, values in settings_of(new).items()}
    for key, values in settings_of(old).items():
        what = _loss(key, ",".join(values), after.get(key.lower()))
        if what and (key.lower(), values[0].lower()) not in _SAME:
            yield key.lower(), what
    for line in old.config.lines["cgroup.conf"]:
        if what := _loss(line.pairs[0][0], line.value, new.config.cgroup.get(line.key)):
            yield line.key, f"{what} in cgroup.conf"


def _partitions(old: Files, new: Files) -> Iterator[tuple[str, str]]:
    spelled = {
        key.lower(): key
        for line in old.config.lines["slurm.conf"]
        if line.key == "partitionname"
        for key, _ in line.pairs
    }
    for name, before in old.config.partitions.items():
        if after := new.config.partitions.get(name):
            for key, value in before.options.items():
                if key not in ("nodes", "default") and (what := _loss(spelled[key], value, after.options.get(key))):
                    yield key, f"{what} in the partition {name}"
            if {before.options.get("default", "").upper(), after.options.get("default", "").upper()} == {"YES", "NO"}:
                yield "default", f"Default={before.options['default']} in the partition {name}"
            if gone := (before.nodes - after.nodes) & new.config.nodes.keys():
                yield "nodes", f"The place of {compress(gone)} in the partition {name}"


def _rest(old: Files, new: Files, release: Release) -> Iterator[tuple[str, str]]:
    if "selecttype" not in old.config.settings and release < Release(23, 11):
        yield "selecttype", "Whole nodes for each job, which is this Slurm's default"
    if "constraindevices" not in old.config.cgroup:
        yield "constraindevices", "Jobs' access to GPUs that they did not ask for"
    for line in old.config.lines["slurm.conf"]:
        if line.key in RECORD_KEYS - {"nodename", "partitionname"}:
            yield line.key, f"The line {line.pairs[0][0]}={line.value}"
    for name in sorted({line.name for lines in old.config.gres_lines.values() for line in lines if line.devices}):
        if name not in ("gpu", "shard", "mps"):
            yield "file", f"The device files of the GRES {name} in gres.conf"


def _nodes(old: Files, new: Files) -> Iterator[tuple[str, str]]:
    compared = (*LAYOUT_KEYS, "gres", "feature", "features")
    for name, before in old.config.nodes.items():
        if (after := new.config.nodes.get(name)) is None:
            continue
        defaults: Mapping[str, str] = {"nodeaddr": name, "nodehostname": name, "state": "unknown"}
        for key, value in before.items():
            unset = (key, value.lower()) == ("state", "idle")
            if key not in compared and not unset and (what := _loss(key, value, after.get(key, defaults.get(key)))):
                yield name, f"{what}."
        if lost := features_of(before) - features_of(after):
            yield name, f"the features {', '.join(sorted(lost))}: {_EFFECTS['features?']}."
        if (had := layout_of(before)[-1]) != (has := layout_of(after)[-1]):
            yield name, f"the count of {had} CPUs, which becomes {has}. slurm_node_options can keep it."
        if (had := gpus_in(before)) != (has := gpus_in(after)):
            yield name, f"the count of {had} GPUs, which becomes {has}. slurm_gres_gpu_devices can keep it."
        offered = {*node_gres(after.get("gres", "")), *((kind, None) for kind, _ in node_gres(after.get("gres", "")))}
        for kind, gres_type in node_gres(before.get("gres", "")).keys() - offered:
            gres = f"{kind}:{gres_type}" if gres_type else kind
            way = {"gpu": " slurm_gres_gpu_type keeps a type.", "shard": " slurm_gres_shared keeps it."}.get(kind, "")
            yield name, f"the GRES {gres}: jobs that ask for it no longer run there.{way}"


def _loss(key: str, before: str, after: str | None) -> str | None:
    """A list that only gains items loses nothing."""
    if after is None:
        return None if before.lower() == "all" else f"{key}={'...' if key.lower().endswith('pass') else before}"
    if set(before.lower().split(",")) <= set(after.lower().split(",")) or key.lower().endswith("pass"):
        return None
    return f"{key}={before}, which becomes {after}"
