"""Private action: print the proof's table, and fail naming each node and its cause."""

from collections.abc import Mapping
from typing import Any

from ..module_utils.errors import GpuyardError
from ..module_utils.proof.prove import FAILED, NOT_CHECKED, Verdict
from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.playbook.gather import results_of
from ..plugin_utils.cluster.table import proof_table


class ActionModule(Action):
    _requires_connection = False

    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        results = results_of(task_vars, "_gpuyard_proof")
        verdicts = [_verdict(host, results.get(host, {})) for host in task_vars["groups"].get("slurm_compute", ())]
        self.say(proof_table(verdicts))
        failures = [f"{each.node}: {' '.join(each.notes)}" for each in verdicts if each.result == FAILED]
        if failures or arguments["unfinished"]:
            raise GpuyardError("\n".join([*arguments["unfinished"], *failures]))
        return {}


def _verdict(host: str, result: Mapping[str, Any]) -> Verdict:
    if "verdict" in result:
        return Verdict(**{**result["verdict"], "notes": list(result["verdict"]["notes"])})
    return Verdict(host, NOT_CHECKED, [result.get("why", "it is out of this run's reach.")])
