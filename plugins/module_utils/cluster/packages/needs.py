"""What the groups and features of a host need. Files decide whether it is there, whoever installed them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...common.errors import GpuyardError
from ..host import software

DAEMONS = {"controller": "slurmctld", "compute": "slurmd", "database": "slurmdbd"}
# MLNX_OFED, DOCA and AWS's EFA installer bring their own builds of the RDMA packages, which the system's would break.
_VENDOR_RDMA = ("/usr/bin/ofed_info", "/etc/infiniband/openib.conf", "/opt/mellanox/doca", "/opt/amazon/efa")


@dataclass(frozen=True)
class Wanted:
    family: str
    groups: Sequence[str]
    # slurm_packages.
    named: Mapping[str, Sequence[str]]
    # The names of the features that are on, and the settings of those whose packages depend on them.
    features: Sequence[str]
    details: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # Slurm's GPU plugins that are absent and have a package.
    plugins: Sequence[str] = ()
    baking: bool = False


@dataclass(frozen=True)
class Need:
    owner: str
    # None where only the package manager can tell.
    met: bool | None
    packages: Sequence[str] = ()
    # A program or plugin of Slurm, whose package depends on where the rest of Slurm is from.
    piece: str = ""


def needs_of(wanted: Wanted) -> list[Need]:
    return [*_of_slurm(wanted), *_tools(wanted), *_of_features(wanted)]


def _of_slurm(wanted: Wanted) -> Iterator[Need]:
    if "munge" in wanted.named:
        yield Need("munge", None, wanted.named["munge"])
    else:
        yield _program("munge", "munged", "munge")
    for group in wanted.groups:
        if group in wanted.named:
            yield Need(group, None, wanted.named[group])
        else:
            yield from (Need(group, bool(software.find(name)), piece=name) for name in programs_of(group))
    yield from (Need("compute", False, piece=f"gpu_{plugin}.so") for plugin in wanted.plugins)
    if "ssh_guard" in wanted.features:
        yield Need("ssh_guard", software.has_pam_slurm_adopt(), piece="pam_slurm_adopt.so")


def programs_of(group: str) -> list[str]:
    return [DAEMONS[group], "sinfo"] if group in DAEMONS else ["sinfo"]


def _tools(wanted: Wanted) -> Iterator[Need]:
    yield from (_program(group, "logrotate", "logrotate") for group in wanted.groups if group in DAEMONS)
    if "compute" in wanted.groups:
        yield _program("compute", "lspci", "pciutils")
        yield _program("compute", "lshw", "lshw")
    if "database" in wanted.groups:
        yield Need("mariadb", bool(software.find("mariadbd")) and software.has_unit("mariadb"), ["mariadb-server"])


def _of_features(wanted: Wanted) -> Iterator[Need]:
    is_debian, details = wanted.family == "debian", wanted.details
    if "clock" in wanted.features:
        procps = "procps" if is_debian else "procps-ng"
        needs = [_program("clock", "chronyd", "chrony"), _program("clock", "pgrep", procps)]
        if all(need.met for need in needs) or not _clock_is_kept(wanted):
            yield from needs
    if home := details.get("shared_home"):
        package = ("nfs-kernel-server" if home["serves"] else "nfs-common") if is_debian else "nfs-utils"
        need = _program("shared_home", "exportfs" if home["serves"] else "mount.nfs", package)
        if need.met or wanted.baking or not _home_is_kept(home):
            yield need
    if "fabric" in details and not any(map(os.path.exists, _VENDOR_RDMA)):
        yield Need("fabric", None, details["fabric"]["packages"][wanted.family])
    if "login_tools" in details:
        lacking = details["login_tools"]["lacking"]
        # EL9's own python3 is 3.9.
        el = ["python3.12", *["python3.12-pip"] * bool(lacking)]
        yield Need("login_tools", None, ["python3", *lacking.values()] if is_debian else el)
    if "gpu_driver" in wanted.features and "compute" in wanted.groups and not is_debian:
        # The driver needs dkms, which is in EPEL.
        has_dkms = bool(software.find("dkms")) or os.path.exists("/etc/yum.repos.d/epel.repo")
        yield Need("gpu_driver", has_dkms, ["epel-release"])


def _program(owner: str, program: str, package: str) -> Need:
    return Need(owner, bool(software.find(program)), [package])


def _clock_is_kept(wanted: Wanted) -> bool:
    from .. import clock

    return bool(clock.kept_by_others(wanted.family, wanted.baking))


def _home_is_kept(settings: Mapping[str, Any]) -> bool:
    from .. import shared_home

    # The role says why a home cannot be mounted, and then it needs no package.
    with suppress(GpuyardError):
        return bool(shared_home.kept_by_others(settings["path"], settings["source"], settings["serves"]))
    return True
