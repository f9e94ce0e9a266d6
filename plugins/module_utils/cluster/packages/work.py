"""Turn a host's unmet needs into the packages that fit the Slurm it has, for the plan and for the roles."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...common.errors import GpuyardError
from ..host import software
from .installer import EPEL, Installer
from .manager import Request, Transaction
from .needs import Need, Wanted, programs_of
from .series import OF_DISTRIBUTION, SERIES, series_of, slurm_in

# Debian's time daemons exclude each other. gpuyard_clock asks for chrony, and yields to a timesyncd that is configured.
_REPLACED_BY_CHRONY = "systemd-timesyncd"
_WITHOUT_GUARD = " To do without pam_slurm_adopt, set gpuyard_ssh_guard: false."


class Work:
    """Raises if a piece of Slurm is missing that no package can give."""

    def __init__(self, wanted: Wanted, needs: Sequence[Need]) -> None:
        self.wanted, self.installer = wanted, Installer(wanted.family)
        self.slurm, manager = self.installer.installed.slurm, self.installer.manager
        self._series, unfinished = self._choose_series(), manager.unfinished()
        listed = [(need, name) for need in needs for name in self._packages_of(need)]
        listed = [(need, name) for need, name in listed if not need.met or name in unfinished]
        absent = manager.absent(list(dict.fromkeys(name for _, name in listed)))
        self.names = absent
        self.by_owner: dict[str, list[str]] = {}
        for need, name in listed:
            if name in absent:
                self.by_owner.setdefault(need.owner, []).append(name)
        self._of_slurm = list(dict.fromkeys(name for need, name in listed if need.piece and name in absent))
        self._named = [name for name in absent if any(name in names for names in wanted.named.values())]
        replaces = [_REPLACED_BY_CHRONY] if "chrony" in absent and manager.version(_REPLACED_BY_CHRONY) else []
        self._request = Request(absent, replaces=replaces)
        needs_epel = wanted.family == "el" and not self.slurm and self._series == OF_DISTRIBUTION["el"]
        self._from_epel = self._of_slurm if needs_epel and manager.absent([EPEL]) else []

    def foresee(self, offered: str | None) -> tuple[str, str | None]:
        """Return the plan's step, and the version of Slurm that a bare host gets, if that is known."""
        is_risky = bool(self._named or (self._of_slurm and (self.slurm or self.installer.installed.own_munged)))
        if self._from_epel:
            # Until EPEL is added, dnf may know no Slurm.
            manager = self.installer.manager
            known = manager.has_lists() and not manager.simulate(Request(self._from_epel)).problem
            if not known:
                return self._step(self._of_slurm, offered, " from EPEL, if no other repository has it"), offered
        found = self.installer.foresee(self._request, self._advice(), is_risky) or Transaction()
        brought = {name: version for name, each in found.added.items() if (version := slurm_in(name, each))}
        version = next(iter(brought.values()), self.slurm.version if self.slurm else offered)
        of_slurm = [name for name in self.names if name in self._of_slurm or name.partition("=")[0] in brought]
        step = self._step(of_slurm, version if brought or of_slurm else None)
        changed = ", ".join(f"{name} to {new}" for name, new in sorted(found.changed.items()))
        return (f"{step}; that changes the installed {changed}" if changed else step), version

    def carry_out(self) -> None:
        self.installer.install(self._request, self._advice(), self._from_epel)

    def _step(self, of_slurm: Sequence[str], version: str | None, origin: str = "") -> str:
        number = re.sub(r"[-+~].*", "", version or "")
        slurm = f"Slurm {number}".strip() + (f" ({', '.join(of_slurm)}){origin}" if of_slurm else "")
        others = [name for name in self.names if name not in of_slurm]
        step = f"install {', '.join([slurm, *others] if of_slurm or version else others)}"
        return f"{step}; chrony replaces {_REPLACED_BY_CHRONY}" if self._request.replaces else step

    def _advice(self) -> str:
        if self.slurm and self._of_slurm:
            offer = "Offer the same build's packages in a repository, or install them."
            return f"This host has {self.slurm}. {offer}{_WITHOUT_GUARD * ('ssh_guard' in self.by_owner)}"
        return (
            "Check slurm_packages and this host's repositories." if self._named else "Check this host's repositories."
        )

    def _choose_series(self) -> str | None:
        family = self.wanted.family
        if self.slurm:
            return series_of(self.slurm.package, family)
        named = [name.partition("=")[0] for group in self.wanted.groups for name in self.wanted.named.get(group, ())]
        return next(filter(None, (series_of(name, family) for name in named)), OF_DISTRIBUTION[family])

    def _packages_of(self, need: Need) -> Sequence[str]:
        if not need.piece:
            return need.packages
        package = SERIES.get(self._series or "", {}).get(need.piece)
        is_plugin, named = need.piece.endswith(".so"), self.wanted.named.get("compute", ())
        if is_plugin and self.installer.manager.absent(named):
            # The site's packages may bring the plugin. One is added only where they are of a known series.
            known = {series_of(name.partition("=")[0], self.wanted.family) for name in named}
            return [package] if package and (self.slurm or self._series in known) else []
        if package or need.met or not self.slurm:
            return [package] if package else []
        key = "compute" if is_plugin else need.owner
        name_it = f", or name its package in slurm_packages.{key}" if self.slurm.package else ""
        raise GpuyardError(
            f"{need.piece} is missing from the installed {self.slurm}, and gpuyard installs no other Slurm beside it. "
            f"Install {need.piece} from the same build{name_it}.{_WITHOUT_GUARD * (need.owner == 'ssh_guard')}"
        )


def require_programs(wanted: Wanted) -> None:
    """Refuse packages that are all installed and yet leave a group without its programs."""
    for group in wanted.groups:
        if lacking := [name for name in programs_of(group) if not software.find(name)]:
            fix = (
                f"Add its package to slurm_packages.{group}." if group in wanted.named else "Install its package again."
            )
            raise GpuyardError(f"{lacking[0]} is missing, although the packages for {group} are installed. {fix}")
