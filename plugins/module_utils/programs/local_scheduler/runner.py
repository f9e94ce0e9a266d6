"""How a task is started and watched. The schedule knows nothing else of containers or processes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...common.errors import GpuyardError
from .gpus import Claim
from .tasks import Task


class RunnerDown(GpuyardError):
    """The runner does not answer, so nothing is known of the tasks for now. They may well be running."""


@dataclass(frozen=True)
class Starting:
    reason: str = ""


@dataclass(frozen=True)
class Running:
    since: float


@dataclass(frozen=True)
class Ended:
    """`code` is None where the command did not run, or its end cannot be read. `reason` then says why."""

    code: int | None
    out_of_memory: bool = False
    reason: str = ""


class Runner(Protocol):
    """Any call may raise RunnerDown. All but `start` also serve for tasks that an earlier driver started."""

    def gpus_in_use(self) -> Mapping[str, str]:
        """Name who has each GPU, by its id, among all runs on this machine. This holds even where a lock was lost."""

    def start(self, task: Task, variables: Mapping[str, str], claim: Claim) -> None:
        """Start a task. It appends to its log and outlives the driver, as do the claim's locks."""

    def look(self, tasks: Sequence[Task]) -> Mapping[Task, Starting | Running | Ended]:
        """Return the tasks of which there is news. The log of one that has ended is complete."""

    def signal(self, task: Task, name: str) -> bool:
        """Signal every process of the task. False if it is too early for that."""

    def address(self, task: Task, url: str) -> str:
        """Return the URL at which this machine reaches a server that the task knows as `url`."""

    def remove(self, task: Task) -> None:
        """Remove what is left of a task that has ended."""
