"""The health check's latest report, for those who lack the rights to make that check: the exporter, and jobs."""

from __future__ import annotations

import contextlib
import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..host import files
from .finding import Finding

FILE = "run/gpuyard/health.json"
_FORMAT = 2


@dataclass(frozen=True)
class Report:
    findings: list[Finding] = field(default_factory=list)
    driver: str | None = None
    # By the id of each GPU or slice that was found.
    uuids: dict[str, str | None] = field(default_factory=dict)
    # In watts, by PCI address.
    power_limits: dict[str, float] = field(default_factory=dict)
    time: float = field(default_factory=time.time)


def keep(root: Path, report: Report) -> None:
    # The check has to go on to its drain, whatever happens here.
    with contextlib.suppress(OSError):
        files.write(root / FILE, json.dumps({"format": _FORMAT, **asdict(report)}))


def parse(text: str) -> Report | None:
    try:
        data = json.loads(text)
        if data.pop("format") != _FORMAT:
            return None
        return Report(**{**data, "findings": [Finding(**each) for each in data["findings"]]})
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def recall(root: Path, lifetime: float) -> Report | None:
    report = parse(files.read_text(root / FILE) or "")
    return report if report and abs(time.time() - report.time) <= lifetime else None
