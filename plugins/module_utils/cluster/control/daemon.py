"""Reach, start and stop this host's slurmctld, whatever has become of its slurm.conf."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...common.errors import GpuyardError
from ...common.process import run
from ...slurm.config import load
from ...slurm.folder import read_folder
from ...slurm.live import has_database
from ..host import files, services
from .store import Stored

_WATCHDOG = "gpuyard-start-slurmctld"
_START_SECONDS = 90


def files_on_disk() -> dict[str, str]:
    try:
        return read_folder(files.CONF_DIR)
    except GpuyardError:
        return {"slurm.conf": files.read_text(files.CONF_DIR / "slurm.conf") or ""}


@contextlib.contextmanager
def client(stored: Stored) -> Iterator[dict[str, str] | None]:
    """Yield an environment in which Slurm's commands reach slurmctld, or None if it does not answer."""
    if services.is_active("slurmctld"):
        if _answers({}):
            yield {}
            return
        for known in filter(None, [stored.good, *stored.pending, stored.original]):
            with files.staged(known) as env:
                if _answers(env):
                    yield env
                    return
    yield None


def has_saved_queue(stored: Stored) -> bool:
    known = filter(None, [files_on_disk(), stored.good, *stored.pending, stored.original])
    folders = {load(each).settings.get("statesavelocation") for each in known}
    return any(Path(folder, "job_state").exists() for folder in folders if folder)


def safe_to_start_on(stored: Stored, on_disk: dict[str, str]) -> list[dict[str, str]]:
    """The sets of files that cannot cost slurmctld a job, best first."""
    trusted = [*reversed(stored.pending), stored.good or stored.original]
    known = [each for each in trusted if each]
    # A hand edit may have been in force, with jobs in what it added.
    return [on_disk, *known] if not known or _adds_to(on_disk, known[0]) else known


def revive(stored: Stored) -> bool:
    """Start a stopped slurmctld, so that its queue can be seen, on files that cannot cost it a job."""
    if services.is_active("slurmctld") or not has_saved_queue(stored):
        return False
    on_disk = files_on_disk()
    for attempt in safe_to_start_on(stored, on_disk):
        if attempt is not on_disk:
            files.put({name: text for name, text in attempt.items() if not name.startswith("/")})
        if start() is None:
            return True
        services.systemctl("stop", "slurmctld")
    return False


def forget_id_before_accounting(stored: Stored) -> None:
    """From 24.11 a cluster without a database makes up its id, and then refuses the one that slurmdbd gives it."""
    old, new = load(stored.good or stored.original or {}).settings, load(files_on_disk()).settings
    path = Path(new.get("statesavelocation", "/var/spool"), "clustername")
    name, separator, _ = (files.read_text(path) or "").partition("|")
    if has_database(new) and not has_database(old) and separator:
        # The name stays, since it keeps another cluster off this state. In place, so that the owner stays too.
        path.write_text(name)


def start() -> str | None:
    """Start or restart slurmctld. Return its complaint if it does not come up."""
    _make_state_folder()
    since = time.time()
    services.restart("slurmctld")
    return wait_until_up(since)


def reconfigure() -> str | None:
    since, texts = time.time(), files_on_disk()
    # From 23.11 the answer comes only once slurmctld has started anew, which can outlast the usual MessageTimeout.
    patient = {**texts, "slurm.conf": f"{texts['slurm.conf']}\nMessageTimeout={_START_SECONDS}\n"}
    with files.staged(patient) as env:
        outcome = run(["scontrol", "reconfigure"], timeout=_START_SECONDS, env=env)
    if not outcome.ok:
        return f"{outcome.complaint.splitlines()[-1]}; {_complaint(since)}"
    return wait_until_up(since)


def wait_until_up(since: float) -> str | None:
    deadline = time.monotonic() + _START_SECONDS
    while services.is_active("slurmctld") and time.monotonic() < deadline:
        if _answers({}, patience=2):
            return None
        time.sleep(0.2)
    return _complaint(since)


def stop_for_a_while() -> None:
    """Stop slurmctld, with a timer that starts it again should the playbook die before it does."""
    cancel_timer()
    run(["systemd-run", f"--unit={_WATCHDOG}", "--collect", "--on-active=15min", "systemctl", "start", "slurmctld"])
    services.systemctl("stop", "slurmctld")


def cancel_timer() -> None:
    services.systemctl("stop", f"{_WATCHDOG}.timer")


def _make_state_folder() -> None:
    settings = load(files_on_disk()).settings
    folder = settings.get("statesavelocation")
    if folder and not Path(folder).exists():
        run(["install", "--directory", "--mode=755", f"--owner={settings.get('slurmuser', 'root')}", folder])


def _answers(env: Mapping[str, str], patience: float = 15) -> bool:
    # Unlike `scontrol ping`, this proves that munge works and that the state has been read.
    return run(["scontrol", "show", "config"], timeout=patience, env=env).stdout.startswith("Configuration data")


def _complaint(since: float) -> str:
    return services.complaint("slurmctld", since, load(files_on_disk()).settings.get("slurmctldlogfile"))


def _adds_to(edited: Mapping[str, str], known: Mapping[str, str]) -> bool:
    """Return whether the edit has all the known nodes and partitions, and more."""
    new, old = ({*each.nodes, *(f"/{name}" for name in each.partitions)} for each in (load(edited), load(known)))
    return new > old
