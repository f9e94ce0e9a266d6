"""Judge whether the node has lost pyxis. Slurm would then run jobs outside their containers, and say nothing."""

from __future__ import annotations

from pathlib import Path

from ..containers.layout import DROP_IN, RECORD, TESTED_COPY, below, read_record
from ..containers.plugstack import reaches_pyxis
from .finding import FATAL, Finding

LOST = Finding(
    FATAL,
    "pyxis is not loaded, so jobs would run outside their containers",
    advice="Run site.yml. After an upgrade of Slurm, first name a build for it in gpuyard_container_packages.",
)


def judge_pyxis(root: Path) -> list[Finding]:
    # A simulated machine's Slurm is that of its container.
    return [LOST] if any(map(_has_lost_it, {root, Path("/")})) else []


def _has_lost_it(root: Path) -> bool:
    # The tested copy is there from when pyxis first loads until it is turned off.
    if not below(root, TESTED_COPY).exists():
        return False
    plugstack = read_record(below(root, RECORD)).get("plugstack")
    return not below(root, DROP_IN).exists() or (plugstack is not None and not reaches_pyxis(plugstack, root))
