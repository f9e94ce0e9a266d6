"""What apt and dnf share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...common.errors import GpuyardError
from ...common.process import run

# DKMS builds the module once for each kernel.
SECONDS = 3600
# How long a server may stay silent.
SILENCE_SECONDS = 15


@dataclass(frozen=True)
class Change:
    # Each with its version or, for the newest, "".
    wanted: dict[str, str]
    unwanted: list[str]
    # The versions for whatever `wanted` draws in.
    pins: dict[str, str]
    # The holds that are lifted for it.
    released: list[str]
    frees_kernel: bool


def out_of_reach(tool: str, url: str, why: str) -> GpuyardError:
    return GpuyardError(
        f"gpuyard_driver: {tool} got no packages from {url}:\n{why}\n"
        "Check the host's way to it, and gpuyard_driver, gpuyard_driver_repository and gpuyard_driver_key."
    )


def install_plainly(family: str, name: str) -> None:
    """Install a package of the system's own, or of EPEL's."""
    # Here, since a run with nothing to do does not need them.
    from ..packages.installer import Installer
    from ..packages.manager import Request

    Installer(family).install(Request([name]), "gpuyard_driver needs it.", from_epel=[name] * (name == "dkms"))


def must(command: Sequence[str], advice: str = "") -> str:
    outcome = run(command, SECONDS, {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"})
    if not outcome.ok:
        said = "\n".join([*outcome.stdout.splitlines()[-12:], *outcome.stderr.splitlines()[-12:]])
        raise GpuyardError(f"gpuyard_driver: {command[0]} failed:\n{said}\n{advice}".strip())
    return outcome.stdout
