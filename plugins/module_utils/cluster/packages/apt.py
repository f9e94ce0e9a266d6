"""apt and dpkg."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...common.process import Outcome, run
from ..host import files
from .manager import SECONDS, Manager, Request, Transaction, without_login

# needrestart would restart slurmd, munged or the database under running jobs.
_ENV = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
_LOCK_SECONDS = 300
_FIRST_ANSWER_SECONDS = 20
_INSTALL = (
    *("install", "--yes", "--no-install-recommends", "-o", "APT::Get::AutomaticRemove=false"),
    *("-o", f"DPkg::Lock::Timeout={_LOCK_SECONDS}", "-o", "Dpkg::Options::=--force-confold"),
)
_NO_ANSWER = re.compile(r"onnect|resolv|timed out|^50[234] ")
_COMPLETE = ("installed", "triggers-pending", "triggers-awaited")
POLICY = Path("/usr/sbin/policy-rc.d")
_POLICY_ENV = {"GPUYARD_INSTALLING": "1"}

# A killed run leaves this behind. So it refuses only our own apt, and otherwise answers as the host did before.
_POLICY_SCRIPT = f"""#!/bin/sh
{files.MARK}
[ -z "$GPUYARD_INSTALLING" ] || exit 101
[ ! -x "$0.before-gpuyard" ] || exec "$0.before-gpuyard" "$@"
# invoke-rc.d puts an action in brackets for a service that is not enabled.
case "$*" in *"("*) exit 101 ;; esac
"""


class Apt(Manager):
    name = "apt"

    def version(self, name: str) -> str | None:
        return next((version for _, state, version in _query(name) if state in _COMPLETE), None)

    def absent(self, names: Sequence[str]) -> list[str]:
        parts = {each: (re.split("[:=/]", each)[0], each.partition("=")[2] or "*") for each in names}
        found = _query(*(name for name, _ in parts.values())) if names else []
        has = {name: version for name, state, version in found if state in _COMPLETE}
        return [each for each, (name, glob) in parts.items() if not (name in has and fnmatch.fnmatch(has[name], glob))]

    def unfinished(self) -> set[str]:
        return {name for name, state, _ in _query() if state in ("half-installed", "unpacked", "half-configured")}

    def owner(self, path: str) -> tuple[str, str] | None:
        found = re.search(r"^(?!diversion |local )([^\s:,]+)", run(["dpkg-query", "--search", path]).stdout, re.M)
        return next(((name, version) for name, _, version in _query(found[1])), None) if found else None

    def has_lists(self) -> bool:
        return bool(glob.glob(f"{self.lists or '/var/lib/apt/lists'}/*_Packages*"))

    def refresh(self) -> None:
        command = self._apt("update", "-o", "Acquire::Retries=1", "-o", "Acquire::http::Timeout=15")
        # apt's own limit covers neither a name server that is silent, nor a server that accepts and says nothing.
        answer = (r"(?m)^(Hit|Get):[0-9]+ (?!file:)", _FIRST_ANSWER_SECONDS)
        deadline = time.monotonic() + _LOCK_SECONDS
        outcome = run(command, SECONDS, _ENV, sign_of_life=answer)
        # A new host fetches the lists by itself, and apt does not wait for that lock.
        while "Could not get lock" in outcome.stderr and time.monotonic() < deadline:
            time.sleep(2)
            outcome = run(command, SECONDS, _ENV, sign_of_life=answer)
        if outcome.code is None:
            sources = [_source(url) for url in _urls(self._apt("update")) if url.endswith("/InRelease")]
            remote = [source for source in sources if not source.startswith(("file:", "copy:"))]
            self.dead = dict.fromkeys(remote, f"no answer within {_FIRST_ANSWER_SECONDS} s")
        else:
            self.dead = parse_dead_sources(outcome.stderr)

    def simulate(self, request: Request) -> Transaction:
        with self._installing(request) as command:
            return parse_simulation(run([*command, "--simulate", "--", *request.names, *request.files], 300, _ENV))

    def needs_dead_source(self, request: Request) -> bool:
        if not self.dead:
            return False
        with self._installing(request) as command:
            urls = _urls(command, *request.names, *request.files)
        return any(url.startswith(f"{source}/") for url in urls for source in self.dead)

    def install(self, request: Request) -> Outcome:
        with self._installing(request) as command, no_daemons():
            keep = [] if request.replaces else ["--no-remove"]
            return run([*command, *keep, "--", *request.names, *request.files], SECONDS, _ENV | _POLICY_ENV)

    @contextlib.contextmanager
    def _installing(self, request: Request) -> Iterator[list[str]]:
        is_exact = bool(request.files) or any("=" in name for name in request.names)
        command = self._apt(*_INSTALL, *["--reinstall", "--allow-downgrades"] * is_exact)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as pins:
            if request.slurm_version:
                # A pin also reaches the packages that the named ones draw in. The first one for a package wins.
                pins.write(f"Package: *slurm*\nPin: version {request.slurm_version}\nPin-Priority: 999\n\n")
                pins.write(files.read_text(Path("/etc/apt/preferences")) or "")
                pins.flush()
                command += ["-o", f"Dir::Etc::Preferences={pins.name}"]
            yield command

    def _apt(self, *arguments: str) -> list[str]:
        own = ["-o", f"Dir::State::Lists={self.lists}", "-o", f"Dir::Cache={self.lists}/cache"] if self.lists else []
        if self.lists:
            for folder in ("partial", "cache/archives/partial"):
                Path(self.lists, folder).mkdir(parents=True, exist_ok=True)
        return ["apt-get", "--quiet", *own, *arguments]


def parse_simulation(outcome: Outcome) -> Transaction:
    if not outcome.ok:
        unmet = re.findall(r"^ +(.*(?:Depends|Conflicts|Breaks): .*)", outcome.stdout, re.M)
        errors = re.findall(r"^E: (.*)", outcome.stderr, re.M)
        return Transaction(problem="; ".join((unmet or errors)[:3]) or outcome.complaint[-500:])
    installs = re.findall(r"^Inst ([^\s:]+)\S* (?:\[(\S+)\] )?\((\S+)", outcome.stdout, re.M)
    return Transaction(
        added={name: new for name, old, new in installs if not old},
        changed={name: new for name, old, new in installs if old not in ("", new)},
        removed=sorted(re.findall(r"^(?:Remv|Purg) ([^\s:]+)", outcome.stdout, re.M)),
    )


def parse_dead_sources(errors: str) -> dict[str, str]:
    dead: dict[str, str] = {}
    for url, reason in re.findall(r"^[EW]: Failed to fetch (\S+) +(.*)", without_login(errors), re.M):
        if _NO_ANSWER.search(reason):
            dead.setdefault(_source(url), reason.strip())
    return dead


def _source(url: str) -> str:
    """Return the repository that a list belongs to."""
    return (url.partition("/dists/")[0] if "/dists/" in url else url.rpartition("/")[0]).removesuffix("/.")


def _urls(command: Sequence[str], *names: str) -> list[str]:
    """Return what the command would download."""
    shown = run([*command, "--print-uris", "--", *names], 300, _ENV).stdout
    return re.findall(r"^'(\S+)' ", without_login(shown), re.M)


def _query(*names: str) -> list[tuple[str, str, str]]:
    shown = run(["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status} ${Version}\n", "--", *names])
    return re.findall(r"^(\S+) (\S+) (\S+)$", shown.stdout, re.M)


@contextlib.contextmanager
def no_daemons(path: Path = POLICY) -> Iterator[None]:
    """Keep packages that are installed with `_POLICY_ENV` from starting their daemons.

    One with no slurm.conf would hold apt up for minutes. The site's own policy comes back, even after a kill.
    """
    kept = path.with_name(f"{path.name}.before-gpuyard")
    if os.path.lexists(path) and files.MARK not in (files.read_text(path) or ""):
        path.replace(kept)
    try:
        files.write(path, _POLICY_SCRIPT, 0o755)
        yield
    finally:
        path.unlink(missing_ok=True)
        if os.path.lexists(kept):
            kept.replace(path)
