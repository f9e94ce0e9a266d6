"""Planning and making a change of driver with apt."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from ...common.process import Outcome, output_of, run
from ..host import files
from ..packages import apt
from ..packages.manager import Request, Transaction, without_login
from .apt import NO_KERNELS
from .installing import Change, out_of_reach
from .vendors import Repository


class AptSource(apt.Apt):
    """The host's sources and the driver's, in a copy of apt's settings and lists.

    So planning changes nothing on the host, and no upgrade ever draws on the driver's repository.
    """

    advice = "If the kernel's headers are no longer served, upgrade it and reboot."

    def __init__(self, folder: Path, repository: Repository, key: Callable[[], str]) -> None:
        super().__init__()
        self._folder, self._status = folder, _path_of("State::status")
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
        self.refresh()
        lists = [str(path) for path in self._lists_of(repository) if path.exists()]
        if not lists:
            # A server that answers has something else wrong with it, such as its signature, and apt says what.
            why = self.dead.get(repository.url) or without_login(run(self._apt("update")).complaint[-1500:])
            raise out_of_reach("apt", repository.url, why)
        self.offered = parse_index(output_of(["/usr/lib/apt/apt-helper", "cat-file", *lists]))

    def foresee(self, change: Change) -> Transaction:
        """Simulate it with the holds lifted that the change lifts."""
        real, self._status = self._status, self._folder / "status"
        try:
            files.write(self._status, without_holds(files.read_text(real) or "", change.released))
            request = self._request(change)
            if self.needs_dead_source(request):
                return Transaction(problem="some of its packages are only there")
            return self.simulate(request)
        finally:
            self._status = real

    def carry_out(self, change: Change, foreseen: Transaction) -> Outcome:
        return self.install(self._request(change, foreseen.removed))

    def _request(self, change: Change, replaces: Collection[str] = ()) -> Request:
        pins = (f"Package: {name}\nPin: version {each}\nPin-Priority: 1001\n" for name, each in change.pins.items())
        # The first pin that names a package wins.
        files.write(self._folder / "pins/00-gpuyard-driver", "\n".join(pins))
        if change.frees_kernel:
            (self._folder / "pins" / NO_KERNELS.name).unlink(missing_ok=True)
        names = [f"{name}={version}" if version else name for name, version in change.wanted.items()]
        return Request([*names, *(f"{name}-" for name in change.unwanted)], replaces=list(replaces))

    @contextlib.contextmanager
    def _installing(self, request: Request) -> Iterator[list[str]]:
        with super()._installing(request) as command:
            yield [*command, "--allow-downgrades"]

    def _apt(self, *arguments: str) -> list[str]:
        return super()._apt("-c", f"{self._folder}/apt.conf", "-o", f"Dir::State::status={self._status}", *arguments)

    def _lists_of(self, repository: Repository) -> list[Path]:
        """Where apt keeps, or would keep, the repository's lists."""
        query = self._apt("indextargets", "--format=$(REPO_URI) $(FILENAME)", "Created-By: Packages")
        # Without the option it names only lists that it has, and with it not their compressed files.
        lines = (output_of(query) + output_of([*query, "--no-release-info"])).splitlines()
        address = repository.url.partition("://")[2]
        found = (line.partition(" ") for line in lines)
        return sorted({Path(path) for url, _, path in found if url.partition("://")[2].rstrip("/.") == address})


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


def _path_of(setting: str) -> Path:
    return Path(output_of(["apt-config", "shell", "PLACE", f"Dir::{setting}/f"]).partition("=")[2].strip("'\n"))
