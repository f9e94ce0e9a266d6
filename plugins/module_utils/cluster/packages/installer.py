"""The one way in which packages get onto a host: simulate, judge, and only then install."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace

from ...common.errors import GpuyardError
from ..host import software
from .guard import Installed, Slurm, objection
from .manager import Manager, Request, Transaction, last_output
from .series import slurm_in

EPEL = "epel-release"


def manager_of(family: str, lists: str = "") -> Manager:
    if family == "debian":
        from .apt import Apt

        return Apt(lists)
    from .dnf import Dnf

    return Dnf(lists)


class Installer:
    def __init__(self, family: str) -> None:
        self.manager = manager_of(family)
        munged = software.find("munged")
        own_munged = munged if munged and not self.manager.owner(os.path.realpath(munged)) else ""
        self.installed = Installed(family, self._slurm(), own_munged)

    def foresee(self, request: Request, advice: str, fetch: bool) -> Transaction | None:
        """Return what the request would do, or raise what `install` would. Nothing changes, not even the lists.

        A host without lists gives None, unless it is worth a `fetch`.
        """
        if self.manager.has_lists():
            try:
                return self._check(self.manager, request, advice)
            except GpuyardError:
                # Lists that are out of date are no reason to refuse.
                fetch = True
        if not fetch:
            return None
        with tempfile.TemporaryDirectory(prefix="gpuyard-lists-", dir="/var/tmp") as folder:
            # apt downloads as a user of its own.
            os.chmod(folder, 0o755)
            fresh = manager_of(self.installed.family, folder)
            fresh.refresh()
            return self._check(fresh, request, advice)

    def install(self, request: Request, advice: str, from_epel: Sequence[str] = (), extras: Sequence[str] = ()) -> None:
        """EPEL is added if no repository has those `from_epel`. `extras` are taken along where they are offered."""
        self.manager.refresh()
        if from_epel and self.manager.absent([EPEL]) and self.manager.simulate(Request(from_epel)).problem:
            self._carry_out(Request([EPEL]), f"EPEL has {from_epel[0]}. On RHEL, install {EPEL} yourself.")
            self.manager.refresh()
        offered = [name for name in self.manager.absent(extras) if self._can_be_had(name)]
        self._carry_out(replace(request, names=[*request.names, *offered]), advice)

    def _can_be_had(self, name: str) -> bool:
        manager, request = self.manager, Request([name])
        is_cut_off = manager.dead and (manager.simulate(request).problem or manager.needs_dead_source(request))
        return not is_cut_off and bool(software.candidate(name))

    def _carry_out(self, request: Request, advice: str) -> None:
        self._check(self.manager, request, advice)
        outcome = self.manager.install(self._pinned(request))
        if not outcome.ok:
            said = f"{self.manager.name} could not install {_listed(request)}:\n{last_output(outcome)}"
            raise GpuyardError(f"{said}\n{advice}")

    def _check(self, manager: Manager, request: Request, advice: str) -> Transaction:
        transaction, what = manager.simulate(self._pinned(request)), _listed(request)
        # What holds Slurm at its version also hides why there is no way.
        unpinned = manager.simulate(request) if transaction.problem and self.installed.slurm else transaction
        if why := objection(unpinned, self.installed, request.replaces):
            raise GpuyardError(f"installing {what} {why}")
        if manager.dead and (transaction.problem or manager.needs_dead_source(self._pinned(request))):
            dead = "; ".join(f"{source}: {reason}" for source, reason in manager.dead.items())
            also = f" Without it, {manager.name} says: {transaction.problem}." if transaction.problem else ""
            raise GpuyardError(
                f"a package server does not answer ({dead}), so {what} cannot be installed.{also} "
                "Give this host a mirror or a proxy that it reaches, or start it from a baked image."
            )
        if transaction.problem:
            raise GpuyardError(f"{manager.name} cannot install {what}: {transaction.problem.rstrip('.')}. {advice}")
        return transaction

    def _pinned(self, request: Request) -> Request:
        slurm = self.installed.slurm
        return replace(request, slurm_version=slurm.package_version if slurm else "")

    def _slurm(self) -> Slurm | None:
        program = next(filter(None, map(software.find, software.SLURM_PROGRAMS)), None) or software.slurm_elsewhere()
        if program is None:
            return None
        package, package_version = self.manager.owner(os.path.realpath(program)) or ("", "")
        # A package that is only unpacked may lack a library, and then its programs do not run.
        version = software.slurm_version(program) or slurm_in(package, package_version)
        if version is None:
            raise GpuyardError(f"`{program} -V` gives no version, so this Slurm does not run. Repair or remove it.")
        return Slurm(version, program, package, package_version)


def _listed(request: Request) -> str:
    return ", ".join([*request.names, *["the package files"] * bool(request.files)])
