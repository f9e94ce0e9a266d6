"""The admin's reservations as they go on record, and the scontrol arguments that make one again. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from ...slurm.hostlist import expand

_TERMS = ("Users", "Groups", "Accounts", "Licenses", "PartitionName", "MaxStartDelay")
# Slurm sets the first two itself, and the others choose the nodes anew.
_UNSETTABLE_FLAGS = ("SPEC_NODES", "ALL_NODES", "PART_NODES", "REPLACE", "REPLACE_DOWN")
# For each flag that repeats a reservation: the step between its starts, and their days, with Monday as 0.
_REPEATS = {
    "HOURLY": (timedelta(hours=1), range(7)),
    "DAILY": (timedelta(days=1), range(7)),
    "WEEKDAY": (timedelta(days=1), range(5)),
    "WEEKEND": (timedelta(days=1), range(5, 7)),
    "WEEKLY": (timedelta(weeks=1), range(7)),
}
# Such a reservation always begins a set time from now.
_FLOATING = "TIME_FLOAT"


def parse(text: str, now: float) -> dict[str, dict[str, Any]]:
    """Return those that are not gpuyard's. `text` is from `scontrol --oneliner show reservation`, with Unix times."""
    found = {}
    for name, rest in re.findall(r"^ReservationName=(?!gpuyard-)(.+?) (StartTime=.*)", text, re.MULTILINE):
        pairs = re.findall(r"(\w+)=(\S*)", rest.partition(" Comment=")[0])
        shown = {key: value for key, value in pairs if value not in ("", "(null)")}
        flags = shown["Flags"].split(",") if "Flags" in shown else []
        found[name] = {
            "nodes": expand(shown.get("Nodes", "")),
            # Of one that asks for a number of nodes, Slurm replaces a node that leaves.
            "count": 0 if "SPEC_NODES" in flags else int(shown.get("NodeCnt", 0)),
            "start": int(shown["StartTime"]),
            "end": int(shown["EndTime"]),
            "read_at": int(now),
            "flags": [flag for flag in flags if flag not in _UNSETTABLE_FLAGS],
            "terms": [f"{key}={shown[key]}" for key in _TERMS if key in shown],
            "lost": True,
        }
    return found


def is_over(recorded: Mapping[str, Any], now: float) -> bool:
    return _next_period(recorded, now)[1] <= now


def creation_terms(recorded: Mapping[str, Any], now: float) -> list[str]:
    """Return all that `scontrol create reservation` needs but the name and the nodes."""
    start, end = _next_period(recorded, now)
    flags = recorded["flags"]
    return [
        f"StartTime={_stamp(start) if start > now else 'now'}",
        f"Duration={round((end - start) / 60)}" if _FLOATING in flags else f"EndTime={_stamp(end)}",
        *recorded["terms"],
        *([f"Flags={','.join(flags)}"] if flags else []),
    ]


def _next_period(recorded: Mapping[str, Any], now: float) -> tuple[float, float]:
    start, length = recorded["start"], recorded["end"] - recorded["start"]
    if _FLOATING in recorded["flags"]:
        start += now - recorded["read_at"]
    elif repeat := next((_REPEATS[flag] for flag in recorded["flags"] if flag in _REPEATS), None):
        # Slurm takes no start in the past, and a start of "now" would move every later period. So one that is under
        # way is left out. The steps are in local time, as Slurm's are.
        step, days = repeat
        moment = first = datetime.fromtimestamp(start)
        while moment.timestamp() <= now or (moment != first and moment.weekday() not in days):
            moment += step
        start = moment.timestamp()
    return start, start + length


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).isoformat(timespec="seconds")
