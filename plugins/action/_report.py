"""Private action: have the controller test the examined nodes, make the table, and fail naming each cause."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..module_utils.cluster.proof.overview import Overview, overview_from_json
from ..module_utils.cluster.proof.table import proof_table
from ..module_utils.cluster.proof.verdict import Verdict, news_for_alerts
from ..module_utils.common.errors import GpuyardError
from ..plugin_utils.cluster.features.alerts import URLS
from ..plugin_utils.cluster.playbook import journal, proof, variables
from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.playbook.gather import results_of
from ..plugin_utils.cluster.playbook.home_proof import with_home


class ActionModule(Action):
    _requires_connection = False

    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        results = results_of(task_vars, "_gpuyard_proof")
        examined = proof.examined_in(results)
        has_controller = bool(task_vars["groups"].get("slurm_controller"))
        if examined and not has_controller:
            raise GpuyardError(
                "The controller runs the proof's jobs. Put it in the inventory's group slurm_controller."
            )
        # A run whose --limit leaves out every compute node still says how they stand.
        skipped = self._task.check_mode or any("why" in each for each in results.values())
        asks = examined or (has_controller and not skipped)
        overview = self._overview(list(examined.values()), task_vars) if asks else Overview()
        found = proof.verdicts_of(examined.values(), overview)
        verdicts = []
        for host in map(str, task_vars["groups"].get("slurm_compute", ())):
            if host in examined:
                verdicts.append(found[examined[host].found.node])
            else:
                name = str(task_vars["hostvars"][host].get("slurm_compute_node_name") or host)
                why = results.get(host, {}).get("why")
                verdicts.append(proof.unexamined(name, why or "it is out of this run's reach.", overview))
        verdicts = with_home(self, verdicts, task_vars, self._templar.template)
        try:
            self._note_for_alerts(verdicts, task_vars)
        except Exception as error:
            # Whatever keeps the controller from hearing of them, the verdicts stand as they are.
            self.warn(f"No alert will tell of this proof: {error}")
        failures = proof.failures_of(verdicts, overview, found)
        in_rows = tuple(f"{each.node}: " for each in verdicts)
        faults = [each for each in failures if not each.startswith(in_rows)]
        journal.add(journal.Entry(table=proof_table(verdicts), faults=faults))
        if errors := [*arguments["unfinished"], *failures]:
            return {"failed": True, "msg": "\n".join(errors), "in_summary": True}
        return {}

    def _overview(self, nodes: Sequence[proof.Examined], task_vars: TaskVars) -> Overview:
        """On a sound cluster that this run has not changed, its first look at the controller has the answer."""
        looked = task_vars.get("_gpuyard_control", {}).get("proofs")
        if looked and not task_vars["_gpuyard_plan"]["needed"]:
            overview = overview_from_json(looked)
            if proof.is_settled(nodes, overview):
                return overview
        return proof.ask_controller(self, nodes, task_vars)

    def _note_for_alerts(self, verdicts: Sequence[Verdict], task_vars: TaskVars) -> None:
        news = news_for_alerts(verdicts)
        if not any(news.values()) or not task_vars["groups"].get("slurm_controller"):
            return
        given = variables.of_cluster(task_vars, self._templar.template, task_vars["groups"]["slurm_controller"][0])
        if any(given[name] for name in URLS):
            result = self.call("_note_proofs", {"verdicts": json.dumps(news)}, task_vars)
            if result.get("failed"):
                raise GpuyardError(result.get("msg", "the controller refused it."))
