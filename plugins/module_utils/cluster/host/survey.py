"""Everything that planning needs to know of one host, read in one call."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import pwd
import re
import shutil
import socket
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...hardware.detect import detect
from ...hardware.model import Hardware
from ...hardware.snapshot import take_snapshot
from ...slurm.config import MAIN_FILES
from ...slurm.gres import AUTODETECT_PLUGINS
from ..proof.settings import PROOF_USER
from . import applied_state, files, munge_key, services, software
from .scripts import obstacle_of

_DEVICE_PATTERNS = ("/dev/nvidia[0-9]*", "/dev/nvidia-caps/*", "/dev/dri/renderD*")


@dataclass(frozen=True)
class Survey:
    hostname: str
    clock: float = 0
    family: str = "debian"
    system: str = ""
    has_systemd: bool = True
    memory_mib: int = 0
    slurm_version: str | None = None
    offered_version: str | None = None
    # Whether srun can load PMIx, where that is known.
    pmix: bool | None = None
    scontrol: str = "/usr/bin/scontrol"
    slurm_ids: list[int] | None = None
    proof_ids: list[int] | None = None
    local_users: dict[str, int] = field(default_factory=dict)
    key: str | None = None
    units: dict[str, list[str]] = field(default_factory=dict)
    firewalld: bool = False
    # Each name that was asked for, with its address or None.
    resolved: dict[str, str | None] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    # Of the files that a configless slurmd has fetched.
    fetched: dict[str, str] = field(default_factory=dict)
    cluster_name: str | None = None
    # Those of slurm.conf and slurmdbd.conf that someone else wrote.
    foreign: list[str] = field(default_factory=list)
    foreign_gres: str | None = None
    applied: str | None = None
    restart_owed: bool = False
    runs_jobs: bool = False
    in_container: bool = False
    hardware: dict[str, Any] | None = None
    devices: list[str] = field(default_factory=list)
    autodetect: dict[str, list[str]] = field(default_factory=dict)
    # Whose driver gpuyard looks after, whether the roles are about to install it, and whether they have any work on it.
    driver_vendor: str = ""
    driver_awaited: bool = False
    driver_work: bool = False
    # A change that needs a drain and a reboot, and why the driver is left alone.
    driver_pending: str = ""
    driver_note: str = ""
    # What the roles would do here, as phrases that read well after the host's name: what stops the run before any
    # change, the plan's steps, what the admin has to confirm because it would go, and warnings.
    faults: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    removals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # For each script that slurm.conf names or may come to name, why it cannot run, or "".
    scripts: dict[str, str] = field(default_factory=dict)
    # The node's name and accepted hardware, from its own record. Read only where the controller's is lost.
    own_record: dict[str, Any] | None = None
    # The packages that the roles have to install.
    install: dict[str, Any] = field(default_factory=dict)

    def plus(self, **phrases: Sequence[str]) -> Survey:
        """Return it with more faults, steps, removals or warnings."""
        more: dict[str, Any] = {name: [*getattr(self, name), *each] for name, each in phrases.items()}
        return replace(self, **more)

    def runs(self, *units: str) -> bool:
        """Return whether any of these units is active."""
        return any("active" in self.units.get(unit, ()) for unit in units)

    @property
    def runs_slurm(self) -> bool:
        return self.runs_jobs or self.runs("slurmctld", "slurmd", "slurmdbd")


def take_survey(
    resolve: Sequence[str],
    hardware_root: str | None = None,
    devices: Sequence[str] = (),
    autodetect: bool = False,
    ports: bool = False,
    scripts: Sequence[str] = (),
    own_record: bool = False,
) -> Survey:
    """`hardware_root` is None on a host that is no compute node."""
    hardware = read_hardware(hardware_root, ports) if hardware_root else None
    vendors = {gpu.vendor for gpu in hardware.gpus} if hardware and autodetect else set()
    plugins = [plugin for vendor, plugin in AUTODETECT_PLUGINS.items() if vendor in vendors]
    family, system = software.system()
    version = software.installed_slurm()
    units = services.states()
    key = munge_key.read()
    foreign = [name for name in ("slurm.conf", "slurmdbd.conf") if is_foreign(files.CONF_DIR / name)]
    named = re.search(r"^\s*ClusterName\s*=\s*(\S+)", files.read_text(files.CONF_DIR / "slurm.conf") or "", re.I | re.M)
    return Survey(
        hostname=socket.gethostname().partition(".")[0],
        family=family,
        system=system,
        has_systemd=Path("/run/systemd/system").is_dir(),
        memory_mib=_real_memory_mib(),
        slurm_version=version,
        offered_version=None if version else software.offered_slurm(),
        pmix=software.loads_pmix(),
        scontrol=shutil.which("scontrol") or Survey.scontrol,
        slurm_ids=_ids("slurm"),
        proof_ids=_ids(PROOF_USER),
        local_users=_local_users(),
        key=munge_key.fingerprint(key) if key else None,
        units=units,
        firewalld=Path("/run/firewalld").is_dir(),
        resolved=_resolve_all(resolve),
        signatures=_signatures([*files.CONF_DIR.glob("*"), files.NODE_FILE, files.CONFIGLESS_DROP_IN]),
        fetched={name: files.digest(files.read_text(files.CONFIGLESS_DIR / name) or "") for name in MAIN_FILES},
        cluster_name=named[1] if named else None,
        foreign=foreign,
        foreign_gres=files.read_text(files.CONF_DIR / "gres.conf") if "slurm.conf" in foreign else None,
        applied=applied_state.valid_for(units),
        restart_owed=files.RESTART_OWED.exists(),
        runs_jobs=runs_jobs(),
        in_container=in_container(),
        hardware=asdict(hardware) if hardware else None,
        devices=[*(path for each in _DEVICE_PATTERNS for path in glob.glob(each)), *filter(os.path.exists, devices)],
        autodetect={plugin: software.autodetect_support(plugin) for plugin in plugins},
        scripts={path: obstacle_of(path) for path in scripts},
        own_record=_own_record() if own_record else None,
        clock=time.time(),
    )


def read_hardware(root: str, ports: bool = False) -> Hardware:
    hardware = detect(take_snapshot(Path(root), ports=ports))
    if hardware.simulated and hardware.memory_mib:
        # slurmd reports the real machine's memory, and Slurm drains a node that claims more.
        return replace(hardware, memory_mib=min(hardware.memory_mib, _real_memory_mib()))
    return hardware


def is_foreign(path: Path) -> bool:
    return not files.is_ours(files.read_text(path) or "") and not software.is_package_sample(path)


def _own_record() -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        record = json.loads(files.read_text(files.NODE_FILE) or "")
        return {"name": record["name"], "hardware": record["hardware"]}
    return None


def _real_memory_mib() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20


def _signatures(paths: Sequence[Path]) -> dict[str, str]:
    # Keys and passwords live beside slurm.conf, and not even their digests need to travel.
    public = (path for path in paths if path.is_file() and path.stat().st_mode & 0o004)
    return {str(path): files.signature_of(path) or "" for path in public}


def _ids(name: str) -> list[int] | None:
    with contextlib.suppress(KeyError):
        user = pwd.getpwnam(name)
        return [user.pw_uid, user.pw_gid]
    return None


def _local_users() -> dict[str, int]:
    # Only the file: asking a directory service for all its users is slow, and they agree anyway.
    entries = re.findall(r"^([^:\n]+):[^:\n]*:([0-9]+):", files.read_text(Path("/etc/passwd")) or "", re.M)
    return {name: int(uid) for name, uid in entries if 1000 <= int(uid) < 60000}


def _resolve_all(names: Sequence[str]) -> dict[str, str | None]:
    def address(name: str) -> str | None:
        try:
            return str(socket.getaddrinfo(name, None, socket.AF_INET)[0][4][0])
        except (OSError, UnicodeError):
            return None

    with ThreadPoolExecutor(16) as pool:
        return dict(zip(names, pool.map(address, names)))


def in_container() -> bool:
    return any(map(os.path.exists, ("/run/systemd/container", "/.dockerenv", "/run/.containerenv")))


def runs_jobs() -> bool:
    # With cgroup v2 one slurmstepd ("infinity") stays for good; those of jobs show the job's id.
    lines = (files.read_text(Path(path)) or "" for path in glob.glob("/proc/[0-9]*/cmdline"))
    return any(re.match(r"slurmstepd: \[[0-9]", line) for line in lines)
