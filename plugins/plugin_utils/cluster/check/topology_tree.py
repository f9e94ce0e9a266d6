"""The switches of topology/tree."""

from graphlib import CycleError, TopologicalSorter

from ....module_utils.slurm import hostlist
from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import shorten
from .topology_file import STOPS, WHOLE_FILE, Topology

_LONGEST_NAME = 64


def check_tree(topology: Topology) -> None:
    report, switches = topology.report, topology.groups
    may_be_empty = report.release >= Release(25, 5)
    for name, switch in switches.items():
        holds = switch.options.keys() & {"nodes", "switches"}
        if len(holds) == 2:
            message = f"The switch {shorten(name)} has both Nodes and Switches. {STOPS}"
            report.error(switch.line, message, "Put its nodes on a leaf switch of their own, and list that.")
        elif not holds and topology.complete and not may_be_empty:
            message = f"The switch {shorten(name)} has neither Nodes nor Switches. {STOPS}"
            report.error(switch.line, message, "Add one of them, or remove the line.")
        if switch.options.get("switches") == "":
            report.error(switch.line, f"Switches is empty. {STOPS}", "List its switches, or remove the line.")
        if len(name.encode()) > _LONGEST_NAME and report.release >= Release(24, 11):
            report.error(switch.line, f"SwitchName has over {_LONGEST_NAME} characters. {STOPS}", "Shorten it.")
        if topology.complete and (unknown := [child for child in switch.switches if child not in switches]):
            report.error(
                switch.line,
                f"Switches has {shorten(hostlist.compress(unknown))}, which no SwitchName line defines. {STOPS}",
                "Correct the name, or add the switch. SwitchName takes one name, and no range.",
            )
    if topology.complete and switches and not may_be_empty and not any("nodes" in s.options for s in switches.values()):
        report.error(WHOLE_FILE, f"No switch has Nodes. {STOPS}", "Add the leaf switches.")
    _check_left_out(topology)
    children = {name: [child for child in switch.switches if child in switches] for name, switch in switches.items()}
    try:
        upwards = list(TopologicalSorter(children).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"The switches form a loop: {shorten(' > '.join(cycle), 200)}. {STOPS}"
        report.error(switches[cycle[0]].line, message, "List under each switch only those below it.")
        return
    if topology.can_count_nodes:
        _check_reach(topology, children, upwards)


def _check_left_out(topology: Topology) -> None:
    config = topology.report.config
    optional = "topooptional" in config.settings.get("topologyparam", "").lower()
    jobs = "jobs that ask for --switches" if optional else "jobs"
    for name in {name for _, outside in topology.left_out() for name in outside}:
        # A node that is not there yet may be given its place when it comes.
        absent = config.nodes[name].get("state", "").lower().startswith(("cloud", "future"))
        topology.report.add(
            "warning" if optional or absent else "error",
            WHOLE_FILE,
            f"A node of slurm.conf is on no switch. Slurm starts, but refuses {jobs} on it.",
            "Add it to the Nodes of its switch.",
            [name],
        )


def _check_reach(topology: Topology, children: dict[str, list[str]], upwards: list[str]) -> None:
    """A job gets only nodes that are below one switch."""
    # For each switch and node, the top switches above it, as the bits of a number.
    above: dict[str, int] = {}
    tops: dict[str, int] = {}
    count = 0
    for name in reversed(upwards):
        if name not in above:
            above[name] = 1 << count
            count += 1
        for child in children[name]:
            above[child] = above.get(child, 0) | above[name]
        for node in topology.groups[name].nodes:
            tops[node] = tops.get(node, 0) | above[name]
    for name, partition in topology.report.config.partitions.items() if count > 1 else ():
        shared = -1
        for node in partition.nodes:
            shared &= tops.get(node, -1)
        if not shared:
            topology.report.warning(
                WHOLE_FILE,
                f"No switch is above all nodes of the partition {shorten(name)}, so no job can use them together.",
                "If they are on one network, add a switch whose Switches lists the top ones.",
            )
