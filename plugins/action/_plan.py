"""Private action: describe, render, check and plan, once for the whole cluster."""

import json
import uuid
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ..module_utils.cluster.host.files import CONF_DIR
from ..module_utils.cluster.node.reasons import HARDWARE, reason
from ..module_utils.common.errors import GpuyardError
from ..plugin_utils.cluster import messages, preflight
from ..plugin_utils.cluster.features.projection import after_roles
from ..plugin_utils.cluster.plan import Plan, Step
from ..plugin_utils.cluster.playbook import accounts
from ..plugin_utils.cluster.playbook.base import Action, TaskVars
from ..plugin_utils.cluster.playbook.gather import situation_of
from ..plugin_utils.cluster.playbook.runner import require_free, this_run
from ..plugin_utils.cluster.preparation import choose_key, hosts_to_prepare, proof_ids, slurm_ids
from ..plugin_utils.cluster.removals import refusal, removals_of
from ..plugin_utils.cluster.situation import Situation


class ActionModule(Action):
    _requires_connection = False

    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        situation = situation_of(task_vars, self._templar.template)
        if arguments["stage"] == "preview":
            return self._preview(situation, task_vars)
        plan = Plan(_only_prepared(situation, task_vars["_gpuyard_plan"]["prepare"]))
        if arguments["stage"] == "rounds":
            return self._rounds(plan)
        if arguments["stage"] == "rollback":
            return _step_result(plan.rollback())
        step = plan.step(arguments["batch"])
        deferred = messages.unfinished(plan, arguments["batch"])
        return {**_step_result(step), **_diff(plan.situation, step.transition.files), "deferred": deferred}

    def _preview(self, situation: Situation, task_vars: TaskVars) -> dict[str, Any]:
        require_free(situation.view.lock, this_run(), situation.settings.break_lock)
        situation, due = after_roles(situation)
        for warning in preflight.warnings_of(situation):
            self.warn(warning)
        plan = Plan(situation)
        rounds, prepare = plan.rounds(), hosts_to_prepare(situation, plan.key, due)
        steps, fair_use = accounts.preview(
            task_vars, self._templar.template, situation.inventory.controller, plan.goal.needs.changes
        )
        actions = messages.steps_of(plan, rounds, prepare, steps)
        for warning in fair_use.pop("warnings", ()):
            self.warn(warning)
        removals = [*removals_of(plan, prepare), *fair_use.pop("removals", ())]
        if kept := messages.format_kept(plan):
            self.show(kept)
        if removals and not situation.settings.confirmed:
            if not self._task.check_mode:
                raise GpuyardError(refusal(removals))
            self.warn("This plan takes something away, so its run needs -e gpuyard_confirm=true.")
        # Only now, since they speak of what is about to happen.
        for notice in messages.notices(plan):
            self.warn(notice)
        self.show(messages.format_plan(plan, actions, removals))
        result = {
            "needed": bool(rounds or prepare),
            "prepare": prepare,
            "steps": actions,
            "because": list(plan.goal.needs.changes),
            "undone": messages.undone(plan, bool(actions)),
            "generation": situation.view.lock.generation,
            "key_source": plan.key.source,
            "generate_key": plan.key.fingerprint is None,
            "slurm_ids": slurm_ids(situation),
            "proof_ids": proof_ids(situation),
            **fair_use,
        }
        if self._task.check_mode:
            result |= {**_diff(plan.situation, plan.goal.files.texts), "changed": bool(rounds or steps)}
        return result

    def _rounds(self, plan: Plan) -> dict[str, Any]:
        for notice in messages.notices(plan):
            self.warn(notice)
        settings, unfit = plan.situation.settings, {**plan.description.moved, **plan.description.lost}
        return {
            "rounds": plan.rounds(),
            "drained": plan.to_drain,
            "unfit": {name: reason(HARDWARE, what) for name, what in unfit.items()},
            "drain_timeout": settings.drain_timeout,
            "register_timeout": settings.register_timeout,
        }


def _only_prepared(situation: Situation, visited: Collection[str]) -> Situation:
    """A host on which a role has failed counts as out of reach."""
    # Ansible may already have taken such a host out of the play.
    failed = {
        *hosts_to_prepare(situation, choose_key(situation)),
        *(set(visited) - situation.hosts.keys()),
    }
    if situation.inventory.controller in failed or situation.inventory.database in failed:
        raise GpuyardError(
            "The controller or the database host could not be set up. The cause is further up. "
            "If none is there, gpuyard's own files changed during the run: run it again."
        )
    return replace(situation, hosts={name: host for name, host in situation.hosts.items() if name not in failed})


def _step_result(step: Step) -> dict[str, Any]:
    change = step.transition
    return {
        "id": uuid.uuid4().hex,
        "needed": step.needed,
        "reversible": change.reversible,
        "change": change.to_json(),
        "files": json.dumps({**dict.fromkeys(change.obsolete), **change.files}),
        "host_plans": {host: json.dumps(vars(host_plan)) for host, host_plan in step.host_plans.items()},
        "validators": {host: True for host, host_plan in step.host_plans.items() if host_plan.gpus is not None},
    }


def _diff(situation: Situation, files: Mapping[str, str]) -> dict[str, Any]:
    before = {**(situation.view.stored.good or {}), **situation.view.on_disk}
    diffs = [
        {"before_header": path, "after_header": path, "before": before.get(name, ""), "after": files.get(name, "")}
        for name in {**files, **(situation.view.stored.good or {})}
        if before.get(name) != files.get(name) and (path := str(CONF_DIR / name))
    ]
    return {"changed": bool(diffs), "diff": diffs}
