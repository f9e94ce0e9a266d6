"""The driver's packages on Debian and Ubuntu."""

from __future__ import annotations

import contextlib
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import GpuyardError
from ..host import files
from ..process import output_of, run
from . import kernels
from .installing import NO_REPOSITORY, SECONDS, SILENCE_SECONDS, Request, Transaction, meanwhile, must
from .vendors import Repository

_APT = (
    "apt-get",
    "--yes",
    "--quiet",
    "-o",
    "DPkg::Lock::Timeout=600",
    "-o",
    "Dpkg::Options::=--force-confold",
)
_UPDATE = ("-o", "Acquire::Retries=0", "-o", f"Acquire::http::Timeout={SILENCE_SECONDS}", "update")
# A hold stops only upgrades, and each kernel is a package of a new name.
_NO_KERNELS = Path("/etc/apt/preferences.d/00-gpuyard-kernel")
_NO_KERNELS_TEXT = f"""{files.MARK}
Explanation: A new kernel would lack the GPU driver. See gpuyard's docs/drivers.md.
Package: /^linux-image-(unsigned-)?[0-9]/
Pin: version *
Pin-Priority: -1
"""


class Apt:
    name = "apt"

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
        return _NO_KERNELS.exists()

    def bar_kernels(self, barred: bool) -> None:
        files.put({str(_NO_KERNELS): _NO_KERNELS_TEXT if barred else None})

    def missing_headers(self, installed: Mapping[str, str]) -> list[str]:
        """Such as linux-headers-generic beside linux-image-generic, without which a later kernel gets no module."""
        names = (f"linux-headers-{flavour}" for flavour in kernels.apt_flavours(installed))
        return [name for name in names if name not in installed]

    def build_tools(self) -> list[str]:
        installed = self.installed()
        names = ["kmod", *(f"linux-headers-{kernel}" for kernel in kernels.lacking_headers())]
        return [*(name for name in names if name not in installed), *self.missing_headers(installed)]

    def prerequisite(self, repository: Repository, builds: bool = True) -> str:
        """What a bare host has to get before apt can say what it would do."""
        needed = repository.url.startswith("https:") and "ca-certificates" not in self.installed()
        return "ca-certificates" if needed else ""

    def prepare(self, repository: Repository) -> None:
        if self.prerequisite(repository):
            run([*_APT, *_UPDATE], SECONDS)
            must([*_APT, "install", "--no-remove", "ca-certificates"], "Is the system's package server in reach?")

    @contextlib.contextmanager
    def source(self, repository: Repository, key: Callable[[], str]) -> Iterator[AptSource]:
        with tempfile.TemporaryDirectory(prefix="gpuyard-") as folder:
            yield AptSource(Path(folder), repository, key)

    def rebuild_initramfs(self) -> list[str]:
        return ["update-initramfs", "-u", "-k", "all"]


