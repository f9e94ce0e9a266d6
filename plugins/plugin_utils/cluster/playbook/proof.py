"""Join the nodes' examinations to the controller's tests, and say whether the run has proven the cluster."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ansible.errors import AnsibleConnectionFailure

from ....module_utils.cluster.health.expect import odd_ones
from ....module_utils.cluster.proof.examination import Examination, examination_from_dict
from ....module_utils.cluster.proof.overview import Overview, overview_from_json
from ....module_utils.cluster.proof.verdict import FAILED, NOT_CHECKED, PASSED, Verdict
from ....module_utils.common.errors import GpuyardError
from .base import Action, TaskVars


@dataclass(frozen=True)
class Examined:
    found: Examination
    # The fields of a prove.Request that come from the node's variables.
    how: dict[str, Any]


def examined_in(results: Mapping[str, Mapping[str, Any]]) -> dict[str, Examined]:
    """`results` are those of the action _examine. The keys stay."""
    return {
        key: Examined(examination_from_dict(json.loads(result["examination"])), json.loads(result["how"]))
        for key, result in results.items()
        if "examination" in result
    }


def is_settled(nodes: Iterable[Examined], overview: Overview) -> bool:
    """Return whether the controller would find nothing to test."""
    return all(
        overview.settled.get(each.found.node) == each.found.cards
        and not (each.found.troubles or each.how["always"] or each.how["accepted"])
        for each in nodes
    )


def ask_controller(action: Action, nodes: Iterable[Examined], task_vars: TaskVars) -> Overview:
    """`action` is delegated to the controller."""
    requests = [
        {
            "node": each.found.node,
            # A missing card also shows in Slurm's count, and the health check will see for itself that it is back.
            "faults": [] if each.found.findings or each.found.absences else each.found.faults,
            "sound": not each.found.troubles,
            "cards": each.found.cards,
            **each.how,
        }
        for each in nodes
    ]
    # Ansible stars out a no_log argument's text wherever the result holds it, so it must never be a bare "[]".
    try:
        result = action.call("_prove", {"requests": json.dumps({"requests": requests})}, task_vars)
    except AnsibleConnectionFailure as error:
        # Ansible would take the first host of the play for unreachable.
        raise GpuyardError(f"The controller, which tests the nodes, is out of reach: {error}") from None
    if "overview" not in result:
        raise GpuyardError(f"The controller could not test the nodes: {result.get('msg')}")
    return overview_from_json(result["overview"])


def verdicts_of(nodes: Iterable[Examined], overview: Overview) -> dict[str, Verdict]:
    found = {each.found.node: each.found for each in nodes}
    odd = odd_ones({name: each.counts for name, each in found.items() if each.counts and not each.troubles})
    return {name: _joined(each, overview.verdicts.get(name), odd.get(name, [])) for name, each in found.items()}


def _joined(found: Examination, verdict: Verdict | None, odd: list[str]) -> Verdict:
    verdict = verdict or Verdict(found.node, FAILED, ["the controller has no record of it. Run site.yml."])
    remarks = [*found.warnings, *(f"Note: {phrase}. gpuyard_expect makes that a failure." for phrase in odd)]
    notes = verdict.notes
    if found.troubles:
        # The controller knows the findings only by the short words of a drain's reason.
        known = " ".join(found.troubles)
        rest = [note for note in notes if note.split("; ")[0].rstrip(".") not in known] * (verdict.result == FAILED)
        verdict, notes = replace(verdict, result=FAILED, load={}), [*found.troubles, *rest]
    return replace(verdict, hardware=found.hardware, notes=[*notes, *remarks])


def unexamined(name: str, why: str, overview: Overview) -> Verdict:
    """A node that this run did not look at still fails it while it stands failed."""
    verdict = overview.verdicts.get(name)
    return verdict if verdict and verdict.result == FAILED else Verdict(name, NOT_CHECKED, [why])


def failures_of(verdicts: Iterable[Verdict], overview: Overview, examined: Collection[str]) -> list[str]:
    rows = {each.node: each for each in verdicts}
    failures = [
        f"{each.node}: {' '.join(each.notes)}" for each in rows.values() if each.result == FAILED and not each.excused
    ]
    standing = {**overview.verdicts, **{name: rows[name] for name in examined}}
    if examined and not failures and not any(each.result == PASSED for each in standing.values()):
        failures.append("No node has a pass that still stands, so nothing is proven. The table says why.")
    own = [rows[name] for name in examined]
    if not failures and not any(each.result == PASSED for each in own):
        failures = [f"{each.node} could not be tested: {' '.join(each.notes)}" for each in own if each.not_run]
    return [*overview.faults, *failures]
