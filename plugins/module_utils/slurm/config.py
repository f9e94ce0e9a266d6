"""What a set of Slurm configuration files means: settings, nodes, partitions and GRES."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..common.errors import GpuyardError
from . import hostlist
from .syntax import Fault, Line, Parsed, parse, shorten

MAIN_FILES = ("slurm.conf", "gres.conf", "cgroup.conf")
TOPOLOGY_FILE = "topology.conf"
# From 25.05 Slurm reads this one instead, if it exists.
TOPOLOGY_YAML = "topology.yaml"
# Lines of slurm.conf that describe a thing, with keys of their own after the first.
RECORD_KEYS = frozenset({"nodename", "partitionname", "nodeset", "downnodes", "frontendname", "poweraction"})
# The scripts may be repeated from 24.05. Before that, the last one wins.
REPEATABLE_KEYS = frozenset({"slurmctldhost", "prolog", "epilog", "prologslurmctld", "epilogslurmctld"})

_PER_NODE_KEYS = {"nodehostname": "NodeHostname", "nodeaddr": "NodeAddr", "bcastaddr": "BcastAddr", "port": "Port"}
_NAME_BUDGET = 5_000_000
_COUNT = re.compile(r"\+?([0-9]{1,19})(?:([kmgtp])(i?b)?)?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Partition:
    """`nodes` holds defined nodes only; the other names on its line are in `unknown`."""

    nodes: frozenset[str]
    options: dict[str, str]
    line: Line = field(compare=False, repr=False)
    unknown: tuple[str, ...] = ()


class GresLine(NamedTuple):
    """`options` has every key of the line but NodeName. `devices` has one tuple for each GRES with files."""

    name: str
    type: str | None
    devices: list[tuple[str, ...]]
    count: int  # type: ignore[assignment]  # Hides tuple.count, which nobody needs here.
    options: dict[str, str]
    line: Line


@dataclass
class Config:
    """Read-only by agreement: nodes of one line share one mapping, and GRES lines share their lists."""

    settings: dict[str, str] = field(default_factory=dict)
    cgroup: dict[str, str] = field(default_factory=dict)
    nodes: dict[str, Mapping[str, str]] = field(default_factory=dict)
    partitions: dict[str, Partition] = field(default_factory=dict)
    nodesets: dict[str, Partition] = field(default_factory=dict)

    # The rest says where things were written, for the checker.
    files: frozenset[str] = frozenset()
    # By main file, with what it includes.
    lines: dict[str, list[Line]] = field(default_factory=dict)
    includes: list[Line] = field(default_factory=list)
    node_lines: dict[str, Line] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    # As `Parsed.gaps`, by main file.
    gaps: dict[str, list[Line]] = field(default_factory=dict)
    # False if a file or a node list could not be read, so that what seems to be missing may not be.
    complete: bool = True
    # Lines of gres.conf by the node that they name, or under None if they name none. A line that only sets
    # AutoDetect for its nodes has an empty name.
    gres_lines: dict[str | None, list[GresLine]] = field(default_factory=dict)
    autodetect: Line | None = None
    # Apart from the main files, because its faults count only if a topology plugin reads it.
    topology: Parsed = field(default_factory=Parsed)

    @property
    def configless(self) -> bool:
        return "enable_configless" in self.settings.get("slurmctldparameters", "").lower()

    def gres_of(self, node: str) -> list[GresLine]:
        """The node's lines in Slurm's order, which puts those without NodeName first."""
        return [*self.gres_lines.get(None, ()), *(line for line in self.gres_lines.get(node, ()) if line.name)]

    def autodetect_of(self, node: str) -> str | None:
        """The node's AutoDetect mode in lower case, or None if it has none or it is off."""
        own = [line.options["autodetect"] for line in self.gres_lines.get(node, ()) if "autodetect" in line.options]
        mode = (own[0] if own else self.autodetect.value if self.autodetect else "off").lower()
        return None if mode == "off" else mode


