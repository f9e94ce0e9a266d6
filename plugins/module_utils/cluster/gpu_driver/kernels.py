"""The host's kernels, and the packages that bring new ones."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

from ...common.process import Outcome, run
from .vendors import numbers_in

MODULES_DIR = Path("/lib/modules")

_ONE_KERNEL = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
_EL_KERNEL = re.compile(r"kernel(-64k|-rt)?(-debug)?(-core|-modules(-core|-extra)?|-uki-virt|-devel(-matched)?)?")


def in_use() -> list[str]:
    """The kernel that runs, unless it is a container's host's, and last the newest, which the next boot takes."""
    present = sorted((path.parent.name for path in MODULES_DIR.glob("*/kernel")), key=numbers_in)
    return [name for name in present if name in (os.uname().release, present[-1])]


def lacking_headers() -> list[str]:
    return [kernel for kernel in in_use() if not (MODULES_DIR / kernel / "build").exists()]


def module_field(kernel: str, module: str, name: str) -> Outcome:
    return run(["modinfo", "-k", kernel, "-F", name, module])


def next_without(module: str, loaded: bool) -> str:
    """The kernel of the next boot if it lacks the vendor's module, or else nothing."""
    kernel = "".join(in_use()[-1:])
    if not kernel or (loaded and kernel == os.uname().release):
        return ""
    # The kernel's own amdgpu has no version.
    found = module_field(kernel, module, "version")
    return kernel if found.code in (0, 1) and not found.stdout.strip() else ""


def apt_flavours(installed: Collection[str]) -> list[str]:
    """Such as "generic" for the metapackage linux-image-generic, whose upgrade brings a new kernel."""
    found = (re.fullmatch(r"linux-image-([a-z][a-z0-9.-]*)", name) for name in sorted(installed))
    return [match[1] for match in found if match and not re.search(r"unsigned|extra|dbg", match[1])]


def apt_metapackages(installed: Collection[str]) -> list[str]:
    """Return the kernel's metapackages. They pin each other's version, so apt might remove one that is not held."""
    endings = tuple(f"-{flavour}" for flavour in apt_flavours(installed))
    return sorted(n for n in installed if n.startswith("linux-") and n.endswith(endings) and not _ONE_KERNEL.search(n))


def el_packages(installed: Collection[str]) -> list[str]:
    return sorted(filter(_EL_KERNEL.fullmatch, installed))


def el_headers(kernel: str) -> str:
    """kernel-64k-devel-VERSION for the kernel VERSION+64k."""
    version, _, variant = kernel.partition("+")
    return f"kernel{'-' + variant if variant else ''}-devel-{version}"
