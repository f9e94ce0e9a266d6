"""Slurm's daemons under systemd, and their own words for why they stopped."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from pathlib import Path

from ...common.process import Outcome, run

UNITS = ("munge", "slurmctld", "slurmd", "slurmdbd", "mariadb")

_FAULT = re.compile(r"\b(fatal|error): .*")
# Logged by healthy daemons too.
_NOISE = re.compile(
    r"MailProg|pmix|PMIx|pidfile|state file|state save file|old state|may be lost|Could not open"
    r"|PersistInit|persistent connection"
)


def states() -> dict[str, list[str]]:
    """Return, for each unit, which of "active" and "enabled" it is."""
    shown = run(["systemctl", "show", "--property=Id,ActiveState,UnitFileState", *UNITS]).stdout
    found: dict[str, list[str]] = {unit: [] for unit in UNITS}
    for unit, block in zip(UNITS, shown.split("\n\n")):
        values = set(re.findall(r"State=(\S+)", block))
        found[unit] = ["active"] * bool(values & {"active", "reloading"}) + ["enabled"] * ("enabled" in values)
    return found


def is_active(unit: str) -> bool:
    return "active" in states()[unit]


def systemctl(*arguments: str) -> Outcome:
    return run(["systemctl", *arguments], timeout=120)


def restart(unit: str) -> Outcome:
    # Earlier refusals count against systemd's start limit.
    systemctl("reset-failed", unit)
    return systemctl("restart", unit)


def enable(unit: str) -> bool:
    return "enabled" not in states()[unit] and systemctl("enable", unit).ok


def complaint(unit: str, since: float, log_file: str | None = None, about: str = "") -> str:
    """Return the daemon's last faults after `since`."""
    relevant = [line for line in logged(unit, since, log_file) if about in line]
    return faults(relevant) or f"it logged no error; see `journalctl -u {unit}`"


def logged(unit: str, since: float, log_file: str | None = None) -> list[str]:
    """Return the daemon's last lines after `since`, from the journal and from its log."""
    lines = run(["journalctl", "--unit", unit, f"--since=@{int(since)}", "--output=cat", "--lines=200"]).stdout
    stamp = time.strftime("[%Y-%m-%dT%H:%M:%S", time.localtime(since))
    written = [line for line in _tail(Path(log_file or f"/var/log/slurm/{unit}.log")) if line >= stamp]
    return [*lines.splitlines(), *written]


def faults(lines: Sequence[str]) -> str:
    matches = (_FAULT.search(line) for line in lines)
    found = dict.fromkeys(
        match[0] for match in matches if match and (match[1] == "fatal" or not _NOISE.search(match[0]))
    )
    # A line that names a place in a file is the cause, however many of its effects follow.
    causes = [line for line in found if re.search(r"\.\w+:[0-9]+: |, line [0-9]+", line)]
    return "; ".join(dict.fromkeys([*causes[:2], *list(found)[-4:]]))


def _tail(path: Path) -> list[str]:
    try:
        with path.open("rb") as stream:
            stream.seek(max(0, path.stat().st_size - 65536))
            return [line for line in stream.read().decode("utf-8", "replace").splitlines() if line.startswith("[")]
    except OSError:
        return []
