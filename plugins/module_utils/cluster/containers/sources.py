"""Which packages give each runtime on a system, and where they come from. Pure."""

from __future__ import annotations

import posixpath
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from ...common.errors import raise_if_any
from .layout import Desired

_ENROOT, _APPTAINER = "4.1.2", "1.4.5"
_ENROOT_URL = f"https://github.com/NVIDIA/enroot/releases/download/v{_ENROOT}"
_APPTAINER_URL = f"https://github.com/apptainer/apptainer/releases/download/v{_APPTAINER}"
# docs/admin/container-runtimes.md says where each sum is from.
_KNOWN_SUMS = {"apptainer_1.4.5_amd64.deb": "70f19af846501acfbc2e42e7cfeee9ee11ddbbfa1c3502d0d99cde34e8e0af05"}
_DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64el"}

# To start a .sqsh without unpacking it.
_TOOLS = ("ca-certificates", "fuse3", "fuse-overlayfs", "squashfs-tools", "squashfuse")


@dataclass(frozen=True)
class System:
    family: str
    name: str
    machine: str


@dataclass(frozen=True)
class Source:
    location: str
    sha256: str | None = None

    @property
    def kind(self) -> str:
        if "://" in self.location:
            return "url"
        return "file" if "/" in self.location or self.location.endswith((".deb", ".rpm")) else "name"

    @property
    def file_name(self) -> str:
        return posixpath.basename(unquote(urlsplit(self.location).path) if self.kind == "url" else self.location)


def sources_of(desired: Desired, system: System, present: Collection[str]) -> list[Source]:
    """A runtime that is `present` already, as in a baked image, stays unless the site names packages for it."""
    if not desired.runtimes:
        return []
    locations = list(_TOOLS)
    if "apptainer" in desired.runtimes and system.family == "debian":
        # Apptainer starts no container without /etc/localtime, which a minimal Debian 12 lacks.
        locations.append("tzdata")
    if desired.imports:
        locations += ["skopeo", "umoci"] if system.family == "debian" else ["skopeo"]
    for runtime in desired.runtimes:
        locations += desired.packages.get(runtime, [] if runtime in present else _default(runtime, system))
    sums = {**_KNOWN_SUMS, **desired.checksums}
    sources = [Source(location, sums.get(Source(location).file_name)) for location in dict.fromkeys(locations)]
    suffix = ".deb" if system.family == "debian" else ".rpm"
    errors = []
    for source in sources:
        if source.kind != "name" and not source.file_name.endswith(suffix):
            errors.append(
                f"gpuyard_container_packages: {source.file_name} is no {suffix} file, as {system.name} needs."
            )
        elif source.kind == "url" and not source.sha256:
            errors.append(
                f"{_public(source.location)} has no known checksum, and an unchecked download is refused. Give its "
                f'SHA-256 in gpuyard_container_checksums, under "{source.file_name}", or name other packages in '
                "gpuyard_container_packages."
            )
    raise_if_any(errors)
    return sources


def extras_of(desired: Desired, system: System, has_nvidia: bool) -> list[str]:
    """What is taken along where a repository has it."""
    for_enroot = ["pigz", *["libnvidia-container-tools"] * has_nvidia] if "enroot" in desired.runtimes else []
    return [*for_enroot, *(["umoci"] if desired.imports and system.family == "el" else [])]


def _default(runtime: str, system: System) -> list[str]:
    architecture = _DEBIAN_ARCHITECTURES.get(system.machine, system.machine)
    if runtime == "pyxis":
        # Its makers release no package, since each fits one Slurm release.
        return ["nvslurm-plugin-pyxis"]
    if runtime == "enroot":
        rest = f"-{_ENROOT}-1.el8.{system.machine}.rpm" if system.family == "el" else f"_{_ENROOT}-1_{architecture}.deb"
        return [f"{_ENROOT_URL}/{name}{rest}" for name in ("enroot", "enroot+caps")]
    if system.family == "el" or architecture != "amd64":
        return ["apptainer"]
    build = "-trixie+" if system.name == "debian 13" else ""
    return [f"{_APPTAINER_URL}/apptainer_{_APPTAINER}{build}_amd64.deb"]


def _public(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
