"""Which packages a change of the driver installs and removes, and what speaks against it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import GpuyardError
from ..host import files, software
from . import kernels, keys, secure_boot, vendors
from .apt import Apt, AptSource
from .dnf import Dnf, DnfSource
from .installing import Request, Transaction

if TYPE_CHECKING:
    from .state import State


def repository_of(state: State) -> vendors.Repository:
    """Raises on a system for which no packages are known."""
    release = re.search(r'^VERSION_ID="?([0-9.]+)', files.read_text(Path("/etc/os-release")) or "", re.M)
    return vendors.repository_of(state.wish, software.system()[1], release[1] if release else "", os.uname().machine)


def unloadable(state: State) -> str:
    """Why the kernel would refuse the module that the host is about to get."""
    builds = bool(state.wrong_driver or state.bare_kernel)
    # The machine that bakes an image says nothing of those that will run it.
    if state.wish.baking or not (builds or (state.has_dkms and state.wrong_module)):
        return ""
    why = secure_boot.obstacle(Path(state.wish.root), software.system()[1], "".join(kernels.in_use()[-1:]), builds)
    return why and f"gpuyard_driver: {why}"


def preview(state: State, tool: Apt | Dnf) -> list[str]:
    """Return the change as the plan's phrases, or raise what stops it. Changes nothing on the host."""
    repository = repository_of(state)
    if why := unloadable(state):
        raise GpuyardError(why)
    if not state.wrong_packages:
        return []
    if missing := tool.prerequisite(repository, builds=bool(state.wrong_driver)):
        if not state.awaited:
            raise GpuyardError(f"gpuyard_driver: {state.wish.version} needs {missing}. Install that first.")
        return [f"install the driver {state.wish.version}, whose packages can be listed only once {missing} is there."]
    with planned(state, tool) as (_, _, transaction):
        installs = ", ".join(f"{name} {version}" for name, version in sorted(transaction.installs.items()))
        removes = ", ".join(sorted(transaction.removes))
    return [f"{verb} {names}." for verb, names in (("install", installs), ("remove", removes)) if names]


@contextlib.contextmanager
def planned(state: State, tool: Apt | Dnf) -> Iterator[tuple[AptSource | DnfSource, Request, Transaction]]:
    """Ask the package manager what it would do, and refuse to remove anything but the driver that is replaced."""
    repository = repository_of(state)
    with tool.source(repository, lambda: state.wish.key or keys.fetch(repository)) as source:
        request = request_for(state, software.system()[1], source.offered, tool.build_tools())
        transaction = source.simulate(request)
        # A module that failed to build is half installed, and must not bar the way back.
        broken = set(filter(vendors.is_vendors, transaction.removes)) - tool.installed().keys()
        if others := sorted(set(transaction.removes) - {*replaceable(state), *broken}):
            raise GpuyardError(
                f"gpuyard_driver: {tool.name} would remove {', '.join(others)} to install {state.wish.version}, and "
                "only the old driver's packages may go. No package was changed. Remove or replace them yourself."
            )
        yield source, request, transaction


def replaceable(state: State) -> list[str]:
    """A module that is right stays, so a signed one is not swapped for DKMS's just to add a tool."""
    if state.wrong_driver:
        return sorted(filter(vendors.is_driver_proper, state.packages))
    managers = filter(vendors.is_fabric_manager, state.packages if state.switches != "none" else ())
    return sorted(name for name in managers if vendors.upstream(state.packages[name]) != state.wish.version)


def request_for(state: State, system: str, offered: Mapping[str, Sequence[str]], tools: Sequence[str]) -> Request:
    """`tools` are what DKMS still needs to build a module."""
    wish, pins = state.wish, vendors.of_version(state.wish, offered)
    wanted = vendors.choose(wish, system, state.switches, offered, None if state.wrong_driver else state.packages)
    rest = [name for name in replaceable(state) if name not in wanted]
    follow = {name: pins[name] for name in rest if name in pins and not vendors.is_module(name)}
    core = (vendors.is_module, vendors.is_library, vendors.is_fabric_manager)
    old = [name for name in rest if name not in follow and any(is_kind(name) for is_kind in core)]
    builds = bool(state.wrong_driver) or state.has_dkms
    companions = (name for name in state.packages if not vendors.is_driver_proper(name))
    # Headers may draw in a kernel, which then gets its module.
    kernel_holds = state.ours - state.packages.keys() if builds else ()
    return Request(
        wanted={**dict.fromkeys(tools if builds else (), ""), **follow, **wanted},
        unwanted=old,
        pins=pins if state.wrong_driver else {name: version for name, version in wanted.items() if version},
        released=sorted(state.held & {*replaceable(state), *companions, *kernel_holds}),
        frees_kernel=builds,
    )
