"""One batch of a rolling reboot on its way: who is still on course, from what each step and each host answered."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ....module_utils.cluster.proof.verdict import PASSED

Answers = Mapping[str, Mapping[str, Any]]
# Runs a step on the controller.
Ask = Callable[..., Mapping[str, Any]]


@dataclass
class Progress:
    """Handed from task to task. All by Slurm's names for the nodes."""

    # The nodes of this batch for the next task to work on.
    going: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    # These three grow over the whole roll. A node that an admin holds gets an empty verdict.
    verdicts: dict[str, dict[str, Any]] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def stops(self, needs_pass: bool) -> bool:
        """Return whether the roll ends here: after a failure, or if a pass is needed and no node has one."""
        return bool(self.failed) or not (any(self.verdicts.values()) if needs_pass else self.verdicts)

    def take(self, ask: Ask, nodes: list[str], seconds: int) -> None:
        ask("drain", nodes=nodes, seconds=seconds)
        self.left |= ask("take", nodes=nodes)["left"]
        self.going, self.held = [name for name in nodes if name not in self.left], []

    def clear(self, ask: Ask, answers: Answers, boots: Mapping[str, str], server: bool) -> None:
        self._require(answers, "ready")
        boots = {name: boot for name, boot in boots.items() if name in self.going}
        self._drop(ask("clear", boots=boots, server=server)["problems"])

    def admit(self, ask: Ask, answers: Answers, seconds: int) -> None:
        self._require(answers, "back")
        result = ask("admit", nodes=self.going, seconds=seconds)
        self._drop(result["problems"])
        self.held = list(result["held"])
        self.going = [name for name in self.going if name not in self.held]

    def finish(self, ask: Ask, verdicts: Answers, remember: bool) -> None:
        for name in list(self.going):
            verdict = verdicts.get(name, {})
            if verdict.get("result") != PASSED:
                notes = " ".join(verdict.get("notes", ())) or "it gave no answer."
                self._drop({name: f"it did not pass the proof: {notes}"})
        result = ask("finish", passed=self.going, held=self.held, problems=self.failed, remember=remember)
        self._drop(result["problems"])
        self.verdicts |= {name: dict(verdicts[name]) for name in self.going}
        self.verdicts |= {name: {} for name in self.held if name not in self.failed}
        self.going = []

    def _require(self, answers: Answers, stage: str) -> None:
        """A host has to say that it got this far: Ansible drops one that it cannot reach without a word."""
        for name in list(self.going):
            answer = answers.get(name, {})
            if answer.get("reached") != stage:
                self._drop({name: " ".join(str(answer.get("problem") or "it went out of reach.").split())})

    def _drop(self, problems: Mapping[str, str]) -> None:
        self.failed |= problems
        self.going = [name for name in self.going if name not in problems]
