"""Read and change a node's state through scontrol's plain text, which every supported release prints alike."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..errors import GpuyardError
from ..process import run
from .config import NodeConfig
from .reasons import HARDWARE, HEALTH

# What Slurm itself says of a node that is away for a while, and forgets when the node is back.
_PASSING = re.compile(
    r"(?:(?:Not responding|Node unexpectedly rebooted|reboot (?:requested|issued|timed out))(?: : )?)*"
)
_STAMP = re.compile(r" \[[^\[\]]*@[^\[\]]*\]$")


class ControllerAway(GpuyardError):
    """A failure that waiting may mend."""


@dataclass(frozen=True)
class NodeState:
    name: str
    flags: frozenset[str]
    reason: str

    @property
    def drained(self) -> bool:
        return "DRAIN" in self.flags

    @property
    def held(self) -> bool:
        return not self.flags.isdisjoint(("DRAIN", "DOWN", "FAIL"))

    @property
    def ours(self) -> bool:
        return self.held and self.reason.startswith((HARDWARE, HEALTH))

    @property
    def held_by_others(self) -> bool:
        return self.held and not self.ours and not _PASSING.fullmatch(self.reason)


def parse_nodes(text: str) -> list[NodeState]:
    """Read `scontrol show node`. The form with many lines is the one in which free text cannot pose as a field."""
    nodes = []
    for record in re.split(r"(?m)^NodeName=", text)[1:]:
        state = re.search(r"(?m)^   State=(\S+)", record)
        reason = re.search(r"(?m)^   Reason=(.*)", record)
        if state and record[:1].strip():
            flags = frozenset(re.findall(r"[A-Z_]+", state[1]))
            nodes.append(NodeState(record.split()[0], flags, _STAMP.sub("", reason[1].rstrip()) if reason else ""))
    return nodes


class Controller:
    def __init__(self, config: NodeConfig, timeout: float) -> None:
        self._config = config
        self._timeout = timeout

    def this_node(self) -> NodeState:
        for node in parse_nodes(self._scontrol("show", "node", self._config.name)):
            if node.name == self._config.name:
                return node
        raise GpuyardError(f"scontrol does not show the node {self._config.name}. Run site.yml.")

    def drained_by_us(self) -> set[str]:
        return {node.name for node in parse_nodes(self._scontrol("show", "node")) if node.ours and node.drained}

    def drain(self, reason: str) -> None:
        self._update("State=DRAIN", f"Reason={reason}")

    def undrain(self) -> None:
        self._update("State=UNDRAIN")

    def resume(self) -> None:
        """Unlike `undrain`, this also ends the DOWN state that a reboot leaves."""
        self._update("State=RESUME")

    def _update(self, *settings: str) -> None:
        self._scontrol("update", f"NodeName={self._config.name}", *settings)

    def _scontrol(self, *arguments: str) -> str:
        outcome = run([self._config.scontrol, *arguments], self._timeout, self._config.environment)
        if outcome.ok:
            return outcome.stdout
        said = " ".join((outcome.stdout + " " + outcome.stderr).split())[:300] or outcome.complaint
        final = outcome.code == 127 or re.search(r"Node \S+ not found|Invalid node|Invalid user id", said)
        raise (GpuyardError if final else ControllerAway)(f"`scontrol {' '.join(arguments[:2])}` failed: {said}")
