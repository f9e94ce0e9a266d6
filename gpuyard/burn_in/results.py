"""What a burn-in found, as plain data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.expect import Counts
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.result import Measured, Result
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.burn_in.events import Copied, Identity, Reading

from gpuyard.formats.nccl.report.search import SearchReport

# INCOMPLETE is neither: no fault was found, but a part of the test did not run.
PASSED, FAILED, INCOMPLETE = "passed", "failed", "incomplete"


@dataclass(kw_only=True)
class Judged:
    # What is wrong with it, what was not tested, and what is worth knowing but fails nothing.
    problems: list[str] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def parts(self) -> Sequence["Judged"]:
        return ()

    @property
    def outcome(self) -> str:
        outcomes = {part.outcome for part in self.parts}
        if self.problems or FAILED in outcomes:
            return FAILED
        return INCOMPLETE if self.untested or INCOMPLETE in outcomes else PASSED


@dataclass
class Card(Judged):
    """One GPU or slice."""

    node: str
    identity: Identity
    # Over the whole load: every error, and the lowest that each speed stayed at.
    result: Result
    readings: list[Reading]

    @property
    def measured(self) -> Measured:
        it = self.identity
        return Measured(self.node, it.gpu, it.card, it.uuid, it.model, it.profile, it.power_limit, self.result)

    @property
    def hottest_c(self) -> float | None:
        return max((each.temperature_c for each in self.readings if each.temperature_c is not None), default=None)

    @property
    def slowest_mhz(self) -> float | None:
        return min((each.clock_mhz for each in self.readings if each.clock_mhz is not None), default=None)

    @property
    def most_w(self) -> float | None:
        return max((each.power_w for each in self.readings if each.power_w is not None), default=None)

    @property
    def slowdowns(self) -> list[str]:
        return sorted({name for each in self.readings for name in each.slowdowns})


@dataclass
class NodeResult(Judged):
    name: str
    # The command that prints its job's log.
    log: str = ""
    driver: str | None = None
    simulated: bool = False
    counts: Counts | None = None
    cards: list[Card] = field(default_factory=list)
    copies: list[Copied] = field(default_factory=list)
    # How it differs from most nodes like it.
    differences: list[str] = field(default_factory=list)
    # Its outcome in the pair search, or None where that did not run.
    fabric: str | None = None

    @property
    def parts(self) -> Sequence[Judged]:
        return self.cards


@dataclass
class BurnIn(Judged):
    # The id of the run that made the load, and when that was submitted.
    run: str
    created: str
    duration_s: int
    nodes: list[NodeResult]
    # One for each kind of node.
    searches: list[SearchReport] = field(default_factory=list)

    @property
    def parts(self) -> Sequence[Judged]:
        return self.nodes

    @property
    def passed(self) -> bool:
        return self.outcome == PASSED

    @property
    def simulated(self) -> bool:
        return any(node.simulated for node in self.nodes) or any(card.result.simulated for card in self.cards())

    def cards(self) -> Iterator[Card]:
        return (card for node in self.nodes for card in node.cards)
