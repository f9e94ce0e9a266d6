"""The driver's packages on EL9."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import GpuyardError
from ..host import files
from ..process import output_of, run
from . import kernels
from .installing import NO_REPOSITORY, SECONDS, SILENCE_SECONDS, Request, Transaction, must
from .vendors import Repository

_DNF = ("dnf", "--assumeyes", "--setopt=install_weak_deps=False", "--setopt=clean_requirements_on_remove=False")
_QUICK = ("--setopt=retries=1", f"--setopt=timeout={SILENCE_SECONDS}")
_NAME = "gpuyard-driver"
_LOCKS = Path("/etc/dnf/plugins/versionlock.list")
_PLUGIN = "python3-dnf-plugin-versionlock"


class Dnf:
    name = "dnf"

    def installed(self) -> dict[str, str]:
        shown = output_of(["rpm", "--query", "--all", "--queryformat=%{NAME} %{EPOCHNUM}:%{VERSION}-%{RELEASE}\n"])
        return dict(re.findall(r"^(\S+) (\S+)$", shown, re.M))

    def held(self) -> frozenset[str]:
        return frozenset(re.findall(r"^([^#!\s]\S*)-[0-9]+:", files.read_text(_LOCKS) or "", re.M))

    def hold(self, names: Sequence[str]) -> None:
        if names:
            if _PLUGIN not in self.installed():
                must([*_DNF, *_QUICK, "install", _PLUGIN], "Is the system's package server in reach?")
            must([*_DNF, "--disablerepo=*", "versionlock", "add", *names])

    def release(self, names: Sequence[str]) -> None:
        if names:
            must([*_DNF, "--disablerepo=*", "versionlock", "delete", *names])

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

    def prerequisite(self, repository: Repository, builds: bool = True) -> str:
        """What a bare host has to get before dnf can say what it would do. site.yml adds EPEL after its plan."""
        if not builds or {"dkms", "epel-release"} & self.installed().keys():
            return ""
        found = run([*_DNF, *_QUICK, "--quiet", "repoquery", "dkms"], SECONDS)
        return "EPEL's dkms" if found.ok and not found.stdout.strip() else ""

    def prepare(self, repository: Repository) -> None:
        pass

    @contextlib.contextmanager
    def source(self, repository: Repository, key: Callable[[], str]) -> Iterator[DnfSource]:
        with tempfile.TemporaryDirectory(prefix="gpuyard-") as folder:
            yield DnfSource(Path(folder), repository, key)

    def rebuild_initramfs(self) -> list[str]:
        return ["dracut", "--force", "--regenerate-all"]


class DnfSource:
    """The driver's repository is named only on the command line, so no upgrade ever draws on it."""

    def __init__(self, folder: Path, repository: Repository, key: Callable[[], str]) -> None:
        files.write(folder / "key.asc", key())
        # With module_hotfixes every branch is in sight, whichever of NVIDIA's module streams is enabled.
        settings = ("gpgcheck=1", f"gpgkey=file://{folder}/key.asc", "module_hotfixes=1", "skip_if_unavailable=0")
        self._options = [f"--repofrompath={_NAME},{repository.url}", *(f"--setopt={_NAME}.{s}" for s in settings)]
        query = ["repoquery", "--refresh", f"--repo={_NAME}", "--queryformat=%{name} %{epoch}:%{version}-%{release}\n"]
        listed = run([*_DNF, *_QUICK, *self._options, "--quiet", "--disableplugin=versionlock", *query], SECONDS)
        if not listed.ok:
            said = listed.complaint[-1500:]
            raise GpuyardError(f"gpuyard_driver: dnf got no packages from {repository.url}:\n{said}\n{NO_REPOSITORY}")
        self.offered: dict[str, list[str]] = {}
        for name, version in re.findall(r"^(\S+) ([0-9]+:\S+)$", listed.stdout, re.M):
            self.offered.setdefault(name, []).append(version)

    def simulate(self, request: Request) -> Transaction:
        planned = run(["dnf", "--assumeno", *_DNF[2:], *_QUICK, *self._command(request)], SECONDS)
        # dnf ends with 1 when it is told no, as it does when it fails.
        if not planned.ok and "Transaction Summary" not in planned.stdout:
            raise GpuyardError(
                f"gpuyard_driver: dnf failed:\n{planned.complaint[-1500:]}\nNo package was changed. Are the system's "
                "package servers in reach? dkms is in EPEL. If the kernel's headers are no longer served, upgrade it."
            )
        found = parse_table(planned.stdout)
        removes = sorted({*found.removes, *request.unwanted})
        if locked := sorted(Dnf().held() & {*found.installs, *removes} - set(request.released)):
            raise GpuyardError(
                f"gpuyard_driver: dnf would change the locked {', '.join(locked)}. No package was changed. "
                "See `dnf versionlock list`."
            )
        return Transaction(found.installs, removes)

    def install(self, request: Request) -> None:
        must([*_DNF, *self._command(request)], "A module that does not build leaves its log in /var/lib/dkms.")
        installed = Dnf().installed()
        if left := [name for name in request.unwanted if name in installed]:
            # Unlike dnf, rpm takes nothing else along.
            must(["rpm", "--erase", "--allmatches", *left])

    def _command(self, request: Request) -> list[str]:
        """NVIDIA's RPMs require each other by exact version, so the request's pins are not needed."""
        names = [f"{name}-{version}" if version else name for name, version in request.wanted.items()]
        # Planning lifts no lock, so `simulate` judges the locks itself.
        return [*self._options, "--disableplugin=versionlock", "install", "--allowerasing", *names]


def parse_table(table: str) -> Transaction:
    """Read dnf's table, in which a long name has its row's other columns on the next line."""
    installs: dict[str, str] = {}
    removes: list[str] = []
    for heading, rows in re.findall(r"^(Install|Upgrad|Downgrad|Reinstall|Remov)ing[^\n]*:\n((?: .*\n)*)", table, re.M):
        found = dict(re.findall(r"^ (\S+)\s+\S+\s+(\S+)", rows, re.M))
        if heading == "Remov":
            removes += found
        else:
            installs.update(found)
        removes += re.findall(r"^ +replacing +(\S+)\.\w+\s", rows, re.M)
    return Transaction(installs, [name for name in removes if name not in installs])
