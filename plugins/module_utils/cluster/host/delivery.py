"""One host's part in a change of the files: validate, install, confirm."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...common.errors import GpuyardError
from ...common.process import run
from ...slurm.config import MAIN_FILES
from . import files, services
from .survey import is_foreign

# What slurmd does: nothing; read the files at slurmctld's word; restart before or after slurmctld has them;
# stop now and start after; stop for good; or go on with the old files, because a restart would kill its jobs.
KEEP, RELOAD, BEFORE, AFTER, CYCLE, STOP, DEFER = "keep", "reload", "before", "after", "cycle", "stop", "defer"

_START_SECONDS = 60


@dataclass(frozen=True)
class HostPlan:
    slurmd: str = KEEP
    node: str | None = None
    # Files of this host alone, which win over the cluster's. None removes one.
    own_files: dict[str, str | None] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)
    # How many GPUs `slurmd -G` has to list, or None where it is not to be asked.
    gpus: int | None = None
    from_backup: bool = False
    undoing: bool = False


def validate(host_plan: HostPlan, cluster_files: Mapping[str, str | None]) -> None:
    """Let this node's own slurmd read the files before they replace anything."""
    if host_plan.gpus is None:
        return
    with files.staged(cluster_files) as env:
        outcome = run(["slurmd", "-G", "-N", str(host_plan.node)], env=env)
    output = outcome.stderr + outcome.stdout
    if not outcome.ok:
        raise GpuyardError(
            f"`slurmd -G` refuses the files: {services.faults(output.splitlines()) or outcome.complaint}"
        )
    counts = re.findall(r"Gres Name=gpu Type=\S+ Count=([0-9]+)", output)
    # It exits with 0 even when GPUs are missing, and before 24.11.3 it may print nothing at all.
    if (counts or "Gres Name=" in output) and sum(map(int, counts)) < host_plan.gpus:
        detail = services.faults(output.splitlines()) or output.strip()[-400:]
        raise GpuyardError(f"`slurmd -G` finds {sum(map(int, counts))} of {host_plan.gpus} GPUs: {detail}")


def install(host_plan: HostPlan, cluster_files: Mapping[str, str | None]) -> bool:
    if host_plan.slurmd not in (KEEP, RELOAD):
        files.write(files.RESTART_OWED, "")
    if host_plan.from_backup:
        written = [*files.put(host_plan.own_files), *(["backup"] if restore_backup() else [])]
    else:
        back_up_foreign_files()
        written = put_files({**cluster_files, **host_plan.own_files}, host_plan.undoing)
    if str(files.CONFIGLESS_DROP_IN) in written or host_plan.slurmd in (BEFORE, AFTER, CYCLE):
        services.systemctl("daemon-reload")
    if host_plan.slurmd in (STOP, CYCLE):
        services.systemctl("stop", "slurmd")
    if host_plan.slurmd == STOP:
        services.systemctl("disable", "slurmd")
        files.RESTART_OWED.unlink()
    if host_plan.slurmd == BEFORE:
        _restart(host_plan)
    return bool(written) or host_plan.slurmd not in (KEEP, DEFER)


def put_files(wanted: Mapping[str, str | None], undoing: bool) -> list[str]:
    """Keep a copy of each extra file that is replaced, since it may hold the admin's own work.

    A rollback puts that back in place of a file that it would delete, and keeps what it undoes as NAME.refused.
    """
    extra = {name: text for name, text in wanted.items() if name not in MAIN_FILES and "/" not in name}
    saved = {name: files.REPLACED / name for name in extra}
    restored = [name for name, text in extra.items() if undoing and text is None and saved[name].exists()]
    for name in files.differing(extra, files.CONF_DIR):
        path, copy = files.CONF_DIR / name, files.REPLACED / (f"{name}.refused" if undoing else name)
        if not path.exists():
            copy.unlink(missing_ok=True)
        elif not (name in restored and path.read_bytes() == saved[name].read_bytes()):
            _copy(path, copy)
    for name in restored:
        _copy(saved[name], files.CONF_DIR / name)
    others = {name: text for name, text in wanted.items() if name not in restored}
    return [*restored, *files.put(others, files.CONF_DIR)]


def _copy(source: Path, target: Path) -> None:
    files.write(target, source.read_bytes(), source.stat().st_mode & 0o777)


def confirm(host_plan: HostPlan, since: float) -> bool:
    """With slurmctld on the new files, see that slurmd is too."""
    if host_plan.slurmd in (STOP, DEFER) or host_plan.node is None:
        return False
    enabled = services.enable("slurmd")
    if host_plan.slurmd == KEEP:
        return enabled
    if host_plan.slurmd in (AFTER, CYCLE):
        _restart(host_plan)
    if host_plan.slurmd == RELOAD:
        # slurmctld's word arrives after `scontrol reconfigure` has returned.
        time.sleep(1)
    deadline = time.monotonic() + _START_SECONDS
    while services.is_active("slurmd") and time.monotonic() < deadline:
        if run(["scontrol", "show", "slurmd"], timeout=2).stdout.strip():
            # From 23.11 a slurmd whose successor fails lives on with the old files.
            if host_plan.slurmd == RELOAD and "fatal: " in services.complaint("slurmd", since):
                break
            files.RESTART_OWED.unlink(missing_ok=True)
            return enabled or host_plan.slurmd in (AFTER, CYCLE)
        time.sleep(0.2)
    raise GpuyardError(f"slurmd does not run on the files: {services.complaint('slurmd', since)}")


def _restart(host_plan: HostPlan) -> None:
    missing = [path for path in host_plan.devices if not os.path.exists(path)]
    if missing:
        raise GpuyardError(f"{missing[0]} has just gone, so slurmd would not come back. It was left running.")
    services.restart("slurmd")


def back_up_foreign_files() -> None:
    if not is_foreign(files.CONF_DIR / "slurm.conf"):
        return
    if files.TAKEOVER_BACKUP.exists():
        files.TAKEOVER_BACKUP.rename(f"{files.TAKEOVER_BACKUP}.{time.time_ns()}")
    partial = files.TAKEOVER_BACKUP.with_suffix(".partial")
    partial.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in files.CONF_DIR.iterdir():
        # What only its owner may read is a key or a password: it is never replaced, so it needs no copy.
        if path.is_file() and (path.name in MAIN_FILES or path.stat().st_mode & 0o004):
            shutil.copy2(path, partial)
    partial.rename(files.TAKEOVER_BACKUP)


def restore_backup() -> bool:
    if is_foreign(files.CONF_DIR / "slurm.conf"):
        return False
    files.put(dict.fromkeys(MAIN_FILES))
    for path in files.TAKEOVER_BACKUP.glob("*"):
        _copy(path, files.CONF_DIR / path.name)
    return True
