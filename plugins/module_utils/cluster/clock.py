"""chrony. It only ever slews; a step is a separate act, taken while Slurm is not running."""

from __future__ import annotations

import contextlib
import glob
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..common.process import run
from .host import survey
from .host.change import SLURM_UNITS, UNIT_DIR, Change, active, addresses_of, read
from .host.files import MARK

_OTHER_DAEMONS = ("ntp", "ntpd", "ntpsec", "openntpd", "ntpd-rs", "phc2sys", "timemaster")
# chrony's configuration, its unit, and its drift file.
_LAYOUT = {
    "debian": (Path("/etc/chrony/chrony.conf"), "chrony", "/var/lib/chrony/chrony.drift"),
    "el": (Path("/etc/chrony.conf"), "chronyd", "/var/lib/chrony/drift"),
}
_STEP_UNIT = "gpuyard-clock.service"
_STEP_SERVICE = f"""{MARK}
[Unit]
Description=Set the clock before Slurm starts
Wants=network-online.target
After=network-online.target chrony.service chronyd.service
Before=slurmctld.service slurmd.service slurmdbd.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=-/bin/sh -c 'chronyc waitsync 15 0 0 2 && ! pgrep -x "slurm(ctld|d|dbd|stepd)" && chronyc makestep'

[Install]
WantedBy=multi-user.target
"""


def kept_by_others(family: str, baking: bool) -> str:
    """Return who keeps this host's time, if that is not to be gpuyard."""
    if baking:
        # Installing chrony would remove it.
        return "the image's ntpd" if shutil.which("ntpd") else ""
    if survey.in_container():
        return "the container's host"
    conf, unit, _ = _LAYOUT[family]
    running = active(*_OTHER_DAEMONS, "systemd-timesyncd", unit)
    if others := [name for name in running if name in _OTHER_DAEMONS]:
        return f"the site's {others[0]}"
    if "systemd-timesyncd" in running and _says(r"NTP\s*=\s*\S", "/etc/systemd/timesyncd.conf", ".d/*.conf"):
        return "the site's systemd-timesyncd"
    if unit in running and MARK not in (read(conf) or "") and not _is_as_packaged(family):
        return "the site's own chrony"
    return ""


def set_up(change: Change, family: str, controller: str, servers: Sequence[str], clients: Sequence[str]) -> None:
    """`controller` is empty on the controller itself."""
    conf, unit, drift = _LAYOUT[family]
    present = read(conf) or ""
    original = (read(_backup(conf)) or "") if MARK in present else present
    change.put(_backup(conf), original)
    sources = source_lines(controller, servers, original)
    text = conf_text(sources, drift, None if controller else _addresses(change, clients))
    restart = change.put(conf, text) or not active(unit)
    if sources:
        change.put(UNIT_DIR / _STEP_UNIT, _STEP_SERVICE)
        change.enable(_STEP_UNIT)
    else:
        change.remove_service(_STEP_UNIT)
    change.enable(unit)
    if restart:
        # Enabling gave the unit another name. If systemd learns that only later, it loses track of the daemon.
        change.do("systemctl", "daemon-reload")
        change.do("systemctl", "restart", unit)
    if sources and not change.check_mode:
        _step(change, 30 if controller else 10)


def undo(change: Change, family: str) -> None:
    conf, unit, _ = _LAYOUT[family]
    change.remove_service(_STEP_UNIT)
    if MARK in (read(conf) or "") and (original := read(_backup(conf))):
        # No restart: the packaged file lets a starting chronyd step the clock.
        change.put(conf, original)
        change.put(_backup(conf), None)
        change.notes.append(f"{unit} has its earlier configuration back, from its next start.")


def source_lines(controller: str, servers: Sequence[str], original: str) -> list[str]:
    lines = [f"server {server} iburst" for server in servers]
    if controller:
        # Agreeing with the controller matters more than being right.
        return [f"server {controller} iburst maxpoll 6 prefer trust", *lines]
    return lines or re.findall(r"^[ \t]*((?:pool|server|refclock|sourcedir)[ \t].*)", original, re.M)


def conf_text(sources: Sequence[str], drift: str, clients: Iterable[str] | None) -> str:
    serving = [] if clients is None else ["local stratum 10", *(f"allow {address}" for address in clients)]
    return "\n".join([MARK, *sources, f"driftfile {drift}", "rtcsync", *serving, ""])


def _step(change: Change, tries: int) -> None:
    if not run(["chronyc", "waitsync", str(tries), "0", "0", "2"], timeout=tries * 2 + 60).ok:
        if re.search(r"^[\^#]", run(["chronyc", "-n", "sources"]).stdout, re.M):
            change.notes.append("no time server has answered yet. See `chronyc sources`, and open UDP port 123.")
        return
    fields = run(["chronyc", "-c", "tracking"]).stdout.split(",")
    off = abs(float(fields[4])) if len(fields) > 4 else 0
    if off < 1:
        return
    if survey.runs_jobs() or active(*SLURM_UNITS):
        change.notes.append(f"its clock is {off:.0f} s out. Slurm runs here, so chrony corrects it slowly.")
    else:
        change.do("chronyc", "makestep")


def _addresses(change: Change, clients: Sequence[str]) -> list[str]:
    """chronyd does not start if a name in `allow` fails to resolve."""
    found: set[str] = set()
    for client in clients:
        addresses = addresses_of(client)
        found |= addresses
        if not addresses:
            change.notes.append(f'"{client}" does not resolve, so it is not served the time.')
    return sorted(found)


def _is_as_packaged(family: str) -> bool:
    conf = _LAYOUT[family][0]
    if family == "el":
        return not re.search(rf"^..5.* {conf}$", run(["rpm", "--verify", "chrony"]).stdout, re.M)
    added = [*glob.glob("/etc/chrony/conf.d/*.conf"), *glob.glob("/etc/chrony/sources.d/*.sources")]
    own = [path for path in added if not run(["dpkg-query", "--search", path]).ok and "ubuntu-ntp-pools" not in path]
    return not own and read(conf) == read(Path("/usr/share/chrony/chrony.conf"))


def _says(pattern: str, path: str, drop_ins: str) -> bool:
    for each in (path, *glob.glob(path + drop_ins)):
        with contextlib.suppress(OSError):
            if re.search(rf"^\s*{pattern}", read(Path(each)) or "", re.M):
                return True
    return False


def _backup(conf: Path) -> Path:
    return conf.with_name(f"{conf.name}.before-gpuyard")
