"""A plan and its outcome in words. Pure."""

from collections.abc import Collection, Iterator, Sequence

from ...module_utils.control import transition as controller
from ...module_utils.host import delivery as slurmd
from ...module_utils.host.files import TAKEOVER_BACKUP
from ...module_utils.runtime.reasons import PROOF, REBOOT
from ...module_utils.slurm.config import node_gres
from ...module_utils.slurm.hostlist import compress
from .plan import Plan, Step
from .preflight import grouped
from .site.table import PARTS

_SLURMCTLD = {
    controller.RECONFIGURE: "Reconfigure: run `scontrol reconfigure`.",
    controller.RESTART: "Restart slurmctld.",
    controller.STOP_FIRST: "Start slurmctld.",
}


def steps_of(
    plan: Plan, rounds: Sequence[Sequence[str]], prepare: Collection[str], accounts: Sequence[str] = ()
) -> list[str]:
    hosts = plan.situation.hosts
    actions = list(_switched_parts(plan, prepare))
    actions += grouped((name, step) for name in prepare for step in hosts[name].survey.steps)
    actions += [f"Set up packages, the munge key, folders and units on {compress(prepare)}."] if prepare else []
    actions += _container_actions(plan, prepare)
    actions += accounts
    actions += _actions(plan, plan.whole) if rounds else []
    return actions


def plan_in_words(plan: Plan, actions: Sequence[str]) -> str:
    if not actions:
        return f"Plan for Slurm {plan.drafter.release}: nothing to do."
    reasons = [f"  Because: {'; '.join(plan.goal.needs.changes)}."] if plan.goal.needs.changes else []
    steps = [f"  {number}. {action}" for number, action in enumerate(actions, 1)]
    return "\n".join([f"Plan for Slurm {plan.drafter.release}:", *reasons, *steps])


def _switched_parts(plan: Plan, prepare: Collection[str]) -> Iterator[str]:
    """What goes comes first, since a misspelt variable is enough to turn a part off."""
    if "AccountingStorageEnforce is removed" in plan.goal.needs.changes:
        yield "Turn off accounts' limits, such as the cap on GPUs of slurm_fair_use."
    hosts = {name: plan.situation.hosts[name] for name in prepare}
    for verb, on in (("off", False), ("on", True)):
        parts: dict[str, list[str]] = {}
        for part in PARTS:
            if names := [
                name
                for name, host in hosts.items()
                if (part in host.settings.site) == on and (part in host.site_had) != on
            ]:
                parts.setdefault(compress(names), []).append(part)
        yield from (f"Turn {verb} {', '.join(each)} on {where}." for where, each in parts.items())


def _container_actions(plan: Plan, prepare: Collection[str]) -> list[str]:
    hosts: dict[str, list[str]] = {}
    for name in prepare:
        settings = plan.situation.hosts[name].settings
        parts = [*(settings.containers or {}).get("runtimes", ()), *(["TCPX's prolog"] if settings.tcpx else [])]
        hosts.setdefault(", ".join(parts), []).append(name)
    return [f"Set up {parts} on {compress(names)}." for parts, names in hosts.items() if parts]


def notices(plan: Plan) -> Iterator[str]:
    """What the admin has to know although the run goes on."""
    situation, inventory = plan.situation, plan.situation.inventory
    behind = plan.whole.transition.outcome.behind
    if behind:
        yield f"Out of this run's reach and left with a stale slurm.conf: {compress(behind)}. Run site.yml on them."
    known = {node.host for node in plan.goal.nodes.values()}
    never_seen = inventory.members["compute"] - known
    if never_seen:
        yield f"Out of this run's reach and not part of the cluster yet: {compress(never_seen)}."
    hosts = {name: node["host"] for name, node in situation.view.stored.nodes.items()}
    gone = [name for name, host in hosts.items() if name not in plan.goal.nodes and host not in situation.hosts]
    if gone:
        yield f"{compress(gone)} leaves the cluster. Stop slurmd there and delete its munge key."
    for name, lost in plan.description.lost.items():
        yield f"{name} stays drained: {'; '.join(lost)}. Mend it, or pass -e gpuyard_accept_hardware={name}."
    for name, faults in plan.description.bad_ports.items():
        yield (
            f"{name}: {'; '.join(faults)}. The health check drains a node for that. "
            f"Mend it, or pass -e gpuyard_accept_hardware={name}."
        )
    stranded = _stranded(plan) if plan.goal.needs.changes else []
    if stranded:
        yield (
            f"{len(stranded)} pending job(s), such as {stranded[0]}, ask for a node or a GPU type that their partition "
            "will not have. They stay queued; move them with `scontrol update JobId=ID Partition=NAME`."
        )
    if situation.view.jobs is None:
        yield "slurmctld does not answer, so the plan has not been checked against the queue yet."
    if not situation.releases:
        yield f"No host has Slurm yet, so the files are shown for {plan.drafter.release}."
    yield from plan.goal.warnings


