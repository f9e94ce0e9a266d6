"""Install the runtimes' packages with apt or dnf, and remember which files have been installed."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from ...common.errors import GpuyardError
from ...common.process import run
from ..host import files, software
from . import pyxis
from .layout import read_record, record_text
from .sources import Source, System

STAGING = "/var/cache/gpuyard-packages"
# A pyxis that is rebuilt for a new Slurm keeps its name and version, so files are known by their sums.
_LEDGER = files.STATE_DIR / "container-packages.json"
_ADVICE = (
    "Name packages that fit this system in gpuyard_container_packages. pyxis has no public one: build it "
    "for your Slurm, or take it out of gpuyard_container_runtimes, since enroot serves without it."
)


def this_system() -> System:
    return System(*software.system(), os.uname().machine)


def present_runtimes() -> list[str]:
    programs = [name for name in ("enroot", "apptainer") if shutil.which(name)]
    return [*programs, *["pyxis"] * bool(pyxis.packaged())]


def staged_path(source: Source) -> str:
    return f"{STAGING}/{source.sha256}{Path(source.file_name).suffix}"


def missing(sources: Sequence[Source], family: str) -> list[Source]:
    from ..packages.installer import manager_of

    version_of = manager_of(family).version
    known = {entry["sha256"]: (name, entry["version"]) for name, entry in _ledger().items()}

    def is_installed(source: Source) -> bool:
        if source.kind == "name":
            name, _, version = source.location.partition("=")
            found = version_of(name)
            return found is not None and version in ("", found)
        return source.sha256 in known and version_of(known[source.sha256][0]) == known[source.sha256][1]

    return [source for source in sources if not is_installed(source)]


def install(sources: Sequence[Source], extras: Sequence[str], family: str) -> None:
    """The files among `sources` have been put at their `staged_path`."""
    # Here, since every inspection of a host with containers loads this file.
    from ..packages.installer import Installer
    from ..packages.manager import Request

    try:
        staged = {staged_path(source): source for source in sources if source.kind != "name"}
        identities = {path: _identity(source, family) for path, source in staged.items()}
        names = [source.location for source in sources if source.kind == "name"]
        from_epel = [name for name in names if name in ("apptainer", "squashfuse") and family == "el"]
        Installer(family).install(Request(names, files=list(staged)), _ADVICE, from_epel, extras)
        ledger = _ledger()
        for path, (name, version) in identities.items():
            ledger[name] = {"version": version, "sha256": str(staged[path].sha256)}
        files.write(_LEDGER, record_text(packages=ledger))
    finally:
        shutil.rmtree(STAGING, ignore_errors=True)


def _ledger() -> dict[str, dict[str, str]]:
    return dict(read_record(_LEDGER).get("packages", {}))


def _identity(source: Source, family: str) -> tuple[str, str]:
    path = staged_path(source)
    if files.sha256_of(path) != source.sha256:
        raise GpuyardError(f"{source.file_name} changed on its way to this host. Run again.")
    if family == "debian":
        shown = run(["dpkg-deb", "--show", "--showformat=${Package} ${Version}", path])
    else:
        shown = run(["rpm", "--query", "--package", "--queryformat=%{NAME} %{VERSION}-%{RELEASE}", path])
    if not shown.ok:
        raise GpuyardError(f"gpuyard_container_packages: {source.file_name} is not a package: {shown.complaint}")
    name, _, version = shown.stdout.partition(" ")
    return name, version
