"""Whether the roles can work with the Slurm, munge and database that the site has installed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ...common.process import run
from ...slurm.release import parse_release
from ..host import files, munge_key, services, software
from .needs import DAEMONS, Wanted

_USUAL_DATABASES = {"information_schema", "mysql", "performance_schema", "slurm_acct_db", "sys", "test"}
_NO_DATABASE = "Put another host in slurm_database, or leave that group empty and run slurmdbd yourself."


def faults(wanted: Wanted) -> list[str]:
    return [*_slurm(), *_units(wanted), *_munge(), *(_database() if "database" in wanted.groups else ())]


def other_databases() -> list[str] | None:
    """Return what else a running MariaDB holds beside Slurm's database, or None if root cannot log in."""
    if not services.is_active("mariadb"):
        return []
    shown = run(["mariadb", "--batch", "--skip-column-names", "--execute=SHOW DATABASES"])
    names = {name for name in shown.stdout.splitlines() if not name.startswith("#")}
    return sorted(names - _USUAL_DATABASES) if shown.ok else None


def _slurm() -> Iterator[str]:
    programs = [path for name in software.SLURM_PROGRAMS for path in software.find_all(name)]
    if not programs and (program := software.slurm_elsewhere()):
        prefix = Path(program).parents[1]
        yield (
            f"Slurm is installed in {prefix}, where services do not look for programs, and gpuyard installs no second "
            f"one. Link it in: `ln -s {prefix}/bin/* /usr/local/bin/; ln -s {prefix}/sbin/* /usr/local/sbin/`."
        )
    # Programs below one prefix are from one build.
    builds = {Path(path).resolve().parents[1]: path for path in reversed(programs)}
    versions = {path: software.slurm_version(path) for path in builds.values()} if len(builds) > 1 else {}
    if len({parse_release(version) for version in versions.values() if version}) > 1:
        both = " and ".join(f"{version} ({path})" for path, version in sorted(versions.items()))
        yield f"it has two Slurms, {both}, and the PATH decides which one runs. Remove one of them."
    folders = _built_in_folders(programs[0]) if programs else []
    if folders and not any(_is_same(folder, files.CONF_DIR) for folder in folders):
        yield (
            f"{programs[0]} reads its configuration from {folders[0]}, and gpuyard writes to {files.CONF_DIR}. Build "
            f"Slurm with --sysconfdir={files.CONF_DIR}, or move that folder's files there and make it a link to it."
        )


def _built_in_folders(program: str) -> list[str]:
    """Slurm has no option that prints its sysconfdir, but its library holds the path of slurm.conf."""
    linked = re.findall(r"=> (/\S*/libslurm\S*)", run(["ldd", program]).stdout)
    found = re.findall(rb"\0(/[\w./+-]+)/slurm\.conf(?=\0)", Path(linked[0] if linked else program).read_bytes())
    return [folder.decode() for folder in found if folder.decode() != str(files.CONFIGLESS_DIR)]


def _units(wanted: Wanted) -> Iterator[str]:
    programs = {"munge": "munged", **{DAEMONS[group]: DAEMONS[group] for group in wanted.groups if group in DAEMONS}}
    for unit, name in programs.items():
        if (program := software.find(name)) and not software.has_unit(unit):
            yield f"{program} has no {unit}.service. Copy that file from its build to /etc/systemd/system."


def _munge() -> Iterator[str]:
    program = software.find("munged")
    key = re.search(r"--key-file.*\[(/.+)\]", run([program, "--help"]).stdout) if program else None
    if key and not _is_same(key[1], munge_key.KEY):
        yield (
            f"{program} reads its key from {key[1]}, and gpuyard keeps it in {munge_key.KEY}. Build munge with "
            f"--sysconfdir=/etc, or move the key to {munge_key.KEY.parent} and make its folder a link to that one."
        )


def _database() -> Iterator[str]:
    if (mysqld := software.find("mysqld")) and not software.find("mariadbd"):
        yield f"it has MySQL or an old MariaDB ({mysqld}), which installing MariaDB would replace. {_NO_DATABASE}"
    elif other_databases() is None:
        yield f"root cannot log in to its MariaDB. Put the password in /root/.my.cnf. {_NO_DATABASE}"


def _is_same(one: str, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)
