"""Judge whether the node has lost pyxis. Slurm would then run jobs outside their containers, and say nothing."""

from __future__ import annotations

from pathlib import Path

from ..containers.layout import DROP_IN, TESTED_COPY, below
from .finding import FATAL, Finding

LOST = Finding(
    FATAL,
    "pyxis is not loaded, so jobs would run outside their containers",
    advice="Name a build for this Slurm in gpuyard_container_packages, and run site.yml.",
)


def judge_pyxis(root: Path) -> list[Finding]:
    """The tested copy is there from when pyxis first loads until it is turned off."""
    # A simulated machine's Slurm is that of its container.
    lost = (below(base, TESTED_COPY).exists() and not below(base, DROP_IN).exists() for base in (root, Path("/")))
    return [LOST] if any(lost) else []
