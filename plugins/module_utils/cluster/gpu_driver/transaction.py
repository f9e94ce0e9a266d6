"""Ask the package manager what a change of driver would do, judge that, and carry it out."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import GpuyardError
from ..host import software
from ..packages.installer import manager_of
from ..packages.manager import Request, Transaction, last_output
from . import keys, vendors
from .apt import Apt
from .apt_source import AptSource
from .change import change_for, replaceable, repository_of, unloadable
from .dnf import Dnf
from .dnf_source import DnfSource
from .installing import Change, install_plainly
from .state import State


@dataclass(frozen=True)
class Planned:
    source: AptSource | DnfSource
    change: Change
    foreseen: Transaction

    def carry_out(self) -> None:
        outcome = self.source.carry_out(self.change, self.foreseen)
        if not outcome.ok:
            raise GpuyardError(
                f"gpuyard_driver: {self.source.name} failed:\n{last_output(outcome)}\n"
                "A module that does not build leaves its log in /var/lib/dkms."
            )


def preview(state: State, tool: Apt | Dnf) -> list[str]:
    """Return the change as the plan's phrases, or raise what stops it. Changes nothing on the host."""
    repository_of(state)
    if why := unloadable(state):
        raise GpuyardError(why)
    if not state.wrong_packages:
        return []
    if missing := _prerequisite(state, tool):
        if not state.awaited:
            raise GpuyardError(
                f"gpuyard_driver: {state.desired.version} needs the package {missing}. Install that first."
            )
        return [
            f"install {missing}, and then the driver {state.desired.version}, whose packages cannot be listed sooner."
        ]
    with planned(state, tool) as plan:
        coming = sorted({**plan.foreseen.added, **plan.foreseen.changed}.items())
        names = {"install": [f"{name} {version}" for name, version in coming], "remove": plan.foreseen.removed}
    return [f"{verb} {', '.join(each)}." for verb, each in names.items() if each]


def prepare(state: State, tool: Apt | Dnf) -> None:
    if missing := _prerequisite(state, tool):
        install_plainly(software.system()[0], missing)


@contextlib.contextmanager
def planned(state: State, tool: Apt | Dnf) -> Iterator[Planned]:
    """Refuses to remove anything but the driver that is replaced."""
    repository, version = repository_of(state), state.desired.version
    with tempfile.TemporaryDirectory(prefix="gpuyard-", dir="/var/tmp") as folder:
        kind = AptSource if isinstance(tool, Apt) else DnfSource
        source = kind(Path(folder), repository, lambda: state.desired.key or keys.fetch(repository))
        change = change_for(state, software.system()[1], source.offered, tool.build_tools())
        foreseen = source.foresee(change)
        if foreseen.problem:
            dead = "; ".join(f"{name}: {why}" for name, why in source.dead.items())
            raise GpuyardError(
                f"gpuyard_driver: {f'a package server does not answer ({dead}), and ' if dead else ''}{source.name} "
                f"cannot install {version}: {foreseen.problem.rstrip('.')}. No package was changed. "
                + ("Give this host a mirror or a proxy that it reaches." if dead else source.advice)
            )
        # A module that failed to build is half installed, and must not bar the way back.
        broken = filter(vendors.is_vendors, source.unfinished())
        if others := sorted(set(foreseen.removed) - {*replaceable(state), *broken}):
            raise GpuyardError(
                f"gpuyard_driver: {source.name} would remove {', '.join(others)} to install {version}, and only the "
                "old driver's packages may go. No package was changed. Remove or replace them yourself."
            )
        yield Planned(source, change, foreseen)


def _prerequisite(state: State, tool: Apt | Dnf) -> str:
    """The package that a bare host has to get before its package manager can say what it would do."""
    installed = tool.installed()
    if isinstance(tool, Apt):
        needed = repository_of(state).url.startswith("https:") and "ca-certificates" not in installed
        return "ca-certificates" if needed else ""
    if not state.wrong_driver or {"dkms", "epel-release"} & installed.keys():
        return ""
    # It is in EPEL, which site.yml adds only after its plan.
    system = manager_of("el")
    system.refresh()
    return "dkms" if system.simulate(Request(["dkms"])).problem else ""
