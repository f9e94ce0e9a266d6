"""What a search for a bad node found, in words and as data. Pure."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.reasons import reason
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress

from gpuyard.formats.nccl.ports import likely_causes
from gpuyard.formats.nccl.results import counted, printable
from gpuyard.formats.nccl.run.search import ALONE, Finding, Result, Trial
from gpuyard.formats.nccl.verdict import RDMA_ADVICE, Verdict

FORMAT = 1
# A reason that starts with "gpuyard " is one that site.yml or the health check may lift. This one is the admin's to.
_DRAIN_PREFIX = "NCCL test: "


@dataclass(frozen=True)
class SearchReport:
    nodes: Sequence[str]
    finding: Finding
    # One for each trial, or None where it left nothing to judge.
    verdicts: Sequence[Verdict | None]
    notes: Sequence[str]
    drained: list[str] = field(default_factory=list)
    drain_errors: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.finding.outcome == "passed"

    @property
    def drain_reasons(self) -> dict[str, str]:
        ports = self._suspect_ports()
        return {
            node: reason(_DRAIN_PREFIX, [*_evidence(node, trials), *ports.get(node, ())])
            for node, trials in self.finding.bad.items()
        }

    @property
    def socket_problems(self) -> list[str]:
        """Return the reports of a fall back to sockets. One that is common to all pairs names no node."""
        nodes = {
            node
            for trial, verdict in zip(self.finding.trials, self.verdicts, strict=True)
            if verdict and any(run.wrong_network for run in verdict.runs)
            for node in trial.nodes
        } - self._cleared()
        return [f"{compress(nodes)} used TCP sockets in place of the fabric. {RDMA_ADVICE}"] if nodes else []

    @property
    def label(self) -> str:
        runs = (run.measurement for verdict in self.verdicts if verdict for run in verdict.runs)
        return next((run.label for run in runs if run.label), "")

    @property
    def headline(self) -> str:
        label = f" ({self.label})" if self.label else ""
        if self.passed:
            return f"PASSED{label}: no bad node among {compress(self.nodes)}."
        if not self.finding.bad:
            return f"INCONCLUSIVE{label}: no node can be named."
        return f"BAD NODE{'S' * (len(self.finding.bad) > 1)}{label}: {compress(self.finding.bad)}"

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "passed": self.passed,
            "outcome": self.finding.outcome,
            "label": self.label,
            "nodes": list(self.nodes),
            "bad_nodes": list(self.finding.bad),
            "drained": list(self.drained),
            "rounds": max(trial.round for trial in self.finding.trials),
            "pairs": [
                asdict(trial) | {"nodes": list(trial.nodes), "result": str(trial.result)}
                for trial in self.finding.trials
            ],
            "problems": self._problems(),
            "notes": self._notes(),
        }

    def rows(self) -> list[tuple[str, str, str, str]]:
        """A heading, and a row for each pair."""
        rows = [("ROUND", "NODES", "GB/S", "RESULT")]
        for trial in self.finding.trials:
            busbw = "-" if trial.busbw is None else f"{trial.busbw:g}"
            rows.append((str(trial.round), " ".join(trial.nodes), busbw, _result(trial)))
        return rows

    def as_table(self) -> str:
        lines = aligned(self.rows())
        lines += ["", *(f"Problem: {text}" for text in self._problems()), *(f"Note: {text}" for text in self._notes())]
        return "\n".join(map(printable, [*lines, self.headline]))

    def as_verdict(self) -> Verdict:
        """Every pair's table, for the HTML page."""
        runs = []
        for trial, verdict in zip(self.finding.trials, self.verdicts, strict=True):
            own = [describe_trial(trial)] if trial.bad else []
            runs += [replace(run, problems=own + run.problems) for run in verdict.runs] if verdict else []
        return Verdict(runs, self._problems(), self._notes(), label="search for a bad node")

    def _problems(self) -> list[str]:
        named = [
            f"{node} is bad: it {' and '.join(_evidence(node, trials))}, "
            f"{'while others passed' if trials[0].round == ALONE else 'each of which passed without it'}. "
            f"See: {trials[-1].log}"
            for node, trials in self.finding.bad.items()
        ]
        causes = [*self.socket_problems, *likely_causes(self._suspect_ports())]
        return [*named, *causes, *self.finding.doubts, *self.drain_errors]

    def _cleared(self) -> set[str]:
        """The nodes that passed in a pair."""
        passed = (trial for trial in self.finding.trials if trial.result == Result.PASSED and trial.round != ALONE)
        return {node for trial in passed for node in trial.nodes}

    def _suspect_ports(self) -> dict[str, list[str]]:
        """Return the suspect ports of the nodes that did badly and never well."""
        cleared = self._cleared()
        found: dict[str, list[str]] = {}
        for trial, verdict in zip(self.finding.trials, self.verdicts, strict=True):
            for run in verdict.runs if verdict and trial.bad else ():
                found |= {node: phrases for node, phrases in run.suspect_ports.items() if node not in cleared}
        return found

    def _notes(self) -> list[str]:
        drained = (f"Drained {node}. To undo: scontrol update NodeName={node} State=RESUME" for node in self.drained)
        first = next((trial for trial in self.finding.trials if trial.bad), self.finding.trials[0])
        verdict = self.verdicts[self.finding.trials.index(first)]
        # Where the failure is everywhere, one pair's own words say more than the search can.
        said = [*verdict.all_problems[1:2], *verdict.notes] if verdict and first.result == Result.FAILED else []
        pairs = counted(len(self.finding.trials), "test" if self.finding.trials[0].round == ALONE else "pair")
        quoted = (f"{' and '.join(first.nodes)}: {text}" for text in said)
        return [*self.notes, *quoted, f"The logs of {pairs} are kept. To read one: {first.log}", *drained]


def describe_trial(trial: Trial) -> str:
    """Return a progress line for a trial that has not been compared with the others yet."""
    said = f"{trial.busbw:g} GB/s" if trial.result == Result.PASSED and trial.busbw is not None else _result(trial)
    return printable(f"Round {trial.round}, {' and '.join(trial.nodes)}: {said}")


def _result(trial: Trial) -> str:
    word = trial.result.replace("_", " ")
    return trial.why if trial.why.startswith(word) else f"{word}: {trial.why}" if trial.why else word


def _evidence(node: str, trials: Sequence[Trial]) -> list[str]:
    if trials[0].round == ALONE:
        return ["failed twice by itself"]
    partners: dict[str, list[str]] = {}
    for trial in trials:
        partners.setdefault("was slow" if trial.result == Result.SLOW else "failed", []).append(trial.partner(node))
    return [f"{how} with {', '.join(names)}" for how, names in partners.items()]
