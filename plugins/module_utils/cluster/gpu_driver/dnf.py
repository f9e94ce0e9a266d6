"""The driver's packages on EL9."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ...common.process import output_of
from ..host import files
from . import kernels
from .installing import install_plainly, must

_VERSIONLOCK = ("dnf", "--assumeyes", "--disablerepo=*", "versionlock")
_LOCKS = Path("/etc/dnf/plugins/versionlock.list")
_PLUGIN = "python3-dnf-plugin-versionlock"


class Dnf:
    def installed(self) -> dict[str, str]:
        shown = output_of(["rpm", "--query", "--all", "--queryformat=%{NAME} %{EPOCHNUM}:%{VERSION}-%{RELEASE}\n"])
        return dict(re.findall(r"^(\S+) (\S+)$", shown, re.M))

    def held(self) -> frozenset[str]:
        return frozenset(re.findall(r"^([^#!\s]\S*)-[0-9]+:", files.read_text(_LOCKS) or "", re.M))

    def hold(self, names: Sequence[str]) -> None:
        if names:
            if _PLUGIN not in self.installed():
                install_plainly("el", _PLUGIN)
            must([*_VERSIONLOCK, "add", *names])

    def release(self, names: Sequence[str]) -> None:
        if names:
            must([*_VERSIONLOCK, "delete", *names])

    def kernel_packages(self, installed: Collection[str]) -> list[str]:
        return kernels.el_packages(installed)

    def bars_kernels(self) -> bool | None:
        """All kernels have one name, so the locks are enough."""
        return None

    def bar_kernels(self, barred: bool) -> None:
        pass

    def missing_headers(self, installed: Mapping[str, str]) -> list[str]:
        """Such as kernel-devel-matched beside kernel-core, without which a later kernel gets no module."""
        cores = (name for name in installed if re.fullmatch(r"kernel(-64k|-rt)?-core", name))
        return sorted({name.replace("-core", "-devel-matched") for name in cores} - installed.keys())

    def build_tools(self) -> list[str]:
        installed = self.installed()
        # The newest kernel-devel-matched would draw in a new kernel.
        newest = "".join(f"-{kernel.partition('+')[0]}" for kernel in kernels.in_use()[-1:])
        matched = [name + newest for name in self.missing_headers(installed)]
        return [
            *sorted({"kmod", _PLUGIN} - installed.keys()),
            *map(kernels.el_headers, kernels.lacking_headers()),
            *matched,
        ]

    def rebuild_initramfs(self) -> list[str]:
        return ["dracut", "--force", "--regenerate-all"]