class AptSource:
    """The host's sources and the driver's, in a copy of apt's settings and lists.

    So planning changes nothing on the host, and no upgrade ever draws on the driver's repository.
    """

    def __init__(self, folder: Path, repository: Repository, key: Callable[[], str]) -> None:
        self._folder, self._options = folder, ["-c", str(folder / "apt.conf")]
        # apt downloads as a user of its own.
        folder.chmod(0o755)
        places = {"lists": "State::Lists", "sources": "Etc::SourceParts", "pins": "Etc::PreferencesParts"}
        lines = ["#clear APT::Update;", 'Dir::Cache::pkgcache "";', f'Dir::Cache::srcpkgcache "{folder}/cache";']
        for name, setting in places.items():
            (folder / name).mkdir()
            for path in _path_of(setting).glob("*"):
                if path.is_file() and path.name != "lock":
                    shutil.copy2(path, folder / name)
            lines.append(f'Dir::{setting} "{folder / name}";')
        files.write(folder / "apt.conf", "\n".join([*lines, ""]))
        # apt refuses to work at all with two keys for one address.
        if not self._lists_of(repository):
            files.write(folder / "key.asc", key())
            entry = f"deb [signed-by={folder}/key.asc] {repository.url}/ {repository.suite}\n"
            files.write(folder / "sources/gpuyard-driver.list", entry)
        # Lists from an earlier time would stand in for a repository that is down, or that this key does not sign.
        for path in self._lists_of(repository):
            path.unlink(missing_ok=True)
        # Another source that is down fails the update too, and matters only if a package has to come from it.
        update = run([*_APT, *self._options, *_UPDATE], SECONDS)
        self._failed = re.findall(r"^[WE]: Failed to fetch (\S+) +(.*)", update.stderr, re.M)
        lists = [str(path) for path in self._lists_of(repository) if path.exists()]
        if not lists:
            said = update.complaint[-1500:]
            raise GpuyardError(f"gpuyard_driver: apt got no packages from {repository.url}:\n{said}\n{NO_REPOSITORY}")
        self.offered = parse_index(output_of(["/usr/lib/apt/apt-helper", "cat-file", *lists]))

    def simulate(self, request: Request) -> Transaction:
        status = files.read_text(_path_of("State::status")) or ""
        files.write(self._folder / "status", without_holds(status, request.released))
        command = [*self._command(request), "-o", f"Dir::State::status={self._folder}/status"]
        down = "\n".join(f"A package server is out of reach: {url}: {why}" for url, why in self._failed[:3])
        advice = down or "If the kernel's headers are no longer served, upgrade it and reboot."
        found = parse_simulation(must([*command, "--simulate"], f"No package was changed. {advice}"))
        if down:
            needed = re.findall(r"^'(\S+)'", must([*command, "--print-uris"]), re.M)
            # What is left of an index's address is its repository's.
            tops = tuple(re.sub(r"/(dists/.*|(\./)?[^/]*)$", "/", url) for url, _ in self._failed)
            if any(url.startswith(tops) for url in needed):
                raise GpuyardError(f"gpuyard_driver: {down}\nNo package was changed. Mend the host's way to it.")
        return found

    def install(self, request: Request) -> None:
        # Fabric Manager cannot start beside the old module, and an image runs no daemons.
        with meanwhile(Path("/usr/sbin/policy-rc.d"), "#!/bin/sh\nexit 101", 0o755):
            must(self._command(request), "A module that does not build leaves its log in /var/lib/dkms.")

    def _command(self, request: Request) -> list[str]:
        pins = (f"Package: {name}\nPin: version {each}\nPin-Priority: 1001\n" for name, each in request.pins.items())
        # The first pin that names a package wins.
        files.write(self._folder / "pins/00-gpuyard-driver", "\n".join(pins))
        if request.frees_kernel:
            (self._folder / "pins" / _NO_KERNELS.name).unlink(missing_ok=True)
        names = [f"{name}={version}" if version else name for name, version in request.wanted.items()]
        # A site's setting could otherwise remove whatever no package needs any more.
        options = ["--no-install-recommends", "--allow-downgrades", "-o", "APT::Get::AutomaticRemove=false"]
        return [*_APT, *self._options, "install", *options, *names, *(f"{name}-" for name in request.unwanted)]

    def _lists_of(self, repository: Repository) -> list[Path]:
        """Where apt keeps, or would keep, the repository's lists."""
        query = ["apt-get", *self._options, "indextargets", "--format=$(REPO_URI) $(FILENAME)", "Created-By: Packages"]
        # Without the option it names only lists that it has, and with it not their compressed files.
        lines = (output_of(query) + output_of([*query, "--no-release-info"])).splitlines()
        address = repository.url.partition("://")[2]
        found = (line.partition(" ") for line in lines)
        return sorted({Path(path) for url, _, path in found if url.partition("://")[2].rstrip("/.") == address})


def parse_simulation(text: str) -> Transaction:
    installs = re.findall(r"^Inst ([^\s:]+)\S* (?:\[\S*\] )?\((\S+)", text, re.M)
    return Transaction(dict(installs), re.findall(r"^(?:Remv|Purg) ([^\s:]+)", text, re.M))


def without_holds(status: str, names: Collection[str]) -> str:
    """dpkg's status file as it would be after `apt-mark unhold`."""

    def released(stanza: str) -> str:
        named = re.search(r"^Package: (\S+)", stanza, re.M)
        return re.sub(r"(?m)^Status: hold ", "Status: install ", stanza) if named and named[1] in names else stanza

    return "\n\n".join(map(released, status.split("\n\n")))


def parse_index(text: str) -> dict[str, list[str]]:
    offered: dict[str, list[str]] = {}
    for stanza in text.split("\n\n"):
        fields = dict(re.findall(r"^(Package|Version): *(\S+)", stanza, re.M))
        if len(fields) == 2:
            offered.setdefault(fields["Package"], []).append(fields["Version"])
    return offered


def _packages() -> list[list[str]]:
    shown = output_of(["dpkg-query", "-W", "-f=${db:Status-Want}\t${db:Status-Status}\t${Package}\t${Version}\n"])
    return [line.split("\t") for line in shown.splitlines()]


def _path_of(setting: str) -> Path:
    return Path(output_of(["apt-config", "shell", "PLACE", f"Dir::{setting}/f"]).partition("=")[2].strip("'\n"))
