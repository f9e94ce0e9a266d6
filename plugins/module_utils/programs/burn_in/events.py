"""The lines of a burn-in job's log. Each is MARK, the name of one of these classes, and its fields as JSON."""

from __future__ import annotations

import json
import threading
from dataclasses import asdict, dataclass, field
from typing import Union

from ...cluster.health.expect import Counts
from ...cluster.health.finding import Finding
from ...cluster.load_test.result import Result

MARK = "gpuyard-burn-in "
# The job's exit status after an error of its own, which says nothing of the hardware. Slurm uses 1 for a failed node.
OWN_ERROR = 70
BEFORE, DURING, AFTER = "before the load", "under load", "after the load"


@dataclass(frozen=True)
class Identity:
    """One GPU or slice."""

    # As in Gpu: its id, and its card's PCI address.
    gpu: str
    card: str
    model: str | None = None
    serial: str | None = None
    uuid: str | None = None
    profile: str | None = None
    power_limit: float | None = None


@dataclass(frozen=True)
class Start:
    node: str
    counts: Counts
    gpus: list[Identity]
    driver: str | None = None
    simulated: bool = False


@dataclass(frozen=True)
class Reading:
    """A card's sensors, `at` seconds after the load began. None is what the card does not tell."""

    card: str
    at: float
    temperature_c: float | None = None
    clock_mhz: float | None = None
    power_w: float | None = None
    slowdowns: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Found:
    # BEFORE, DURING or AFTER. A finding is logged once, when it is first seen.
    when: str
    finding: Finding


@dataclass(frozen=True)
class Loaded:
    """One result of the load on one GPU."""

    gpu: str
    result: Result


@dataclass(frozen=True)
class Copied:
    """Copies from one GPU to another."""

    source: str
    target: str
    gbps: float | None = None
    wrong_words: int = 0
    # Whether the two reach each other's memory directly, and over how many NVLinks or XGMI links.
    peer: bool = False
    links: int = 0
    not_run: str = ""
    error: str = ""


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Progress:
    """How the node is doing so far, for whoever waits."""

    node: str
    at: float
    hottest_c: float | None
    faulty: bool
    simulated: bool


@dataclass(frozen=True)
class End:
    # How many events came before, so that the loss of one cannot go unnoticed.
    events: int


Event = Union[Start, Reading, Found, Loaded, Copied, Note, Progress, End]


def line(event: Event) -> str:
    return f"{MARK}{type(event).__name__} {json.dumps(asdict(event))}"


class Journal:
    """Prints a job's events, from any thread."""

    def __init__(self) -> None:
        self._lock, self._count = threading.Lock(), 0
        # Whether anything so far will fail the node, for the line of progress.
        self.faulty = False

    def add(self, event: Event) -> None:
        with self._lock:
            self.faulty |= _is_fault(event)
            self._count += 1
            print(line(event), flush=True)

    def close(self) -> None:
        self.add(End(self._count))


def _is_fault(event: Event) -> bool:
    if isinstance(event, Loaded):
        return bool(event.result.error or event.result.wrong_words or event.result.wrong_answers)
    if isinstance(event, Copied):
        return bool(event.error or event.wrong_words)
    return isinstance(event, Found) and event.finding.drains
