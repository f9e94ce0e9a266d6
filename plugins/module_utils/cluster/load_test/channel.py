"""The lines by which the process that drives the GPU reports to the one that watches it."""

from __future__ import annotations

import json
import select
from typing import Any

PREFIX = "gpuyard-load-worker "
# PENDING: the report to complete and print if the worker dies now. REPORT: one to print. LAST: the final one, if any.
PENDING, REPORT, LAST = "pending", "report", "last"

Report = dict[str, Any]


def send(kind: str, report: Report | None) -> None:
    # The driver may have left a line unfinished.
    print(f"\n{PREFIX}{json.dumps([kind, report])}", flush=True)


def parse(line: str) -> tuple[str, Report | None] | None:
    """Return None for a line that something else printed."""
    try:
        kind, report = json.loads(line[len(PREFIX) :]) if line.startswith(PREFIX) else (None, None)
    except (ValueError, TypeError):
        return None
    return (kind, report) if kind in (PENDING, REPORT, LAST) and isinstance(report, (dict, type(None))) else None


def asked_to_stop() -> bool:
    """The watcher closes the worker's input to stop it. Unlike a signal, that passes through any container runtime."""
    return bool(select.select([0], [], [], 0)[0])
