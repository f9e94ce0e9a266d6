"""Put the guard on trial, and keep or undo it. The node undoes a trial by itself unless it is told to keep it."""

from __future__ import annotations

import contextlib
import glob
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...common.errors import GpuyardError
from ...common.process import output_of
from ...slurm import squeue
from ...slurm.live import read_settings
from ..host import files, services
from ..host.software import has_pam_slurm_adopt
from ..users.accounts import logged_in_as
from ..users.keys import reload_sshd, sshd_setting
from ..users.layout import TRIAL_DROP_IN, TRIAL_KEY
from . import pam

PAM = Path("/etc/pam.d")
# Exists during a trial. Keeping removes it and undoing renames it, so only one of the two can succeed.
_WAY_BACK = ".sshd.unguarded"
_UNIT = Path("/etc/systemd/system/gpuyard-ssh-guard-undo.service")


@dataclass(frozen=True)
class Request:
    node: str
    # Who needs no job, besides root and the user that Ansible logged in as.
    users: Sequence[str] = ()
    groups: Sequence[str] = ()
    # Of the countdown.
    seconds: int = 120
    # Whether nobody asked for the guard by name. A guard of the site's own then serves as well.
    by_default: bool = False

    @property
    def exempt_users(self) -> set[str]:
        return {"root", *logged_in_as(), *self.users}


def begin(request: Request, check_mode: bool) -> dict[str, Any]:
    """Start the trial, unless it needs a job: then the result has "unproven", and `adoption.begin` has to start it."""
    if request.by_default and pam.has_sites_guard(_read("sshd")):
        return {}
    cut_short = is_on_trial()
    if not cut_short and all(_read(name) == text for name, text in _wanted(request).items()):
        return {}
    if check_mode:
        return {"changed": True}
    if cut_short:
        undo()
    _require_support()
    if not is_guarded() and (reason := _reason_to_wait(request.node)):
        return {"waiting": reason}
    if pam.ADOPTS not in _read("sshd"):
        return {"unproven": True}
    return start_trial(request)


def is_guarded() -> bool:
    return pam.unguarded(_read("sshd")) != _read("sshd")


def is_on_trial() -> bool:
    return (PAM / _WAY_BACK).exists()


def start_trial(request: Request) -> dict[str, Any]:
    wanted, plain, seconds = _wanted(request), pam.unguarded(_read("sshd")), request.seconds
    files.write(_UNIT, _unit(seconds))
    output_of(["systemctl", "daemon-reload"])
    output_of(["systemctl", "enable", _UNIT.name])
    output_of(["systemctl", "restart", _UNIT.name])
    files.write(PAM / _WAY_BACK, plain)
    # sshd's own file comes last.
    files.put(wanted, PAM)
    if not services.systemctl("is-active", _UNIT.name).ok:
        undo()
        raise GpuyardError(f"{_UNIT.name} does not run, so the guard is not tried. See `journalctl -u {_UNIT.name}`.")
    return {"changed": True, "on_trial": True}


def keep() -> None:
    try:
        (PAM / _WAY_BACK).unlink()
    except FileNotFoundError:
        raise GpuyardError("The trial ran out, and the node has undone it.") from None
    _remove_unit()


def undo(check_mode: bool = False) -> bool:
    text = _read("sshd")
    plain = pam.unguarded(text)
    left = [path for path in (PAM / _WAY_BACK, *PAM.glob(f"{pam.COPY}*")) if path.exists()]
    if not check_mode:
        if plain != text:
            files.write(PAM / "sshd", plain)
        for path in left:
            path.unlink(missing_ok=True)
        remove_trial_key()
        _remove_unit()
    return plain != text or bool(left)


def remove_trial_key() -> None:
    if files.put({str(TRIAL_KEY): None, str(TRIAL_DROP_IN): None}):
        reload_sshd()


def unadoptable(running: Collection[str], commands: Collection[str]) -> list[str]:
    """Return the jobs that have no extern step among the node's processes."""
    contained = {found[1] for line in commands if (found := re.match(r"slurmstepd: \[([0-9]+)\.extern", line))}
    return sorted(set(running) - contained)


def _wanted(request: Request) -> dict[str, str]:
    return pam.guarded(_read, request.node, request.exempt_users, request.groups)


def _read(name: str) -> str:
    with contextlib.suppress(FileNotFoundError):
        return (PAM / name).read_bytes().decode()
    return ""


def _require_support() -> None:
    if not has_pam_slurm_adopt():
        raise GpuyardError(
            "gpuyard_ssh_guard: pam_slurm_adopt.so is absent. Add its package to slurm_packages.compute."
        )
    if sshd_setting("usepam") != ["yes"] or not _read("sshd"):
        raise GpuyardError('gpuyard_ssh_guard: sshd does not use /etc/pam.d/sshd. Set "UsePAM yes" in sshd_config.')


def _reason_to_wait(node: str) -> str | None:
    if "contain" not in read_settings().get("prologflags", "").lower() or files.RESTART_OWED.exists():
        return "PrologFlags=Contain is not in force yet"
    # Such a job could no longer start its ranks over SSH.
    running = squeue.job_ids(f"--nodelist={node}", "--states=RUNNING,SUSPENDED,STOPPED")
    old = unadoptable(running, [files.read_text(Path(path)) or "" for path in glob.glob("/proc/[0-9]*/cmdline")])
    return f"job {', '.join(old)} began without PrologFlags=Contain and could adopt no login" if old else None


def _unit(seconds: int) -> str:
    """Enabled, so that a reboot during the trial does not end the countdown."""
    return f"""{files.MARK}
[Unit]
Description=Undo gpuyard's SSH guard unless a fresh login confirms it

[Service]
ExecStart=/bin/sh -c 'sleep {seconds} && cd {PAM} && if [ -e {_WAY_BACK} ]; then mv -f {_WAY_BACK} sshd; fi'
ExecStopPost=/bin/rm -f {TRIAL_KEY}

[Install]
WantedBy=multi-user.target
"""


def _remove_unit() -> None:
    if _UNIT.exists():
        services.systemctl("disable", "--now", _UNIT.name)
        _UNIT.unlink()
        services.systemctl("daemon-reload")
