"""Add the shared home to the proof, where the inventory declares users or such a home."""

from dataclasses import replace

from ansible.errors import AnsibleConnectionFailure

from ....module_utils.cluster.proof.settings import PROOF_USER
from ....module_utils.cluster.proof.verdict import FAILED, NOT_CHECKED, PASSED, REMEMBERED, Verdict
from ..features.users import declared
from . import variables
from .base import Action, TaskVars


def with_home(
    action: Action, verdicts: list[Verdict], task_vars: TaskVars, template: variables.Template
) -> list[Verdict]:
    """`action` is delegated to the controller."""
    nodes = [each.node for each in verdicts if each.result == PASSED]
    if not nodes or len(verdicts) < 2 or not {"gpuyard_users", "gpuyard_shared_home"} & task_vars.keys():
        return verdicts
    given = variables.of_host(task_vars, template)
    users = [user["name"] for user in declared(given) if user["state"] == "present"]
    source = given["gpuyard_shared_home"] or ""
    if not users and not source:
        return verdicts
    user = users[0] if users else given["gpuyard_verify_user"]
    if user in (PROOF_USER, "nobody"):
        action.warn("The shared home is not checked. Set gpuyard_verify_user to a user who has a home there.")
        return verdicts
    # A node whose GPUs had to be proven anew may have been installed anew, and have lost its mount.
    again = [each.node for each in verdicts if each.result == PASSED and REMEMBERED not in each.notes]
    request = {"nodes": nodes, "user": user, "source": source, "again": again}
    try:
        result = action.call("_prove_home", request, task_vars)
        unanswered = (FAILED, f"the shared home could not be tried: {result.get('msg')}")
    except AnsibleConnectionFailure:
        result = {}
        unanswered = (NOT_CHECKED, "its GPUs passed, but the controller, which tries the home, is out of reach.")
    homes = result.get("homes") or dict.fromkeys(nodes, unanswered)
    return [_joined(each, *homes[each.node]) if each.node in homes else each for each in verdicts]


def _joined(verdict: Verdict, result: str, note: str) -> Verdict:
    return replace(verdict, result=result, notes=[*verdict.notes, note] if result == PASSED else [note])
