"""Does each plugin that is named exist in this release, and do the choices fit together?"""

from ....module_utils.slurm.release import OLDEST, Release
from ....module_utils.slurm.syntax import shorten
from .choices import NEVER, words
from .known_keys import KEYS
from .report import REFUSES, Report, nearest

# By key: the prefix, and every plugin that any supported release ships.
_PLUGINS = {
    "accountingstoragetype": ("accounting_storage", "slurmdbd none"),
    "authtype": ("auth", "munge slurm jwt none"),
    "credtype": ("cred", "munge slurm none"),
    "jobacctgathertype": ("jobacct_gather", "cgroup linux none"),
    "jobcomptype": ("jobcomp", "none elasticsearch filetxt kafka lua mysql script"),
    "preempttype": ("preempt", "none partition_prio qos"),
    "prioritytype": ("priority", "multifactor basic"),
    "proctracktype": ("proctrack", "cgroup linuxproc pgid cray_aries"),
    "schedulertype": ("sched", "backfill builtin"),
    "selecttype": ("select", "cons_tres linear cons_res cray_aries"),
    "switchtype": ("switch", "none hpe_slingshot nvidia_imex cray_aries"),
    "taskplugin": ("task", "cgroup affinity none cray_aries"),
    "topologyplugin": ("topology", "tree block flat default none ring torus3d 3d_torus hypercube"),
}
_SINCE = {
    "auth/slurm": Release(23, 11),
    "cred/slurm": Release(23, 11),
    "jobcomp/kafka": Release(23, 2),
    "switch/nvidia_imex": Release(24, 5),
    "topology/block": Release(23, 11),
    "topology/default": Release(23, 11),
    "topology/flat": Release(25, 5),
    "topology/ring": Release(26, 5),
    "topology/torus3d": Release(26, 5),
}
_REMOVED = {
    "select/cons_res": Release(23, 11),
    "topology/hypercube": Release(23, 11),
    "topology/3d_torus": Release(25, 5),
    **{f"{prefix}/cray_aries": Release(24, 5) for prefix in ("proctrack", "select", "switch", "task")},
}
_USE_CONS_TRES = "Write SelectType=select/cons_tres."
_UNITS = ("CR_CPU", "CR_CPU_Memory", "CR_Core", "CR_Core_Memory", "CR_Socket", "CR_Socket_Memory", "CR_Memory")
_SELECT_OPTIONS = {
    **words(" ".join(_UNITS) + " CR_ONE_TASK_PER_CORE CR_CORE_DEFAULT_DIST_BLOCK CR_LLN CR_Pack_Nodes"),
    **words("CR_ALLOCATE_FULL_SOCKET", until=Release(23, 2)),
    **words("OTHER_CONS_RES OTHER_CONS_TRES", until=Release(24, 5)),
    **words("LL_SHARED_GRES MULTIPLE_SHARING_GRES_PJ ENFORCE_BINDING_GRES ONE_TASK_PER_SHARING_GRES", Release(23, 11)),
    **words("CR_NO_DIST_TOPO_BLOCK", Release(26, 5)),
}


def check_plugins(report: Report) -> None:
    for key in _PLUGINS:
        for value in report.items(key):
            _check_plugin(report, key, value)
    _check_select_parameters(report)
    _check_select_type(report)


