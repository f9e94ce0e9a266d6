"""The proof's one table. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ...module_utils.proof.prove import FAILED, NOT_CHECKED, PASSED, Verdict
from ...module_utils.slurm.hostlist import compress

_SIMULATED = "The GPUs are SIMULATED. Slurm, the jobs and the kernel's fencing are real; no GPU computed anything."


def proof_table(verdicts: Sequence[Verdict]) -> str:
    """Nodes with the same verdict share a row, so that a large cluster fits a screen."""
    alike: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        alike.setdefault(repr(replace(verdict, node="")), []).append(verdict)
    rows = [["NODE", "HARDWARE", "SLURM", "RESULT", "NOTE"]]
    for first, *others in alike.values():
        names = compress(each.node for each in (first, *others))
        rows.append([names, first.hardware, first.slurm, first.result, " ".join(first.notes)])
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    lines = ["  ".join([*map(str.ljust, row, widths), row[4]]).rstrip() for row in rows]
    counts = Counter(verdict.result for verdict in verdicts)
    lines.append(f"Nodes: {counts[PASSED]} passed, {counts[FAILED]} failed, {counts[NOT_CHECKED]} not checked.")
    return "\n".join([*lines, *([_SIMULATED] if any(verdict.simulated for verdict in verdicts) else [])])
