"""Planning and making a change of driver with dnf."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...common.process import Outcome, run
from ..host import files
from ..packages import dnf
from ..packages.manager import SECONDS, Transaction
from .dnf import Dnf
from .installing import SILENCE_SECONDS, Change, out_of_reach
from .vendors import Repository

_NAME = "gpuyard-driver"


class DnfSource(dnf.Dnf):
    """The driver's repository is named only on the command line, so no upgrade ever draws on it."""

    advice = "dkms is in EPEL. If the kernel's headers are no longer served, upgrade it and reboot."

    def __init__(self, folder: Path, repository: Repository, key: Callable[[], str]) -> None:
        super().__init__()
        files.write(folder / "key.asc", key())
        # With module_hotfixes every branch is in sight, whichever of NVIDIA's module streams is enabled.
        settings = ("gpgcheck=1", f"gpgkey=file://{folder}/key.asc", "module_hotfixes=1")
        self._options = [f"--repofrompath={_NAME},{repository.url}", *(f"--setopt={_NAME}.{s}" for s in settings)]
        # Planning lifts no lock, so `foresee` judges the locks itself.
        self._options.append("--disableplugin=versionlock")
        quick = ("retries=1", f"timeout={SILENCE_SECONDS}", "skip_if_unavailable=0")
        options = [*self._options, *(f"--setopt={_NAME}.{s}" for s in quick), "--refresh", f"--repo={_NAME}"]
        query = ["repoquery", "--queryformat=%{name} %{epoch}:%{version}-%{release}\n"]
        listed = run(["dnf", "--assumeyes", "--quiet", *options, *query], SECONDS)
        if not listed.ok:
            raise out_of_reach("dnf", repository.url, listed.complaint[-1500:])
        self.offered: dict[str, list[str]] = {}
        for name, version in re.findall(r"^(\S+) ([0-9]+:\S+)$", listed.stdout, re.M):
            self.offered.setdefault(name, []).append(version)
        self.refresh()

    def foresee(self, change: Change) -> Transaction:
        found = dnf.parse_simulation(run(self._command("--assumeno", change), SECONDS))
        if found.problem:
            return found
        removed = sorted({*found.removed, *change.unwanted})
        if locked := sorted(Dnf().held() & {*found.added, *found.changed, *removed} - set(change.released)):
            return Transaction(problem=f"it would change {', '.join(locked)}, which `dnf versionlock` has locked")
        return replace(found, removed=removed)

    def carry_out(self, change: Change, foreseen: Transaction) -> Outcome:
        outcome = run(self._command("--assumeyes", change), SECONDS)
        left = [name for name in change.unwanted if self.version(name)]
        # Unlike dnf, rpm takes nothing else along.
        return run(["rpm", "--erase", "--allmatches", *left], SECONDS) if outcome.ok and left else outcome

    def _command(self, answer: str, change: Change) -> list[str]:
        """NVIDIA's RPMs require each other by exact version, so the change's pins are not needed."""
        names = [f"{name}-{version}" if version else name for name, version in change.wanted.items()]
        settings = ("--setopt=install_weak_deps=False", "--setopt=clean_requirements_on_remove=False")
        return self._dnf(answer, *settings, *self._options, "install", "--allowerasing", *names)
