"""Findings, and the collector that turns one fault on many nodes or lines into one finding."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ....module_utils.slurm import hostlist
from ....module_utils.slurm.config import Config, node_gres
from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import Line, shorten
from ... import documents

Severity = Literal["error", "warning"]
# A finding before its place is known: the severity, the message and the fix.
Verdict = tuple[Severity, str, str]
Where = Line | tuple[str, int | None]

REFUSES = "Slurm refuses to start."


@dataclass(frozen=True)
class Finding:
    """An error stops a daemon, takes a node out of service, or loses or unfences GPUs. The rest are warnings."""

    file: str
    line: int | None
    severity: Severity
    message: str
    fix: str

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        return f"{place}: {self.severity}: {self.message}\n  Fix: {self.fix}"


@dataclass
class _Occurrences:
    lines: set[int] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)


class Report:
    """What each rule is handed: the configuration, the release, and a place for its findings."""

    def __init__(self, config: Config, release: Release) -> None:
        self.config = config
        self.release = release
        self._found: dict[tuple[str, Severity, str, str], _Occurrences] = {}
        self._last = {name: {line.key: line for line in lines} for name, lines in config.lines.items()}

    def at(self, key: str, file: str = "slurm.conf") -> Where:
        """The line that sets a lower-cased key, or the file as a whole if none does."""
        return self._last[file].get(key, (file, None))

    def items(self, key: str) -> list[str]:
        """The parts of a comma-separated setting."""
        return [item for item in self.config.settings.get(key, "").split(",") if item]

    @cached_property
    def has_gpus(self) -> bool:
        texts = {node.get("gres", "") for node in self.config.nodes.values()}
        return any(name == "gpu" and count for text in texts for (name, _), count in node_gres(text).items())

    @cached_property
    def select_type(self) -> str:
        default = "cons_tres" if self.release >= Release(23, 11) else "linear"
        return self.config.settings.get("selecttype", default).removeprefix("select/")

    @cached_property
    def schedules_memory(self) -> bool:
        if "selecttypeparameters" in self.config.settings:
            return "memory" in self.config.settings["selecttypeparameters"].lower()
        return self.select_type != "linear"

    @cached_property
    def has_database(self) -> bool:
        return "slurmdbd" in self.config.settings.get("accountingstoragetype", "")

    def error(self, where: Where, message: str, fix: str, nodes: Iterable[str] = ()) -> None:
        self.add("error", where, message, fix, nodes)

    def warning(self, where: Where, message: str, fix: str, nodes: Iterable[str] = ()) -> None:
        self.add("warning", where, message, fix, nodes)

    def lacks(self, key: str, message: str, fix: str) -> None:
        """Report that there is no node, or no partition. Only from 23.02 does slurmctld start without."""
        if self.release < Release(23, 2):
            self.error(self.at(key), f"{message} slurmctld refuses to start.", fix)
        else:
            self.warning(self.at(key), f"{message} No job can run.", fix)

    def add(self, severity: Severity, where: Where, message: str, fix: str, nodes: Iterable[str] = ()) -> None:
        """Findings with the same words are merged, so node names go in `nodes` and not in the message."""
        found = self._found.setdefault((where[0], severity, message, fix), _Occurrences())
        if where[1] is not None:
            found.lines.add(where[1])
        found.nodes.update(nodes)

    def findings(self) -> list[Finding]:
        findings = []
        for (file, severity, message, fix), found in self._found.items():
            first, others = min(found.lines, default=None), sorted(found.lines)[1:]
            if found.nodes:
                names = shorten(hostlist.compress(found.nodes), 120)
                message += f" Node: {names}." if len(found.nodes) == 1 else f" {len(found.nodes)} nodes: {names}."
            if others:
                more = f" and {len(others) - 8} more" if len(others) > 8 else ""
                message += f" Also on line{'s' * (len(others) > 1)} {', '.join(map(str, others[:8]))}{more}."
            findings.append(Finding(file, first, severity, message, fix))
        return sorted(findings, key=lambda finding: (finding.file != "slurm.conf", finding.file, finding.line or 0))


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a slip for."""
    return documents.nearest(word, choices, 0.7)
