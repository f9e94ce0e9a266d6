"""The driver's packages on Debian and Ubuntu."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ...common.process import output_of
from ..host import files
from . import kernels
from .installing import must

# A hold stops only upgrades, and each kernel is a package of a new name.
NO_KERNELS = Path("/etc/apt/preferences.d/00-gpuyard-kernel")
_NO_KERNELS_TEXT = f"""{files.MARK}
Explanation: A new kernel would lack the GPU driver. See gpuyard's docs/admin/drivers.md.
Package: /^linux-image-(unsigned-)?[0-9]/
Pin: version *
Pin-Priority: -1
"""


class Apt:
    def installed(self) -> dict[str, str]:
        return {name: version for _, state, name, version in _packages() if state == "installed"}

    def held(self) -> frozenset[str]:
        return frozenset(name for selection, _, name, _ in _packages() if selection == "hold")

    def hold(self, names: Sequence[str]) -> None:
        if names:
            must(["apt-mark", "hold", *names])

    def release(self, names: Sequence[str]) -> None:
        if names:
            must(["apt-mark", "unhold", *names])

    def kernel_packages(self, installed: Collection[str]) -> list[str]:
        return kernels.apt_metapackages(installed)

    def bars_kernels(self) -> bool | None:
        return NO_KERNELS.exists()

    def bar_kernels(self, barred: bool) -> None:
        files.put({str(NO_KERNELS): _NO_KERNELS_TEXT if barred else None})

    def missing_headers(self, installed: Mapping[str, str]) -> list[str]:
        """Such as linux-headers-generic beside linux-image-generic, without which a later kernel gets no module."""
        names = (f"linux-headers-{flavour}" for flavour in kernels.apt_flavours(installed))
        return [name for name in names if name not in installed]

    def build_tools(self) -> list[str]:
        installed = self.installed()
        names = ["kmod", *(f"linux-headers-{kernel}" for kernel in kernels.lacking_headers())]
        return [*(name for name in names if name not in installed), *self.missing_headers(installed)]

    def rebuild_initramfs(self) -> list[str]:
        return ["update-initramfs", "-u", "-k", "all"]


def _packages() -> list[list[str]]:
    shown = output_of(["dpkg-query", "-W", "-f=${db:Status-Want}\t${db:Status-Status}\t${Package}\t${Version}\n"])
    return [line.split("\t") for line in shown.splitlines()]
