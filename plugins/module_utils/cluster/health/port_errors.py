"""Judge RDMA ports by how their error counters rise. What a counter held when it was first read counts for nothing."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...hardware.model import Port
from ...hardware.snapshot import RDMA
from ...hardware.text import number
from ..host import files
from .finding import FAULT, Finding

FILE = "run/gpuyard/ports.json"
_HOUR, _DAY = 3600, 86400
_DOWNED = "link_downed"


class Limit(NamedTuple):
    counter: str
    # A rise of this much within this many seconds is a fault.
    rise: int
    seconds: int
    words: str


# One loss of the link is a switch that restarted, or a cable that was moved.
LIMITS = (
    Limit(_DOWNED, 3, _HOUR, "keeps losing its link"),
    Limit(_DOWNED, 5, _DAY, "keeps losing its link"),
    Limit("symbol_error", 121, _HOUR, "has symbol errors"),
    Limit("local_link_integrity_errors", 1, _HOUR, "has link integrity errors"),
    Limit("excessive_buffer_overrun_errors", 1, _HOUR, "has buffer overruns"),
)
_COUNTERS = tuple(dict.fromkeys(limit.counter for limit in LIMITS))

# Each counter's value, by the port's name.
Counters = Mapping[str, Mapping[str, int]]


class Rise(NamedTuple):
    port: str
    counter: str
    amount: int
    # The times of the two readings between which it happened.
    start: float
    end: float


@dataclass(frozen=True)
class History:
    time: float = 0
    counters: Counters = field(default_factory=dict)
    rises: list[Rise] = field(default_factory=list)


def check_ports(root: Path, ports: Sequence[Port]) -> list[Finding]:
    """Read the ports' counters, add them to this boot's history, and judge that."""
    if not ports:
        return []
    counters = {port.name: _read(root, port) for port in ports}
    # This clock counts from the boot, as /run does.
    history = extended(_recall(root), counters, time.monotonic())
    with contextlib.suppress(OSError):
        files.write(root / FILE, json.dumps(asdict(history)))
    return judge_history(history)


def extended(history: History, counters: Counters, now: float) -> History:
    rises = [rise for rise in history.rises if rise.port in counters and 0 <= now - rise.end <= _DAY]
    for port, values in counters.items():
        before = history.counters.get(port, {})
        risen = {name: value - before[name] for name, value in values.items() if value > before.get(name, value)}
        # A link that goes down and trains again makes errors of every kind.
        names = [_DOWNED] if _DOWNED in risen else risen
        rises += [Rise(port, name, risen[name], history.time, now) for name in names]
    return History(now, counters, rises)


def judge_history(history: History) -> list[Finding]:
    findings = {}
    for port in history.counters:
        for limit in LIMITS:
            # A rise between readings that are far apart is spread over the time between them.
            total = sum(
                rise.amount * limit.seconds / max(rise.end - rise.start, limit.seconds)
                for rise in history.rises
                if (rise.port, rise.counter) == (port, limit.counter) and history.time - rise.end <= limit.seconds
            )
            if total >= limit.rise:
                cause = f"port {port} {limit.words}"
                advice = (
                    f"Its {limit.counter} rose by {total:.0f} in {limit.seconds // _HOUR} h. "
                    f"Reseat or replace its cable, and then run `rm /{FILE}`."
                )
                findings[cause] = Finding(FAULT, cause, advice=advice)
    return list(findings.values())


def _read(root: Path, port: Port) -> dict[str, int]:
    device, _, index = port.name.rpartition(":")
    folder = root / RDMA / device / "ports" / index / "counters"
    values = {name: number(files.read_text(folder / name)) for name in _COUNTERS}
    return {name: value for name, value in values.items() if value is not None}


def _recall(root: Path) -> History:
    try:
        kept = json.loads(files.read_text(root / FILE) or "")
        return History(float(kept["time"]), dict(kept["counters"]), [Rise(*rise) for rise in kept["rises"]])
    except (ValueError, KeyError, TypeError):
        return History()
