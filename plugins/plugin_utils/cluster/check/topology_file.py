"""What trees and blocks share: named groups in topology.conf, and the nodes that they hold."""

from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils.slurm import hostlist
from ....module_utils.slurm.config import TOPOLOGY_FILE, Partition, Ranges
from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import Line, Parsed, shorten
from .known_keys import KEYS
from .report import Report

STOPS = "slurmctld refuses to start."
WHOLE_FILE = (TOPOLOGY_FILE, None)


class Group(NamedTuple):
    """A switch or a block. `nodes` has only those that slurm.conf defines."""

    line: Line
    options: dict[str, str]
    nodes: frozenset[str]
    switches: list[str]


class Topology:
    """The groups of topology.conf by name. Making one reports what is wrong with their names and lists."""

    def __init__(self, report: Report, key: str) -> None:
        config = report.config
        self.report = report
        self.kind = key.removesuffix("Name").lower()
        self.groups: dict[str, Group] = {}
        # Slurm also finds a node by its NodeHostname.
        self._known = {node.get("nodehostname", name): name for name, node in config.nodes.items()}
        self._known |= {name: name for name in config.nodes}
        self._nodes_are_known = "slurm.conf" in config.files and config.complete
        read = Parsed(faults=list(config.topology.faults), complete=config.topology.complete)
        self._ranges = Ranges(read)
        misspelt = False
        for line in config.topology.lines:
            if line.key == key.lower():
                self._add(line)
                misspelt |= not line.options().keys() <= KEYS[line.key].keys()
            else:
                misspelt |= line.key not in KEYS["topology/block"] or self.kind != "block"
        for fault in read.faults:
            report.error((fault.file, fault.line), fault.message, fault.fix)
        # False if what seems to be missing may only have been misread.
        self.complete = not (read.faults or misspelt)

    @property
    def can_count_nodes(self) -> bool:
        return self.complete and self._nodes_are_known

    def can_hold(self, path: list[str]) -> bool:
        """May a node's own Topology put it here? Below a switch that exists, it may name new ones."""
        if self.kind == "block":
            return ":".join(path) in self.groups
        last = self.groups.get(path[-1])
        return path[0] in self.groups and not (last and last.switches)

    def left_out(self) -> Iterator[tuple[Partition, frozenset[str]]]:
        """Each partition with nodes that are in no group, and those nodes."""
        if not (self.groups and self.can_count_nodes):
            return
        config = self.report.config
        placed = {name for name, node in config.nodes.items() if node.get("topology")}
        placed.update(*(group.nodes for group in self.groups.values()))
        for partition in config.partitions.values():
            if outside := partition.nodes - placed:
                yield partition, outside

    def check_not_empty(self) -> None:
        report = self.report
        if self.complete and not self.groups:
            fatal = report.release >= Release(25, 11)
            report.add(
                "error" if fatal else "warning",
                WHOLE_FILE,
                f"No {self.kind} is defined. {STOPS if fatal else 'Slurm logs an error and starts.'}",
                f"Add a {self.kind.capitalize()}Name line, or remove TopologyPlugin from slurm.conf.",
            )

    def _add(self, line: Line) -> None:
        report, options = self.report, line.options()
        names = self._ranges.expand(line, "Nodes", options.get("nodes", ""))
        # From 24.11 a list may hold functions such as feature{gpu}, which only slurmctld can work out.
        if "{" in options.get("nodes", "") and report.release >= Release(24, 11):
            self._nodes_are_known = False
        elif self._nodes_are_known and (unknown := [name for name in names if name not in self._known]):
            report.warning(
                line,
                f"Nodes has {shorten(hostlist.compress(unknown))}, which no NodeName line defines. Slurm skips it.",
                "Correct the name, or remove it.",
            )
        nodes = frozenset(self._known[name] for name in names if name in self._known)
        group = Group(line, options, nodes, self._ranges.expand(line, "Switches", options.get("switches", "")))
        first = self.groups.setdefault(line.value, group).line
        if first is not line:
            # Its nodes are not lost: they are on a line with the wrong name.
            self._nodes_are_known = False
            report.error(
                line,
                f"The {self.kind} {shorten(line.value)} is defined again, after {first.file}:{first.number}. {STOPS}",
                "Merge the two lines, or rename one.",
            )
