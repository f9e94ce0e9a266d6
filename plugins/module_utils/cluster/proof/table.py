"""The proof's one table. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ...common.tables import aligned
from ...slurm.hostlist import compress
from ..load_test.verdict import from_json, summary
from .verdict import FAILED, NOT_CHECKED, PASSED, Verdict

_SIMULATED = (
    "The GPUs are SIMULATED. Slurm, the jobs and the kernel's fencing are real; "
    "no GPU computed anything, and the load test's figures are not measured."
)
# With more kinds of hardware than this, nodes that passed are told apart only by their notes.
_MOST_KINDS = 4


def proof_table(verdicts: Sequence[Verdict]) -> str:
    """Nodes with the same verdict share a row, so that a large cluster fits a screen."""
    kinds = {(each.hardware, each.slurm) for each in verdicts if each.result == PASSED}
    alike: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.result == PASSED and len(kinds) > _MOST_KINDS:
            verdict = replace(verdict, hardware="various", slurm="various")
        alike.setdefault(repr(replace(verdict, node="", load={})), []).append(verdict)
    simulated = any(verdict.simulated for verdict in verdicts)
    rows = [["NODE", "HARDWARE", "SLURM", "LOAD TEST (SIMULATED)" if simulated else "LOAD TEST", "RESULT", "NOTE"]]
    for first, *others in alike.values():
        names = compress(each.node for each in (first, *others))
        figures = [from_json(each.load) for each in (first, *others) if each.load]
        load = summary(figures).partition(": ")[2] if figures else "-"
        rows.append([names, first.hardware, first.slurm, load, first.result, " ".join(first.notes)])
    lines = aligned(rows)
    counts = Counter(verdict.result for verdict in verdicts)
    lines.append(f"Nodes: {counts[PASSED]} passed, {counts[FAILED]} failed, {counts[NOT_CHECKED]} not checked.")
    return "\n".join([*lines, *([_SIMULATED] if simulated else [])])