def _check_plugin(report: Report, key: str, value: str) -> None:
    release, where = report.release, report.at(key)
    prefix, names = _PLUGINS[key]
    known = [f"{prefix}/{name}" for name in names.split()]
    present = [name for name in known if _SINCE.get(name, OLDEST) <= release < _REMOVED.get(name, NEVER)]
    plugin = value if "/" in value else f"{prefix}/{value}"
    if key == "credtype" and release >= Release(23, 11):
        plugin = plugin.replace("auth/", "cred/")
    setting = f"{KEYS['slurm.conf'][key].name}={shorten(value)}"
    if plugin in present:
        if "/" not in value and not _may_be_bare(key, value, release):
            report.error(where, f"{setting} lacks its prefix. {REFUSES}", f"Write {plugin}.")
    elif plugin in _SINCE:
        message = f"{setting} needs Slurm {_SINCE[plugin]} or later. {REFUSES}"
        report.error(where, message, f"Use {present[0]} until Slurm is upgraded.")
    elif plugin in _REMOVED:
        report.error(where, f"{setting} was removed in Slurm {_REMOVED[plugin]}. {REFUSES}", f"Write {present[0]}.")
    else:
        close = nearest(plugin.rpartition("/")[2], (name.partition("/")[2] for name in present))
        # A site with a plugin folder of its own may have written the plugin too. Slurm refuses mysql by its name.
        own = "plugindir" in report.config.settings and not close and plugin != "accounting_storage/mysql"
        report.add(
            "warning" if own else "error",
            where,
            f"{setting} is not a plugin that Slurm {release} ships. A daemon that cannot load it refuses to start.",
            f"Did you mean {prefix}/{close}?" if close else f"Write one of {', '.join(present)}.",
        )


def _may_be_bare(key: str, value: str, release: Release) -> bool:
    if key == "taskplugin" or (key, value) == ("jobcomptype", "none"):
        return True
    if release < Release(23, 11) or key == "preempttype":
        return False
    return key in ("authtype", "credtype") or value in ("none", "default")


def _check_select_parameters(report: Report) -> None:
    where = report.at("selecttypeparameters")
    options = {key: word.name for key, word in _SELECT_OPTIONS.items() if word.since <= report.release < word.until}
    given = report.items("selecttypeparameters")
    unknown = [item for item in given if item.lower() not in options]
    for item in unknown:
        report.error(
            where,
            f"SelectTypeParameters has no option {shorten(item)} in Slurm {report.release}. {REFUSES}",
            f"Did you mean {close}?" if (close := nearest(item, options.values())) else "Remove it.",
        )
    units = [options[item.lower()] for item in given if options.get(item.lower()) in _UNITS]
    shares_nodes = any(unit != "CR_Memory" for unit in units)
    if len(units) > 1:
        message = f"SelectTypeParameters has both {units[0]} and {units[1]}. {REFUSES}"
        report.error(where, message, "Keep one, such as CR_Core_Memory.")
    elif report.select_type == "linear" and shares_nodes:
        why = "" if "selecttype" in report.config.settings else f", the default of Slurm {report.release}"
        report.error(where, f"{units[0]} does not go with select/linear{why}. {REFUSES}", _USE_CONS_TRES)
    elif report.select_type in ("cons_tres", "cons_res") and given and not unknown and not shares_nodes:
        report.error(
            where,
            f"select/{report.select_type} is not told whether to hand out CPUs, cores or sockets. {REFUSES}",
            "Write SelectTypeParameters=CR_Core_Memory.",
        )


def _check_select_type(report: Report) -> None:
    if report.select_type not in ("linear", "cons_res"):
        return
    plugin = f"select/{report.select_type}"
    for name in report.items("grestypes"):
        if name in ("shard", "mps"):
            message = f"The GRES {name} needs select/cons_tres, but the plugin is {plugin}. {REFUSES}"
            report.error(report.at("grestypes"), message, _USE_CONS_TRES)
    if "maxnodecount" in report.config.settings:
        message = f"MaxNodeCount needs select/cons_tres, but the plugin is {plugin}. {REFUSES}"
        report.error(report.at("maxnodecount"), message, _USE_CONS_TRES)
    tree = report.config.settings.get("topologyplugin") == "topology/tree"
    if tree and report.select_type == "linear" and report.release >= Release(24, 5):
        report.error(report.at("topologyplugin"), f"topology/tree does not go with {plugin}. {REFUSES}", _USE_CONS_TRES)
    if report.has_gpus and report.release < _REMOVED.get(plugin, NEVER):
        effect = "every job takes whole nodes and " if report.select_type == "linear" else ""
        report.warning(report.at("selecttype"), f"With {plugin}, {effect}--gpus is refused.", _USE_CONS_TRES)
