"""Is there a topology.conf for the plugin that reads one, and does it fit the nodes of slurm.conf?"""

from ....module_utils.slurm.config import TOPOLOGY_FILE, TOPOLOGY_YAML
from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import shorten
from .keys import check_lines
from .report import Report
from .topology_block import check_blocks
from .topology_file import STOPS, Topology
from .topology_tree import check_tree

_READ_THE_FILE = ("topology/tree", "topology/block", "topology/ring", "topology/hypercube")
_CHECKS = {"topology/tree": check_tree, "topology/block": check_blocks}
_DYNAMIC = Release(25, 5)


def check_topology(report: Report) -> None:
    config = report.config
    if TOPOLOGY_YAML in config.files and report.release >= _DYNAMIC:
        if TOPOLOGY_FILE in config.files:
            message = f"Slurm reads {TOPOLOGY_YAML} and ignores this file. Neither was checked."
            report.warning((TOPOLOGY_FILE, None), message, "Keep one of the two.")
        return
    plugin = _plugin(report)
    topology = None
    if plugin in _READ_THE_FILE and TOPOLOGY_FILE not in config.files:
        too_new = f" Slurm reads {TOPOLOGY_YAML} only from {_DYNAMIC}." * (TOPOLOGY_YAML in config.files)
        report.error(
            report.at("topologyplugin"),
            f"{plugin} needs {TOPOLOGY_FILE}, and there is none. {STOPS}{too_new}",
            "Put it beside slurm.conf (for site.yml, in slurm_extra_files), or remove TopologyPlugin.",
        )
    elif plugin in _CHECKS:
        check_lines(report, plugin, config.topology.lines, config.topology.gaps)
        topology = Topology(report, "SwitchName" if plugin == "topology/tree" else "BlockName")
        _CHECKS[plugin](topology)
        topology.check_not_empty()
    elif plugin not in _READ_THE_FILE and TOPOLOGY_FILE in config.files and config.complete:
        report.warning(
            (TOPOLOGY_FILE, None),
            "No TopologyPlugin reads this file, so jobs are placed without regard to it.",
            "Add TopologyPlugin=topology/tree or topology/block to slurm.conf, or remove the file.",
        )
    if report.release >= _DYNAMIC:
        _check_references(report, topology)


def _plugin(report: Report) -> str:
    config = report.config
    if "slurm.conf" in config.files or TOPOLOGY_FILE not in config.files:
        return config.settings.get("topologyplugin", "")
    # Without slurm.conf, the file itself tells which plugin it was written for.
    keys = {line.key for line in config.topology.lines}
    return "topology/ring" if "ringname" in keys else "topology/block" if "blockname" in keys else "topology/tree"


def _check_references(report: Report, topology: Topology | None) -> None:
    """Nodes and partitions may name a topology. Without topology.yaml there is only one, called default."""
    config = report.config
    for partition in config.partitions.values():
        if (name := partition.options.get("topology", "default")) != "default":
            message = f'There is no topology "{shorten(name)}". {STOPS}'
            report.error(partition.line, message, f"Remove Topology, or define it in {TOPOLOGY_YAML}.")
    for node, options in config.nodes.items():
        for place in filter(None, options.get("topology", "").split(",")):
            name, _, units = place.partition(":")
            if name != "default":
                message = f'There is no topology "{shorten(name)}". {STOPS}'
                fix = f"Write Topology=default:<switch or block>, or define it in {TOPOLOGY_YAML}."
                report.error(config.node_lines[node], message, fix)
            elif topology and topology.complete and units and not topology.can_hold(units.split(":")):
                message = f'Topology has "{shorten(units)}", which leads to no leaf switch or block. {STOPS}'
                report.error(config.node_lines[node], message, f"Name one that {TOPOLOGY_FILE} defines.")
