"""Run the site's own checks."""

from __future__ import annotations

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...common.process import run
from ...hardware.text import without_colours
from .finding import FAULT, Finding

FOLDER = "etc/gpuyard/health.d"
# What editors and package managers leave behind.
_LEFTOVER = re.compile(r"\..*|.*(~|\.bak|\.dpkg-\w+|\.rpm(new|save))")


def run_site_checks(root: Path, timeout: float) -> list[Finding]:
    """Run all at once, each for at most `timeout` seconds."""
    checks = [
        path
        for path in sorted((root / FOLDER).glob("*"))
        if os.path.isfile(path) and os.access(path, os.X_OK) and not _LEFTOVER.fullmatch(path.name)
    ]
    with ThreadPoolExecutor(len(checks) or 1) as pool:
        outcomes = list(pool.map(lambda path: run([str(path)], timeout), checks))
    findings = []
    for path, outcome in zip(checks, outcomes):
        if not outcome.ok:
            said = without_colours(outcome.stdout).strip() or without_colours(outcome.complaint).strip()
            first = said.partition("\n")[0].strip()[:200] if outcome.code is not None else "no answer in time"
            findings.append(Finding(FAULT, f"check {path.name}: {first}", advice=f"Run {path} to see more."))
    return findings
