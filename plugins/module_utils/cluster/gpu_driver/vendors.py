"""What NVIDIA and AMD call their repositories, keys and packages. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...common.errors import GpuyardError

TOOLKIT = "nvidia-container-toolkit"

_ROOTS = {"nvidia": "https://developer.download.nvidia.com/compute/cuda/repos", "amd": "https://repo.radeon.com"}
_CUDATOOLS = ("3bf863cc.pub", "EB693B3035CD5710E231E123A4B469963BF863CC")
_NVIDIA_SYSTEMS = {
    "debian 12": ("debian12", *_CUDATOOLS),
    "debian 13": ("debian13", "8793F200.pub", "02182E60104FCDC26EAE1B8597A5D4CB8793F200"),
    "ubuntu 22.04": ("ubuntu2204", *_CUDATOOLS),
    "ubuntu 24.04": ("ubuntu2404", *_CUDATOOLS),
    "el 9": ("rhel9", "D42D0685.pub", "610C7B14E068A878070DA4E99CD0A493D42D0685"),
}
# AMD serves Debian with Ubuntu's packages.
_AMD_SUITES = {"debian 12": "jammy", "debian 13": "noble", "ubuntu 22.04": "jammy", "ubuntu 24.04": "noble", "el 9": ""}
_AMD_KEY = "CA8BB4727A47B4D09B4EE8969386B48A1A693C5C"

_FAMILY = re.compile(r"nvidia|^libcuda|^libnv|^cuda-drivers|^libxnvctrl")
_MODULE = re.compile(r"nvidia-dkms|nvidia-.*kernel.*-dkms|kmod-nvidia|linux-modules-nvidia|amdgpu-dkms$")
# GPUDirect Storage has modules and versions of its own, and is the site's.
_STORAGE = re.compile(r"nvidia-(fs|gds)(-|$)")
_PERSISTENCE = ("nvidia-persistenced", "nvidia-compute-utils")
_LIBRARY = re.compile(r"libnvidia-(compute|ml)|libcuda1|nvidia-driver-cuda")
_FABRIC_MANAGER = re.compile(r"nvidia-fabric-?manager(-[0-9]+)?$")
_COMPANIONS = re.compile(r"nvidia-container-toolkit|libnvidia-container|nvlsm$")
_DRIVER_VERSION = re.compile(r"[0-9]{3}\.[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class Desired:
    vendor: str
    version: str
    open_modules: bool = True
    # Stands for the vendor's server, with the same folders below it.
    repository: str = ""
    # A public key that replaces the vendor's.
    key: str = ""
    # auto, none, nvswitch or nvlink5.
    switches: str = "auto"
    baking: bool = False
    root: str = "/"


@dataclass(frozen=True)
class Repository:
    url: str
    # What follows the address in apt's list.
    suite: str
    key_url: str
    fingerprint: str


def repository_of(desired: Desired, system: str, release: str, machine: str) -> Repository:
    """`system` is such as "el 9", and `release` such as "9.6"."""
    root = desired.repository.rstrip("/") or _ROOTS[desired.vendor]
    folders = {"x86_64": "x86_64", "aarch64": "sbsa"} if desired.vendor == "nvidia" else {"x86_64": "x86_64"}
    if system not in _NVIDIA_SYSTEMS or machine not in folders:
        raise GpuyardError(
            f"gpuyard_driver: no packages are known for {system} on {machine}, only for {', '.join(_NVIDIA_SYSTEMS)} "
            f"on {' or '.join(folders)}. Unset it for this host, and install the driver yourself."
        )
    if desired.vendor == "amd":
        suite = _AMD_SUITES[system]
        url = f"{root}/amdgpu/{desired.version}/" + ("ubuntu" if suite else f"el/{release}/main/x86_64")
        return Repository(url, f"{suite} main", f"{root}/rocm/rocm.gpg.key", _AMD_KEY)
    folder, key_file, fingerprint = _NVIDIA_SYSTEMS[system]
    url = f"{root}/{folder}/{folders[machine]}"
    return Repository(url, "/", f"{url}/{key_file}", fingerprint)


def upstream(version: str) -> str:
    """580.95.05 for 3:580.95.05-1.el9."""
    return version.split(":")[-1].split("-")[0]


def is_module(name: str) -> bool:
    return bool(_MODULE.match(name)) and not _STORAGE.search(name)


def is_dkms(name: str) -> bool:
    """Other modules are prebuilt, each for one kernel."""
    return is_module(name) and "dkms" in name


def is_persistence(name: str) -> bool:
    return name.startswith(_PERSISTENCE)


def is_driver_proper(name: str) -> bool:
    """Return whether one of `driver_packages` belongs to a single version of the driver."""
    return not _COMPANIONS.match(name)


def is_library(name: str) -> bool:
    return bool(_LIBRARY.match(name))


def is_fabric_manager(name: str) -> bool:
    return bool(_FABRIC_MANAGER.match(name))


def is_vendors(name: str) -> bool:
    return bool(_FAMILY.search(name) or name.startswith("amdgpu-dkms")) and not _STORAGE.search(name)


def has_driver_version(name: str, version: str) -> bool:
    """Whether a package is one of those that NVIDIA releases together."""
    return is_vendors(name) and bool(_DRIVER_VERSION.fullmatch(upstream(version)))


def driver_packages(vendor: str, installed: Mapping[str, str]) -> dict[str, str]:
    """Return the installed packages of the vendor's driver, with their versions. These get held."""
    if vendor == "amd":
        return {name: version for name, version in installed.items() if name.startswith("amdgpu-dkms")}
    return {
        name: version
        for name, version in installed.items()
        if has_driver_version(name, version) or _COMPANIONS.match(name) or (is_module(name) and "nvidia" in name)
    }


