"""A node's row in the proof's table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

PASSED, FAILED, NOT_CHECKED = "passed", "FAILED", "not checked"
REMEMBERED = "on an earlier run:"


@dataclass(frozen=True)
class Verdict:
    node: str
    result: str
    notes: list[str] = field(default_factory=list)
    hardware: str = "-"
    slurm: str = "-"
    simulated: bool = False
    # The lowest figures of its GPUs, as fields of a load.result.Result.
    load: dict[str, Any] = field(default_factory=dict)
    # An admin has taken the node out, so its failure fails no run.
    excused: bool = False
    not_run: bool = False


def news_for_alerts(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Return the arguments of the alert ledger's `note_proofs`."""
    return {
        "failed": {each.node: " ".join(each.notes) for each in verdicts if each.result == FAILED},
        "passed": [each.node for each in verdicts if each.result == PASSED],
        "not_run": {each.node: " ".join(each.notes) for each in verdicts if each.not_run},
    }