def load(files: Mapping[str, str], known: dict[tuple[str, str | None], Parsed] | None = None) -> Config:
    """Read the files as far as they make sense. What does not is kept in `faults`, never raised.

    Calls that are given the same `known` parse a file that they have in common only once.
    """
    known = {} if known is None else known
    config = Config(files=frozenset(files), topology=parse(TOPOLOGY_FILE, files.get))
    for name in MAIN_FILES:
        parsed = known.get((name, files.get(name))) or parse(name, files.get)
        if not parsed.includes:
            known[name, files.get(name)] = parsed
        config.lines[name] = parsed.lines
        config.gaps[name] = parsed.gaps
        config.includes += parsed.includes
        config.faults += parsed.faults
        config.complete &= parsed.complete
    for line in config.lines["slurm.conf"]:
        if line.key in REPEATABLE_KEYS and line.key in config.settings:
            config.settings[line.key] += "\n" + line.value
        elif line.key not in RECORD_KEYS:
            config.settings[line.key] = line.value
    config.cgroup = {line.key: line.value for line in config.lines["cgroup.conf"]}
    loader = _Loader(config)
    loader.load_nodes()
    loader.load_partitions()
    loader.load_gres()
    return config


def node_gres(text: str) -> dict[tuple[str, str | None], int]:
    """Read a node's `Gres=gpu:a100:4,shard:64` as counts by name and type. A malformed count is 0."""
    counts: dict[tuple[str, str | None], int] = {}
    # `scontrol show node` appends the sockets, as in "gpu:2(S:0,2)".
    for item in re.sub(r"\([^()]*\)", "", text).split(","):
        name, *rest = item.strip().split(":")
        count = (parse_count(rest.pop()) or 0) if rest and rest[-1][:1].isdigit() else 1
        if name:
            key = (name, next((part for part in rest if part and part.lower() != "no_consume"), None))
            counts[key] = counts.get(key, 0) + count
    return counts


def gpus_in(node: Mapping[str, str]) -> int:
    return sum(count for (kind, _), count in node_gres(node.get("gres", "")).items() if kind == "gpu")


def parse_count(text: str) -> int | None:
    """Read a GRES count such as "8" or "4G". Return None if it is not one."""
    match = _COUNT.fullmatch(text)
    if not match:
        return None
    base = 1000 if (match[3] or "").lower() == "b" else 1024
    return int(int(match[1]) * base ** " kmgtp".index((match[2] or " ").lower()))


class Ranges:
    """Expands the lists of one configuration, up to a limit on all of them. Faults are noted in `read`."""

    def __init__(self, read: Config | Parsed) -> None:
        self._read = read
        self._budget = _NAME_BUDGET
        self._expanded: dict[str, list[str]] = {}

    def expand(self, line: Line, key: str, text: str) -> list[str]:
        if self._budget < 0:
            return []
        try:
            if text not in self._expanded:
                self._expanded[text] = hostlist.expand(text)
        except GpuyardError as error:
            self._fault(line, f"Slurm cannot use this {key} list: {shorten(str(error), 240)}", "Correct the list.")
            return []
        self._budget -= len(self._expanded[text])
        if self._budget < 0:
            self._fault(line, f"The ranges add up to over {_NAME_BUDGET:,} names, which is the limit.", "Use fewer.")
        return self._expanded[text]

    def _fault(self, line: Line, message: str, fix: str) -> None:
        self._read.complete = False
        self._read.faults.append(Fault(line.file, line.number, message, fix))


