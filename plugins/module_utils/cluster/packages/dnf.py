"""dnf and rpm."""

from __future__ import annotations

import configparser
import contextlib
import glob
import re
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from ...common.process import Outcome, run
from .manager import SECONDS, Manager, Request, Transaction

_CONNECT_SECONDS = 15
_ADDRESS_KEYS = ("baseurl", "metalink", "mirrorlist")
_SECTION = re.compile(r"^(Installing|Upgrading|Downgrading|Removing)[^\n]*:\n((?: .*\n)*)", re.M)
# Name, architecture, version, repository and size. A long cell pushes the rest to the next line.
_ROW = re.compile(r"^ (\S+)\s+\S+\s+(\S+)\s+\S+\s+[0-9.]+ ", re.M)


class Dnf(Manager):
    name = "dnf"

    def version(self, name: str) -> str | None:
        shown = run(["rpm", "--query", "--queryformat=%{VERSION}-%{RELEASE}", name])
        return shown.stdout if shown.ok else None

    def absent(self, names: Sequence[str]) -> list[str]:
        shown = run(["rpm", "--query", "--", *names]).stdout if names else ""
        return [name for name in names if f"package {name} is not installed" in shown or "/" in name]

    def unfinished(self) -> set[str]:
        return set()

    def owner(self, path: str) -> tuple[str, str] | None:
        shown = run(["rpm", "--query", "--queryformat=%{NAME} %{VERSION}-%{RELEASE}\n", "--file", path])
        found = re.match(r"(\S+) (\S+)\n", shown.stdout) if shown.ok else None
        return (found[1], found[2]) if found else None

    def has_lists(self) -> bool:
        return bool(glob.glob(f"{self.lists or '/var/cache/dnf'}/*/repodata/repomd.xml"))

    def refresh(self) -> None:
        # dnf tries one repository after the other, each several times, which takes minutes where none answers.
        self.dead = _unreachable(_repositories())
        outcome = run(self._dnf("--assumeyes", "--refresh", "makecache"), SECONDS)
        failed = re.findall(r"metadata for repository '(\S+)':\n +- (.*)", outcome.stderr)
        self.dead.update({name: reason.partition(" for ")[0] for name, reason in failed})

    def simulate(self, request: Request) -> Transaction:
        return self._solve(request)[1]

    def needs_dead_source(self, request: Request) -> bool:
        # They are left out of every command, so a package that only they have is unknown.
        return False

    def install(self, request: Request) -> Outcome:
        rebuilt = [path for path in request.files if self._is_installed(path)]
        new = [name for name in self._solve(request)[0] if name not in rebuilt]
        outcome = Outcome(0)
        for verb, names in (("install", new), ("reinstall", rebuilt)):
            if names and outcome.ok:
                # The lists stay those that the simulation saw.
                outcome = run(self._dnf("--assumeyes", "--setopt=*.metadata_expire=-1", verb, *names), SECONDS)
        return outcome

    def _solve(self, request: Request) -> tuple[list[str], Transaction]:
        """Return the arguments that give the transaction: with Slurm's version if that is offered, else without."""
        plain = [*request.names, *request.files]
        suffix = f"-{request.slurm_version}" if request.slurm_version else ""
        pinned = [name + suffix if re.fullmatch(r"slurm[a-z_-]*", name) else name for name in plain]
        for names in [pinned] if pinned == plain else [pinned, plain]:
            found = parse_simulation(run(self._dnf("--assumeno", "--cacheonly", "install", *names), 600))
            if not found.problem:
                break
        return names, found

    def _is_installed(self, path: str) -> bool:
        shown = run(["rpm", "--query", "--package", "--queryformat=%{NAME} %{VERSION}-%{RELEASE}", path])
        name, _, version = shown.stdout.partition(" ")
        return self.version(name) == version

    def _dnf(self, *arguments: str) -> list[str]:
        own = [f"--setopt=cachedir={self.lists}", f"--setopt=system_cachedir={self.lists}"] if self.lists else []
        settings = ["--setopt=*.skip_if_unavailable=1", "--setopt=strict=1", *own]
        return ["dnf", *settings, *(f"--disablerepo={name}" for name in self.dead), *arguments]


def parse_simulation(outcome: Outcome) -> Transaction:
    # dnf ends with 1 also when it is told no.
    if not outcome.ok and "Operation aborted" not in outcome.stderr:
        return Transaction(
            problem=" ".join((outcome.stderr.rpartition("Error:")[2] or outcome.complaint).split())[:500]
        )
    rows = [(verb, *row) for verb, table in _SECTION.findall(outcome.stdout) for row in _ROW.findall(table)]
    obsoleted = re.findall(r"^ +replacing +(\S+)\.\w+ ", outcome.stdout, re.M)
    return Transaction(
        added={name: version for verb, name, version in rows if verb == "Installing"},
        changed={name: version for verb, name, version in rows if verb in ("Upgrading", "Downgrading")},
        removed=sorted({*obsoleted, *(name for verb, name, _ in rows if verb == "Removing")}),
    )


def _repositories() -> dict[str, list[str]]:
    """Return the addresses that dnf connects to for each enabled repository: its servers', or its proxy's."""
    # Here, since it is slow to load.
    from urllib.request import getproxies, proxy_bypass

    conf = configparser.ConfigParser(interpolation=None, strict=False)
    with contextlib.suppress(configparser.Error, UnicodeError):
        conf.read(["/etc/dnf/dnf.conf", *sorted(glob.glob("/etc/yum.repos.d/*.repo"))])
        found = {}
        for name in conf.sections():
            urls = re.findall(r"[^\s,]+", " ".join(conf[name].get(key, "") for key in _ADDRESS_KEYS))
            proxy = conf[name].get("proxy", conf.get("main", "proxy", fallback=""))
            is_remote = urls and all(re.match(r"https?://[^/$]+(/|$)", url) for url in urls)
            if is_remote and conf[name].get("enabled", "1").lower() in ("1", "true", "yes", "on"):
                usual = {url: getproxies().get(urlsplit(url).scheme) for url in urls}
                usual = {url: None if proxy_bypass(urlsplit(url).netloc) else each for url, each in usual.items()}
                found[name] = [proxy or usual[url] or url for url in urls]
        return found
    return {}


def _unreachable(repositories: Mapping[str, Sequence[str]]) -> dict[str, str]:
    reasons = {url: f"no answer within {_CONNECT_SECONDS} s" for urls in repositories.values() for url in urls}

    def connect(url: str) -> None:
        # Whatever is not understood here, such as a SOCKS proxy, is left to dnf.
        address = re.match(r"(https?)://(?:[^/]*@)?([\w.-]+)(?::([0-9]+))?(/|$)", url)
        try:
            if address:
                port = int(address[3] or (443 if address[1] == "https" else 80))
                socket.create_connection((address[2], port), _CONNECT_SECONDS / 3).close()
            reasons[url] = ""
        except OSError as error:
            reasons[url] = error.strerror or str(error)

    # A look-up of a name cannot be given a limit, so the threads are not waited for beyond the deadline.
    threads = [threading.Thread(target=connect, args=(url,), daemon=True) for url in reasons]
    deadline = time.monotonic() + _CONNECT_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return {name: reasons[urls[0]] for name, urls in repositories.items() if all(reasons[url] for url in urls)}
