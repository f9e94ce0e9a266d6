"""What is news, given what the receivers have been notified of. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ...slurm.live import NodeState
from ..node.reasons import APPLY, NEW, REBOOT, finding_of

# Each kind of event, in the words of a message.
KINDS = {
    "drained": "drained",
    "down": "down",
    "held_back": "has a fault, and the cap on drains keeps it in service",
    "returned": "back in service",
    "proof_failed": "failed the proof",
    "proof_not_run": "could not be tested",
    "proof_passed": "passed the proof again",
    "controller_silent": "slurmctld does not answer",
    "controller_returned": "slurmctld answers again",
    "database_silent": "slurmdbd or its database does not answer",
    "database_returned": "slurmdbd and its database answer again",
    "test": "this is a test",
}
_LONGEST_REASON = 1000


@dataclass(frozen=True)
class Event:
    kind: str
    node: str
    reason: str = ""


def trouble(node: NodeState) -> str | None:
    """Return "down" or "drained", unless the node is in service or out for a routine change of ours."""
    down = "DOWN" in node.flags
    rebooting = node.reason.startswith(REBOOT) and not node.reason.startswith(f"{REBOOT}failed")
    # A reboot takes a node down, but no change of configuration does.
    if rebooting or (node.reason.startswith((APPLY, NEW)) and not down):
        return None
    return "down" if down else "drained" if is_out(node) else None


def is_out(node: NodeState) -> bool:
    return not {"DOWN", "DRAIN", "FAIL", "INVALID_REG"}.isdisjoint(node.flags)


def of_nodes(
    notified: Mapping[str, list[str]], nodes: Mapping[str, NodeState]
) -> tuple[list[Event], dict[str, list[str]]]:
    """Return the events, and the next `notified`: the kind and the cause of each node that is out."""
    events, out = [], {}
    for name, node in nodes.items():
        closed = is_out(node) or node.in_maintenance or not {"UNKNOWN", "NOT_RESPONDING"}.isdisjoint(node.flags)
        if kind := trouble(node) or ("held_back" if finding_of(node) and not closed else None):
            why = node.reason or finding_of(node)
            # A count of errors that goes up is still the same fault.
            out[name] = [kind, re.sub(r" \([0-9]+\)", "", why)]
            if out[name] != notified.get(name):
                events.append(Event(kind, name, why[:_LONGEST_REASON]))
        elif name in notified and closed:
            out[name] = notified[name]
        elif name in notified:
            events.append(Event("returned", name))
    return events, out


def of_proofs(
    notified: Mapping[str, str], failed: Mapping[str, str], passed: list[str], not_run: Mapping[str, str]
) -> tuple[list[Event], dict[str, str]]:
    """A node that was only busy stays as it was. Causes that differ only in numbers, such as job ids, are one."""
    causes = {node: re.sub("[0-9]+", "0", why[:_LONGEST_REASON]) for node, why in {**not_run, **failed}.items()}
    events = [
        Event("proof_failed" if node in failed else "proof_not_run", node, why[:_LONGEST_REASON])
        for node, why in {**not_run, **failed}.items()
        if notified.get(node) != causes[node]
    ]
    events += [Event("proof_passed", node) for node in passed if node in notified]
    return events, {node: cause for node, cause in {**notified, **causes}.items() if node not in passed}
