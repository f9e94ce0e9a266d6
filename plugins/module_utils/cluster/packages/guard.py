"""Whether a transaction would remove or replace the site's software. Pure."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ...slurm.release import parse_release
from .manager import Transaction
from .series import series_of, slurm_in


@dataclass(frozen=True)
class Slurm:
    """The Slurm that a host has. One that was built from source has no package."""

    version: str
    program: str
    package: str = ""
    package_version: str = ""

    def __str__(self) -> str:
        origin = f"from the package {self.package}" if self.package else f"{self.program}, from no package"
        return f"Slurm {self.package_version or self.version} ({origin})"


@dataclass(frozen=True)
class Installed:
    """What has to stay on a host."""

    family: str
    slurm: Slurm | None = None
    # The path of a munged that no package owns.
    own_munged: str = ""


def objection(transaction: Transaction, installed: Installed, replaces: Collection[str] = ()) -> str | None:
    """Return what is wrong with it and the way out, as words that follow "installing X"."""
    slurm = installed.slurm
    if removed := [name for name in transaction.removed if name not in replaces]:
        is_slurm = slurm is not None and slurm.package in removed
        way_out = _name_its_own(slurm) if slurm and is_slurm else "Remove or replace them yourself, and run again."
        return f"would remove {', '.join(removed)}. {way_out}"
    if installed.own_munged and "munge" in transaction.added:
        return (
            f"would put the package munge beside {installed.own_munged}, which is from no package. "
            "Replace that munge with the package, or install a Slurm that was built for it."
        )
    if slurm is None:
        return None
    for name, version in transaction.changed.items():
        if slurm_in(name, version) or name == slurm.package:
            return (
                f"would change the installed {slurm} to {version}, and site.yml never changes Slurm's version. "
                "Offer packages of the installed version in a repository, or upgrade this host's Slurm yourself first."
            )
    for name, version in transaction.added.items():
        if (brought := slurm_in(name, version)) and not _fits(name, brought, slurm, installed.family):
            return f"would put {name} {version} beside the installed {slurm}. {_name_its_own(slurm)}"
    return None


def _fits(name: str, version: str, slurm: Slurm, family: str) -> bool:
    same_series = series_of(name, family) == series_of(slurm.package, family)
    return bool(slurm.package) and same_series and parse_release(version) == parse_release(slurm.version)


def _name_its_own(slurm: Slurm) -> str:
    if not slurm.package:
        return "Name no package that is or needs a Slurm, and install what is missing from the same build."
    return f"Use only packages that were made for {slurm.package} {slurm.package_version}."
