"""Private action: one step of a rolling reboot, with what this run knows added."""

import json
from collections.abc import Mapping
from typing import Any

from ..module_utils.cluster.control.view import view_from_json
from ..module_utils.cluster.proof.table import proof_table
from ..module_utils.cluster.proof.verdict import NOT_CHECKED, REMEMBERED, Verdict
from ..module_utils.cluster.rolling_reboot.node import BOOT_COMMAND
from ..module_utils.cluster.rolling_reboot.record import Entry
from ..module_utils.common.errors import GpuyardError
from ..plugin_utils.cluster.playbook import proof, variables
from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.playbook.gather import results_of
from ..plugin_utils.cluster.playbook.runner import require_free, this_run
from ..plugin_utils.cluster.rolling_reboot.batch import Progress
from ..plugin_utils.cluster.rolling_reboot.sequence import Candidate, format_roll, plan_roll, shortfall
from ..plugin_utils.cluster.settings import cluster_settings

_HELD = "it was rebooted, and stays drained by an admin's word."


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        request = dict(arguments)
        step = request.pop("step")
        if step == "identify":
            identity = self._ask(step, task_vars, asker=json.loads(this_run())["machine"])
            return {**identity, **self._preview(task_vars)}
        if step in ("require_no_job", "require_health"):
            return self._ask(step, task_vars, **request)
        if step == "plan":
            return self._plan(request["driver"], task_vars)
        if step in ("begin", "end"):
            return self._ask(step, task_vars, run=this_run(), **request)
        plan = json.loads(task_vars["_gpuyard_roll"]["plan"])
        progress = Progress(**json.loads(task_vars.get("_gpuyard_batch", {}).get("progress", "{}")))
        if step == "report":
            return self._report(plan, progress)
        self._advance(step, request, plan, progress, task_vars)
        return {
            "changed": step in ("take", "finish"),
            "progress": json.dumps(vars(progress)),
            "stops": progress.stops(plan["needs_pass"]),
            "hosts": {plan["hosts"][name]: {"reboot": name in plan["boots"]} for name in progress.going},
        }

    def _ask(self, step: str, task_vars: TaskVars, **request: Any) -> dict[str, Any]:
        result = self.call("_rolling_reboot", {"step": step, "request": json.dumps(request)}, task_vars)
        result.pop("invocation", None)
        if result.get("failed"):
            raise GpuyardError(result.get("msg", "the module failed."))
        return result

    def _preview(self, task_vars: TaskVars) -> dict[str, Any]:
        """Ask a node whose driver is not as wanted what the roll would do to it."""
        host = task_vars["_gpuyard_host"]
        if not host["driver_pending"]:
            return {}
        action = "preview_change" if task_vars.get("_rolling_reboot_driver") else "preview_reboot"
        result = self.call("_gpu_driver", {"action": action, "desired": host["features"]["gpu_driver"]}, task_vars)
        if result.get("failed"):
            return {"faults": [result.get("msg", "its driver could not be read.")]}
        return {"faults": result.get("faults", []), "steps": result.get("steps", [])}

    def _plan(self, driver: bool, task_vars: TaskVars) -> dict[str, Any]:
        looked = task_vars["_gpuyard_control"]
        inventory, view = variables.inventory_of(task_vars, looked["inventory"]), view_from_json(looked["view"])
        given = variables.of_cluster(task_vars, self._templar.template, inventory.controller)
        settings = cluster_settings(given, inventory.groups)
        if not 1 <= given["gpuyard_reboot_timeout"] <= 86400:
            raise GpuyardError(f"gpuyard_reboot_timeout: found {given['gpuyard_reboot_timeout']}. Give 1 to 86400.")
        require_free(view.lock, this_run(), settings.break_lock)
        identities, inspected = results_of(task_vars, "_gpuyard_identity"), results_of(task_vars, "_gpuyard_host")
        candidates = {}
        for host in map(str, task_vars["ansible_play_hosts_all"]):
            own = identities.get(host, {})
            parts = {"the controller": host == inventory.controller, "the database host": host == inventory.database}
            candidates[inventory.node_name_of(host)] = Candidate(
                host,
                own.get("boot", ""),
                inspected[host]["driver_pending"] if own.get("boot") else "",
                [part for part, plays in {**parts, "an NFS server": own.get("exports")}.items() if plays],
                own.get("runs_ansible", False),
                own.get("faults", []),
            )
        entries = {name: Entry(**entry) for name, entry in self._ask("recall", task_vars)["entries"].items()}
        roll = plan_roll(candidates, view, entries, driver, settings.drain_batch)
        changes = {name: candidates[name].pending for name in roll.nodes if driver and candidates[name].pending}
        steps = {name: identities[candidates[name].host].get("steps", []) for name in roll.nodes}
        self.show(format_roll(roll, view, changes, settings.drain_timeout, steps))
        plan = {
            "batches": roll.batches,
            "left": roll.left,
            "hosts": {name: candidates[name].host for name in roll.nodes},
            "boots": {name: candidates[name].boot for name in roll.nodes if name not in roll.rebooted},
            "driver": driver,
            "needs_pass": not all(view.nodes[name].out_by_admin for name in roll.nodes),
            "server": any(candidates[name].serves for name in roll.nodes),
            "drain_timeout": settings.drain_timeout,
            "register_timeout": settings.register_timeout,
        }
        return {
            "changed": self._task.check_mode and bool(roll.batches),
            "plan": json.dumps(plan),
            "batches": len(roll.batches),
            # For a driver, what is pending on the nodes says who is due.
            "due": [] if driver else roll.nodes,
            "generation": view.lock.generation,
            "reboot_timeout": given["gpuyard_reboot_timeout"],
            "boot_command": BOOT_COMMAND,
        }

    def _advance(
        self, step: str, request: Mapping[str, Any], plan: Mapping[str, Any], progress: Progress, task_vars: TaskVars
    ) -> None:
        def ask(step: str, **request: Any) -> dict[str, Any]:
            return self._ask(step, task_vars, run=this_run(), **request)

        def answers(variable: str) -> dict[str, Mapping[str, Any]]:
            return {name: task_vars["hostvars"][plan["hosts"][name]].get(variable) or {} for name in progress.going}

        if step == "take":
            progress.take(ask, plan["batches"][request["batch"]], plan["drain_timeout"])
        elif step == "clear":
            progress.clear(ask, answers("_gpuyard_rolled"), plan["boots"], plan["server"])
        elif step == "admit":
            progress.admit(ask, answers("_gpuyard_rolled"), plan["register_timeout"])
        else:
            progress.finish(ask, self._prove(answers("_gpuyard_proof"), task_vars), remember=not plan["driver"])

    def _prove(self, results: Mapping[str, Mapping[str, Any]], task_vars: TaskVars) -> dict[str, dict[str, Any]]:
        verdicts: dict[str, dict[str, Any]] = {name: {"notes": [each.get("msg", "")]} for name, each in results.items()}
        nodes = proof.examined_in(results).values()
        try:
            found = proof.verdicts_of(nodes, proof.ask_controller(self, nodes, task_vars)) if nodes else {}
        except GpuyardError as error:
            return {name: {"notes": [str(error)]} for name in results}
        for name, each in found.items():
            # A pass from before the reboot says nothing of the new kernel or driver.
            untested = {"notes": ["its jobs could not start, as when its partitions are closed."]}
            verdicts[name] = untested if REMEMBERED in each.notes else vars(each)
        return verdicts

    def _report(self, plan: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
        rows = [
            Verdict(**each) if each else Verdict(name, NOT_CHECKED, [_HELD]) for name, each in progress.verdicts.items()
        ]
        if rows:
            self.show(proof_table(rows))
        if words := shortfall(plan["hosts"], list(progress.verdicts), plan["left"] | progress.left, progress.failed):
            raise GpuyardError(words)
        return {}
