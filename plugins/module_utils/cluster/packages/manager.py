"""What apt and dnf have in common."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...common.process import Outcome

SECONDS = 1800


@dataclass(frozen=True)
class Request:
    # Names, names with a version, or files.
    names: Sequence[str]
    # The version that Slurm's packages get, where it is offered.
    slurm_version: str = ""
    # Installed packages that may be removed.
    replaces: Sequence[str] = ()
    # Files that may be rebuilds of what is installed, or older than it.
    files: Sequence[str] = ()


@dataclass(frozen=True)
class Transaction:
    """What a request would do. `added` and `changed` have each package's new version."""

    added: dict[str, str] = field(default_factory=dict)
    changed: dict[str, str] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    # The package manager's words, if it finds no way.
    problem: str = ""


class Manager(ABC):
    name: str

    def __init__(self, lists: str = "") -> None:
        """`lists` is a folder for the package lists, to leave the host's own as they are."""
        self.lists = lists
        # Each source that did not answer the last refresh, with the reason.
        self.dead: dict[str, str] = {}

    @abstractmethod
    def version(self, name: str) -> str | None:
        """Return the version of a package that is completely installed."""

    @abstractmethod
    def absent(self, names: Sequence[str]) -> list[str]:
        """Return those that are not completely installed. A name may carry a version."""

    @abstractmethod
    def unfinished(self) -> set[str]:
        """Return the packages whose installation was cut short."""

    @abstractmethod
    def owner(self, path: str) -> tuple[str, str] | None:
        """Return the name and version of the package that a file belongs to."""

    @abstractmethod
    def has_lists(self) -> bool: ...

    @abstractmethod
    def refresh(self) -> None:
        """Fetch the lists of the sources that answer, and note the others in `dead`."""

    @abstractmethod
    def simulate(self, request: Request) -> Transaction: ...

    @abstractmethod
    def needs_dead_source(self, request: Request) -> bool: ...

    @abstractmethod
    def install(self, request: Request) -> Outcome: ...


def without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def last_output(outcome: Outcome) -> str:
    return without_login("\n".join([*outcome.stdout.splitlines()[-6:], *outcome.stderr.splitlines()[-8:]]))