class _Loader:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._expand = Ranges(config).expand

    def load_nodes(self) -> None:
        config = self._config
        defaults: dict[str, str] = {}
        for line in self._records("nodename"):
            if line.value.upper() == "DEFAULT":
                defaults = _with_defaults(defaults, line)
                continue
            options = _with_defaults(defaults, line)
            names = self._expand(line, "NodeName", line.value)
            if len(config.nodes) + len(names) > hostlist.LIMIT:
                config.complete = False
                self._fault(line, f"There are over {hostlist.LIMIT:,} nodes, which is the limit.", "Define fewer.")
                return
            spread = self._per_node_values(line, options, len(names))
            repeated = []
            for index, name in enumerate(names):
                if name in config.nodes:
                    repeated.append(name)
                    continue
                own = {key: values[index] for key, values in spread.items()}
                config.nodes[name] = {**options, **own} if own else options
                config.node_lines[name] = line
            if repeated:
                first = config.node_lines[repeated[0]]
                self._fault(
                    line,
                    f"{shorten(hostlist.compress(repeated))} is defined again, after {first.file}:{first.number}. "
                    "Slurm refuses to start.",
                    "Keep one NodeName line for each node.",
                )

    def load_partitions(self) -> None:
        config = self._config
        everything = frozenset(config.nodes)
        by_feature: dict[str, list[str]] = {}
        nodesets = self._records("nodeset")
        for name, node in config.nodes.items() if nodesets else ():
            for feature in node.get("feature", node.get("features", "")).split(","):
                by_feature.setdefault(feature, []).append(name)

        def resolve(line: Line, options: dict[str, str], extra: list[str]) -> Partition:
            if options.get("nodes", "").upper() == "ALL":
                return Partition(everything, options, line)
            names = self._expand(line, "Nodes", options.get("nodes", ""))
            sets = [config.nodesets[name].nodes for name in set(names) if name in config.nodesets]
            unknown = tuple(name for name in names if name not in everything and name not in config.nodesets)
            return Partition(everything.intersection(names).union(extra, *sets), options, line, unknown)

        for line in nodesets:
            options = line.options()
            featured = by_feature.get(options["feature"], []) if options.get("feature") else []
            config.nodesets.setdefault(line.value, resolve(line, options, featured))
        defaults: dict[str, str] = {}
        for line in self._records("partitionname"):
            if line.value.upper() == "DEFAULT":
                defaults = _with_defaults(defaults, line)
            elif line.value not in config.partitions:
                config.partitions[line.value] = resolve(line, _with_defaults(defaults, line), [])

    def load_gres(self) -> None:
        config = self._config
        # Nodes that have lines of their own mostly have the same ones.
        seen: dict[tuple[tuple[str, str], ...], GresLine] = {}
        for line in config.lines["gres.conf"]:
            key = line.key
            if key == "autodetect":
                config.autodetect = line
            elif key in ("name", "nodename"):
                pairs = line.pairs[1:] if key == "nodename" else line.pairs
                alike = seen.get(pairs) or seen.setdefault(pairs, self._gres_line(line))
                gres = GresLine(*alike[:-1], line)
                for node in [None] if key == "name" else dict.fromkeys(self._expand(line, "NodeName", line.value)):
                    config.gres_lines.setdefault(node, []).append(gres)

    def _gres_line(self, line: Line) -> GresLine:
        options = line.options()
        if line.key == "name":
            options["name"] = line.value
        if "multiplefiles" in options:
            devices = [tuple(self._expand(line, "MultipleFiles", options["multiplefiles"]))]
        else:
            devices = [(path,) for path in self._expand(line, "File", options.get("file", options.get("files", "")))]
        count = parse_count(options.get("count", ""))
        if count is None:
            count = len(devices) or 1
        return GresLine(options.get("name", ""), options.get("type"), devices, count, options, line)

    def _per_node_values(self, line: Line, options: dict[str, str], count: int) -> dict[str, list[str]]:
        spread = {}
        for key, spelling in _PER_NODE_KEYS.items():
            text = options.get(key, "")
            if key == "port" and re.match(r"[0-9]+[-,]", text):
                text = f"[{text}]"
            values = self._expand(line, spelling, text) if text and count else []
            if len(values) not in (0, 1, count):
                self._fault(
                    line,
                    f"{spelling} has {len(values)} values for {count} node(s). Slurm refuses to start.",
                    "Give one value for each name in NodeName.",
                )
            elif values and values != [options[key]]:
                spread[key] = values * (count // len(values))
        return spread

    def _records(self, key: str) -> list[Line]:
        return [line for line in self._config.lines["slurm.conf"] if line.key == key]

    def _fault(self, line: Line, message: str, fix: str) -> None:
        self._config.faults.append(Fault(line.file, line.number, message, fix))


def _with_defaults(defaults: dict[str, str], line: Line) -> dict[str, str]:
    own = line.options()
    merged = {**defaults, **own}
    # The two spellings are one key, so a line's own Features beats an inherited Feature.
    if "features" in own and "feature" not in own:
        merged.pop("feature", None)
    return merged