def of_version(desired: Desired, offered: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """The last build of each package of the wanted driver. AMD has one repository for each release."""
    matching = {
        name: [each for each in versions if desired.vendor == "amd" or upstream(each) == desired.version]
        for name, versions in offered.items()
    }
    return {name: max(versions, key=numbers_in) for name, versions in matching.items() if versions}


def numbers_in(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", text)]


def choose(
    desired: Desired,
    system: str,
    switches: str,
    offered: Mapping[str, Sequence[str]],
    kept: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Return the packages to install, each with its version or, for the newest, "".

    `kept` has the packages of a driver whose module and libraries are right. Only what it lacks is then chosen.
    """
    available, chosen = of_version(desired, offered), {}
    for names in _needed(desired, system, switches):
        if kept is not None and not _lacks(desired, kept, names[0]):
            continue
        name = next((name for name in names if name in available), None)
        if name is None:
            kin = {re.sub(r"-[0-9]{3}", "", each) for each in names}
            others = {upstream(v) for n in offered if re.sub(r"-[0-9]{3}", "", n) in kin for v in offered[n]}
            newest = ", ".join(sorted(others, key=numbers_in)[-12:]) or "no other version"
            raise GpuyardError(
                f"gpuyard_driver: the repository has no {' or '.join(names)} of {desired.version}. It has {newest}. "
                "Name a version that it has."
            )
        chosen[name] = available[name]
    if desired.vendor == "amd":
        return chosen
    # These came and went between branches. What they hold is then in one of the others.
    optional = (f"nvidia-utils-{desired.version.partition('.')[0]}", "nvidia-modprobe")
    chosen.update({name: available[name] for name in optional if name in available and kept is None})
    tools = [TOOLKIT, *(["nvlsm", "infiniband-diags"] if switches == "nvlink5" else [])]
    return {**chosen, **{name: "" for name in tools if name not in (kept or ())}}


def _lacks(desired: Desired, kept: Mapping[str, str], name: str) -> bool:
    if is_fabric_manager(name):
        return {upstream(version) for each, version in kept.items() if is_fabric_manager(each)} != {desired.version}
    return is_persistence(name) and not any(map(is_persistence, kept))


def _needed(desired: Desired, system: str, switches: str) -> list[list[str]]:
    """Each package under every name that it has had: Fabric Manager lost its branch in 580, and Ubuntu's in 590."""
    if desired.vendor == "amd":
        return [["amdgpu-dkms"]]
    branch, kind = desired.version.partition(".")[0], "-open" * desired.open_modules
    if system.startswith("ubuntu"):
        needed = [
            [f"nvidia-dkms{kind}", f"nvidia-dkms-{branch}{kind}"],
            ["libnvidia-compute", f"libnvidia-compute-{branch}"],
            [f"nvidia-compute-utils-{branch}", "nvidia-persistenced"],
        ]
    else:
        module = f"nvidia-kernel{kind}-dkms" if system.startswith("debian") else f"kmod-nvidia{kind or '-latest'}-dkms"
        needed = [[module], ["nvidia-driver-cuda"], ["nvidia-persistenced"]]
    if switches != "none":
        needed.append(["nvidia-fabricmanager", f"nvidia-fabricmanager-{branch}", "nvidia-fabric-manager"])
    return needed
