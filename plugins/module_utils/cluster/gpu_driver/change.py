"""What a change of the driver asks of the package manager, and what speaks against it beforehand."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..host import files, software
from . import kernels, secure_boot, vendors
from .installing import Change
from .state import State


def repository_of(state: State) -> vendors.Repository:
    """Raises on a system for which no packages are known."""
    release = re.search(r'^VERSION_ID="?([0-9.]+)', files.read_text(Path("/etc/os-release")) or "", re.M)
    return vendors.repository_of(state.desired, software.system()[1], release[1] if release else "", os.uname().machine)


def unloadable(state: State) -> str:
    """Why the kernel would refuse the module that the host is about to get."""
    builds = bool(state.wrong_driver or state.bare_kernel)
    # The machine that bakes an image says nothing of those that will run it.
    if state.desired.baking or not (builds or (state.has_dkms and state.wrong_module)):
        return ""
    why = secure_boot.obstacle(Path(state.desired.root), software.system()[1], "".join(kernels.in_use()[-1:]), builds)
    return why and f"gpuyard_driver: {why}"


def replaceable(state: State) -> list[str]:
    """A module that is right stays, so a signed one is not swapped for DKMS's just to add a tool."""
    if state.wrong_driver:
        return sorted(filter(vendors.is_driver_proper, state.packages))
    managers = filter(vendors.is_fabric_manager, state.packages if state.switches != "none" else ())
    return sorted(name for name in managers if vendors.upstream(state.packages[name]) != state.desired.version)


def change_for(state: State, system: str, offered: Mapping[str, Sequence[str]], tools: Sequence[str]) -> Change:
    """`tools` are what DKMS still needs to build a module."""
    desired, pins = state.desired, vendors.of_version(state.desired, offered)
    wanted = vendors.choose(desired, system, state.switches, offered, None if state.wrong_driver else state.packages)
    rest = [name for name in replaceable(state) if name not in wanted]
    follow = {name: pins[name] for name in rest if name in pins and not vendors.is_module(name)}
    core = (vendors.is_module, vendors.is_library, vendors.is_fabric_manager)
    old = [name for name in rest if name not in follow and any(is_kind(name) for is_kind in core)]
    builds = bool(state.wrong_driver) or state.has_dkms
    companions = (name for name in state.packages if not vendors.is_driver_proper(name))
    # Headers may draw in a kernel, which then gets its module.
    kernel_holds = state.ours - state.packages.keys() if builds else ()
    return Change(
        wanted={**dict.fromkeys(tools if builds else (), ""), **follow, **wanted},
        unwanted=old,
        pins=pins if state.wrong_driver else {name: version for name, version in wanted.items() if version},
        released=sorted(state.held & {*replaceable(state), *companions, *kernel_holds}),
        frees_kernel=builds,
    )
