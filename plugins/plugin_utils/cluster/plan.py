"""The plan: what has to happen to the cluster, in which rounds, without costing a job. Pure.

A node that must be idle for its change keeps its old description until it has been drained and has no job.
So every round is a whole, valid configuration, and a run can stop after any of them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ...module_utils.cluster.control.drains import is_ours_to_resume, needs_holding
from ...module_utils.cluster.control.store import Stored
from ...module_utils.cluster.control.transition import KEEP, Transition
from ...module_utils.cluster.host import delivery
from ...module_utils.cluster.host.delivery import HostPlan
from ...module_utils.cluster.host.files import NODE_FILE
from ...module_utils.cluster.node.reasons import HARDWARE, reason
from ...module_utils.common.errors import GpuyardError, raise_if_any
from ...module_utils.slurm.guard import conflicts, name_jobs
from ...module_utils.slurm.hostlist import natural_order
from ...module_utils.slurm.live import Job, busy_nodes
from . import preflight
from .describe import describe, stored_nodes
from .draft import Draft, Drafter
from .host_plans import RESTARTS, HostPlans
from .needs import Level, declared_states, demands_of, needs_of, offers_of
from .preparation import choose_key
from .rebuild import with_record
from .scripts import hooks_change, need_trying
from .situation import Situation


@dataclass(frozen=True)
class Step:
    """One change of the files, on the controller and on the hosts."""

    transition: Transition
    host_plans: Mapping[str, HostPlan]
    # Whether carrying it out would do anything at all.
    needed: bool


class Plan:
    """Constructing it runs the preflight; the rest is worked out when it is asked for."""

    def __init__(self, situation: Situation) -> None:
        self.situation = situation = with_record(situation)
        self.description = describe(situation)
        raise_if_any(preflight.errors_of(situation, self.description))
        self.key = choose_key(situation)
        self.drafter = Drafter(situation, self.description.nodes)
        self.goal = self.drafter.draft(self.description.nodes)

    @cached_property
    def to_drain(self) -> list[str]:
        return sorted(self.goal.needs.idle.keys() & self.situation.view.nodes.keys(), key=natural_order)

    @cached_property
    def busy(self) -> list[str]:
        """Those of the nodes to drain that have jobs."""
        running = busy_nodes(self.situation.view.jobs or [])
        return [name for name in self.to_drain if name in running]

    @cached_property
    def renamed(self) -> dict[str, str]:
        """Nodes' new names by their old ones."""
        names = {node.host: name for name, node in self.goal.nodes.items()}
        earlier = self.situation.view.stored.nodes
        return {old: names[node["host"]] for old, node in earlier.items() if names.get(node["host"], old) != old}

    @cached_property
    def stranded(self) -> list[str]:
        """Pending jobs that ask for something which their partition has now, and will not have."""
        current = self.drafter.current
        jobs = [job for job in self.situation.view.jobs or [] if not job.nodes]
        if not (jobs and current and self.goal.needs.changes):
            return []
        before, after = offers_of(current.config), offers_of(self.goal.files.config)

        def fits(job: Job, offers: Mapping[str, set[str]]) -> bool:
            asked = {*job.required_nodes, *job.gres, *(f"feature {name}" for name in job.features)}
            had = set().union(*(before.get(name, ()) for name in job.partitions))
            return any(offers.get(name, set()) >= asked & had for name in job.partitions)

        return [job.id for job in jobs if fits(job, before) and not fits(job, after)]

    @property
    def batch_size(self) -> int:
        return self.situation.settings.drain_batch or max(1, len(self.goal.nodes) // 4)

    def rounds(self) -> list[list[str]]:
        """Return the nodes to drain before each round. Refuse a goal that would cost a job even after the drains."""
        draining = set(self.busy)
        jobs = [job for job in self.situation.view.jobs or [] if draining.isdisjoint(job.nodes)]
        raise_if_any(conflicts(jobs, demands_of(self.goal.needs, self.goal.files.config)))
        if self.situation.original and self.stranded:
            raise GpuyardError(
                f"The takeover would strand {name_jobs(self.stranded)}: a node, feature or GPU type that was asked for "
                "would not be in the partition. Keep it there, wait, or change the request."
            )
        idle = [name for name in self.to_drain if name not in draining]
        if not draining:
            return [idle] if self.whole.needed else []
        if self._harms(self._without(draining)):
            # No valid configuration lies between the old and the new one, as in a takeover.
            return [self.to_drain]
        size = self.batch_size
        return [idle, *(self.busy[start : start + size] for start in range(0, len(self.busy), size))]

    @cached_property
    def whole(self) -> Step:
        """The goal as one step, as if every node were idle."""
        return self._step(self.goal, waiting=(), spared=())

    @cached_property
    def waiting(self) -> list[str]:
        """Nodes whose change cannot be made now: they have a job, or could be given one."""
        nodes, busy = self.situation.view.nodes, set(self.busy)
        return [name for name in self.to_drain if name in busy or not nodes[name].closed]

    @cached_property
    def reachable(self) -> Draft:
        return self._without(self.waiting) if self.waiting else self.goal

    def step(self, batch: Collection[str]) -> Step:
        """Return what can be done now. Nodes of `batch` that are still busy go back into service."""
        if self.situation.view.jobs is None and self.reachable.needs.can_cost_jobs:
            raise GpuyardError(
                "slurmctld does not answer, so nobody can tell whether this change would cost a job. "
                "See `journalctl -u slurmctld`, and first run with the variables as they were."
            )
        raise_if_any(self._harms(self.reachable))
        if not self.waiting:
            return self.whole
        return self._step(self.reachable, self.waiting, spared=set(self.waiting) - set(batch))

    def rollback(self) -> Step:
        """Return the step that undoes `step`."""
        situation, tried, back = self.situation, self.reachable, self.drafter.current
        if back is None:
            raise GpuyardError("There are no earlier files to go back to.")
        needs = needs_of(tried.files, back, self.drafter.release)
        # A node that the failed step added was never drained; the guard still sees to its jobs.
        needs.idle = {name: why for name, why in needs.idle.items() if name in back.config.nodes}
        needs.note(Level.RESTART_ALL, "the change is undone")
        nodes = tried.nodes if situation.original else stored_nodes(situation)
        held = {**self.description.lost, **self.description.moved}
        host_plans = HostPlans(
            situation, Draft(nodes, back, needs, []), tried.files.texts, frozenset(held), undoing=True
        )
        stored = situation.view.stored
        behind = {*stored.behind, *(situation.unseen if stored.pending else ())} - situation.hosts.keys()
        stored = Stored(**self._rebuilt(self.whole.transition.outcome)) if situation.rebuilt else stored
        outcome = replace(stored, pending=[], original=None, behind=sorted(behind))
        change = self._transition(host_plans, outcome, held, spared=())
        change = replace(change, from_backup=situation.original is not None, undoing=True)
        return Step(change, host_plans.by_host, needed=True)

    def _without(self, waiting: Collection[str]) -> Draft:
        known = stored_nodes(self.situation)
        kept = {name: known[name] for name in waiting if name in known}
        # A node that is being renamed waits under its old name.
        hosts = {node.host for node in kept.values()}
        return self.drafter.draft({name: n for name, n in self.goal.nodes.items() if n.host not in hosts} | kept)

    def _harms(self, draft: Draft) -> list[str]:
        return conflicts(self.situation.view.jobs or [], demands_of(draft.needs, draft.files.config))

    def _step(self, draft: Draft, waiting: Collection[str], spared: Collection[str]) -> Step:
        situation, view, current = self.situation, self.situation.view, self.drafter.current
        held = {name: what for name, what in self.description.moved.items() if name in waiting} | self.description.lost
        host_plans = HostPlans(situation, draft, current.texts if current else {}, frozenset(held))
        changes = current is None or current.texts != draft.files.texts
        outcome = self._outcome(draft, changes)
        change = replace(
            self._transition(host_plans, outcome, held, spared),
            original=situation.original,
            reversible=changes and current is not None,
            new=sorted(host_plans.new),
            changed=[name for name in self._returning(draft) if name in outcome.proof["testers"]],
            rebuilt=self._rebuilt(outcome) if situation.rebuilt else None,
            renamed=self.renamed,
            states=declared_states(current.config, draft.files.config) if current and changes else {},
            tried=changes and current is not None and need_trying(situation, current, draft.files),
            # Nodes that a script has drained take no job, and the new one is what mends them.
            must_be_tried=not (situation.original or any(node.tripped for node in view.nodes.values()))
            and current is not None
            and hooks_change(current, draft.files),
        )
        unit = view.survey.units.get("slurmctld", ())
        needed = bool(host_plans.by_host or change.hold or change.release) or change.slurmctld != KEEP
        return Step(
            change, host_plans.by_host, needed or outcome != view.stored or situation.rebuilt or "enabled" not in unit
        )

    def _outcome(self, draft: Draft, changes: bool) -> Stored:
        """Return the controller's record as it will be once `draft` is in force."""
        situation, view = self.situation, self.situation.view
        missed = situation.unseen if changes or view.stored.pending else set(view.stored.behind) & set(situation.unseen)
        # The controller gets its files even outside a --limit, but not a restart of its slurmd.
        exempt = {situation.inventory.controller} - situation.inventory.members["compute"]
        return Stored(
            nodes={name: vars(node) for name, node in draft.nodes.items()},
            good=dict(draft.files.texts),
            behind=sorted(set(missed) - exempt),
            inherited=self.drafter.inherited,
            key=self.key.fingerprint,
            proof=self._proof_settings(draft),
            kept=self.drafter.kept.to_dict(),
            features=situation.settings.features,
            admin=view.stored.admin,
        )

    def _rebuilt(self, outcome: Stored) -> dict[str, Any]:
        return vars(
            replace(self.situation.view.stored, inherited=outcome.inherited, kept=outcome.kept, proof=outcome.proof)
        )

    def _proof_settings(self, draft: Draft) -> dict[str, Any]:
        settings, hosts = self.situation.settings, self.situation.hosts
        before = self.situation.view.stored.proof.get("testers", {})
        testers = {}
        for name, node in draft.nodes.items():
            if node.host in hosts and hosts[node.host].settings.is_tested:
                testers[name] = hosts[node.host].settings.tester
            elif node.host not in hosts and name in before:
                testers[name] = before[name]
        return {"testers": testers, "cap": settings.cap(len(draft.nodes)), "interval": settings.load_test_interval}

    def _returning(self, draft: Draft) -> list[str]:
        """Nodes that come back from this step with other GPUs, from a loss of hardware, or installed anew."""
        situation, view = self.situation, self.situation.view
        if situation.original:
            return []
        seen = {
            name: situation.hosts[node.host].survey
            for name, node in draft.nodes.items()
            if node.host in situation.hosts
        }
        return [
            name
            for name, survey in seen.items()
            if name in view.nodes
            and (
                name in draft.needs.idle
                or view.nodes[name].reason.startswith(HARDWARE)
                or (name in view.stored.nodes and str(NODE_FILE) not in survey.signatures and not survey.runs_jobs)
            )
        ]

    def _transition(
        self, host_plans: HostPlans, outcome: Stored, held: Mapping[str, Sequence[str]], spared: Collection[str]
    ) -> Transition:
        draft, live = host_plans.draft, self.situation.view.nodes
        reasons = {name: reason(HARDWARE, what) for name, what in held.items()}
        awaited = self._awaited(host_plans, held)
        draining = set(self.to_drain)
        seen = [name for name, node in draft.nodes.items() if node.host in self.situation.hosts or name in draining]
        free = [name for name in seen if name not in held and name not in spared]
        ailing = {name for name, node in live.items() if not node.registered or node.out_by_slurm or name in held}
        return Transition(
            files=dict(draft.files.texts),
            outcome=outcome,
            demands=demands_of(draft.needs, draft.files.config),
            slurmctld=host_plans.slurmctld,
            obsolete=host_plans.obsolete,
            hold={name: why for name, why in reasons.items() if name not in live or needs_holding(live[name], why)},
            release=[name for name in free if name in awaited or (name in live and is_ours_to_resume(live[name]))],
            awaited=awaited,
            excused=sorted((ailing | self._stopped(draft)) - draft.needs.restart),
            tripped=[name for name, node in live.items() if node.tripped],
        )

    def _awaited(self, host_plans: HostPlans, held: Collection[str]) -> dict[str, str | None]:
        """Return each node that has to register again, with the start time of a slurmd that is to be replaced."""
        live = self.situation.view.nodes
        return {
            each.node: (live[each.node].started or None) if each.slurmd in RESTARTS and each.node in live else None
            for each in host_plans.by_host.values()
            if each.node and each.node not in held and each.slurmd in (*RESTARTS, delivery.RELOAD)
        }

    def _stopped(self, draft: Draft) -> set[str]:
        hosts, live = self.situation.hosts, self.situation.view.nodes
        seen = {name: hosts[node.host].survey for name, node in draft.nodes.items() if node.host in hosts}
        return {name for name, survey in seen.items() if name in live and not survey.runs("slurmd")}