def unfinished(plan: Plan, batch: Collection[str]) -> list[str]:
    """Changes that had to be left for a later run."""
    timeout = plan.situation.settings.drain_timeout
    return [
        f"{name} was still busy after {timeout} s, so its change is deferred ({plan.goal.needs.idle[name]}). "
        "Run again when it is idle, or raise gpuyard_drain_timeout."
        for name in plan.waiting
        if name in batch
    ]


def _stranded(plan: Plan) -> list[str]:
    config = plan.goal.files.config
    offered = {}
    for name, partition in config.partitions.items():
        kinds = {
            kind
            for gres in {config.nodes[node].get("gres", "") for node in partition.nodes}
            for kind in node_gres(gres)
        }
        offered[name] = {*partition.nodes, *(gres for gres, _ in kinds), *(f"{gres}:{kind}" for gres, kind in kinds)}
    return [
        job.id
        for job in plan.situation.view.jobs or []
        if not job.nodes
        and not any(offered.get(name, set()) >= {*job.required_nodes, *job.gres} for name in job.partitions)
    ]


def _actions(plan: Plan, step: Step) -> Iterator[str]:
    change, view = step.transition, plan.situation.view
    doing: dict[str, list[str]] = {}
    for host, order in step.orders.items():
        doing.setdefault(order.slurmd, []).append(host)

    def on(action: str, *kinds: str) -> list[str]:
        hosts = [host for kind in kinds for host in doing.get(kind, ())]
        return [action.format(compress(hosts))] if hosts else []

    yield from (f"Drain {name}: {why}." for name, why in change.hold.items())
    idle = set(plan.to_drain) - set(plan.busy)
    if idle:
        yield f"Drain {compress(idle)} first (idle now)."
    if plan.busy:
        yield (
            f"Drain {compress(plan.busy)} first (busy now), {plan.batch_size} at a time, and wait up to "
            f"{plan.situation.settings.drain_timeout} s for the jobs to end. A node that stays busy is left as it is."
        )
    if change.original:
        yield f"Back up each host's Slurm files in {TAKEOVER_BACKUP}."
    if change.slurmctld == controller.STOP_FIRST:
        yield "Stop slurmctld. Running jobs go on."
    if step.orders:
        yield f"Bring the files up to date on {compress(step.orders)}."
    yield from on("Stop slurmd on {}.", slurmd.STOP, slurmd.CYCLE)
    yield from on("Restart slurmd on {}.", slurmd.BEFORE)
    if change.slurmctld != controller.KEEP:
        yield _SLURMCTLD[change.slurmctld if view.answers else controller.STOP_FIRST]
    yield from on(("Restart" if view.stored.good else "Start") + " slurmd on {}.", slurmd.AFTER, slurmd.CYCLE)
    yield from on("Leave slurmd alone on {}: with a device file missing, it would not come back.", slurmd.DEFER)
    drained = {name for name in change.release if name in view.nodes and view.nodes[name].drained}
    ours = {name for name in {*drained, *plan.to_drain} if not view.nodes[name].out_by_admin} & plan.goal.nodes.keys()
    ours = {name for name in ours if not view.nodes[name].reason.startswith((REBOOT, PROOF))}
    if ours:
        yield f"Resume {compress(ours)}."
    if held := [*change.new, *change.changed]:
        yield f"Keep users' jobs off {compress(held)} until the proof has passed there."
    if not step.orders and change.slurmctld == controller.KEEP and not change.hold and not ours:
        yield "Bring the controller's records up to date."
