"""What a node asks of slurmctld, through scontrol."""

from __future__ import annotations

import re

from ...common.errors import GpuyardError
from ...common.process import run
from ...slurm.live import NodeState, parse_nodes
from ...slurm.reservations import HOLD, Reservations
from .config import NodeConfig
from .reasons import HARDWARE, HEALTH, NEW

# What Slurm itself says of a node that is away for a while, and forgets when the node is back.
_PASSING = re.compile(
    r"(?:(?:Not responding|Node unexpectedly rebooted|reboot (?:requested|issued|timed out))(?: : )?)*"
)


class ControllerAway(GpuyardError):
    """A failure that waiting may mend."""


def is_ours(node: NodeState) -> bool:
    """Whether the boot or health check took the node out."""
    return node.reason.startswith((HARDWARE, HEALTH))


def is_out_by_others(node: NodeState) -> bool:
    return not (is_ours(node) or node.reason == NEW or _PASSING.fullmatch(node.reason))


class Controller:
    def __init__(self, config: NodeConfig, timeout: float) -> None:
        self._config = config
        self._timeout = timeout

    def this_node(self) -> NodeState:
        node = parse_nodes(self.scontrol("show", "node", self._config.name)).get(self._config.name)
        if node is None:
            raise GpuyardError(f"scontrol does not show the node {self._config.name}. Run site.yml.")
        return node

    def nodes(self) -> dict[str, NodeState]:
        return parse_nodes(self.scontrol("show", "node"))

    def held(self) -> set[str]:
        return Reservations(self.scontrol).nodes(HOLD)

    def hold(self) -> None:
        """Keep users off until the controller has tested the node. Unlike a drain, this outlasts any resume."""
        if self._config.is_tested:
            Reservations(self.scontrol).make(HOLD, self._config.name)

    def drain(self, reason: str) -> None:
        self._update("State=DRAIN", f"Reason={reason}")

    def undrain(self) -> None:
        self._update("State=UNDRAIN")

    def resume(self) -> None:
        """Unlike `undrain`, this also ends the DOWN state that a reboot leaves."""
        try:
            self._update("State=RESUME")
        except GpuyardError:
            # Another check may have been quicker.
            if is_ours(self.this_node()):
                raise

    def comment(self, text: str) -> None:
        self._update(f"Comment={text}")

    def scontrol(self, *arguments: str) -> str:
        outcome = run([self._config.scontrol, *arguments], self._timeout, self._config.environment)
        if outcome.ok:
            return outcome.stdout
        said = " ".join((outcome.stdout + " " + outcome.stderr).split())[:300] or outcome.complaint
        final = outcome.code == 127 or re.search(r"Node \S+ not found|Invalid node|Invalid user id", said)
        raise (GpuyardError if final else ControllerAway)(f"`scontrol {' '.join(arguments[:2])}` failed: {said}")

    def _update(self, *settings: str) -> None:
        self.scontrol("update", f"NodeName={self._config.name}", *settings)
