"""A plan and its outcome in words. Pure."""

from collections.abc import Collection, Iterator, Sequence

from ...module_utils.cluster.control import transition
from ...module_utils.cluster.host import delivery
from ...module_utils.cluster.host.files import CONF_DIR, TAKEOVER_BACKUP
from ...module_utils.cluster.node.reasons import PROOF, REBOOT
from ...module_utils.slurm.hostlist import compress
from .features.registry import FEATURES
from .plan import Plan, Step
from .preflight import grouped
from .takeover.inventory import as_inventory

_SLURMCTLD = {
    transition.RECONFIGURE: "Reconfigure: run `scontrol reconfigure`.",
    transition.RESTART: "Restart slurmctld.",
    transition.STOP_FIRST: "Start slurmctld.",
}


def steps_of(
    plan: Plan, rounds: Sequence[Sequence[str]], prepare: Collection[str], accounts: Sequence[str] = ()
) -> list[str]:
    hosts = plan.situation.hosts
    actions = list(_switched_features(plan, prepare))
    actions += grouped((name, step) for name in prepare for step in hosts[name].survey.steps)
    actions += _roles(plan, prepare)
    actions += _container_actions(plan, prepare)
    actions += accounts
    actions += _actions(plan, plan.whole) if rounds else []
    return actions


def format_plan(plan: Plan, actions: Sequence[str], removals: Sequence[str] = ()) -> str:
    if not actions:
        return f"Plan for Slurm {plan.drafter.release}: nothing to do."
    changes = [f"{change}." for change in plan.goal.needs.changes]
    reasons = [f"  Because: {changes[0]}"] if len(changes) == 1 else _listed("Because:", changes)
    steps = [f"  {number}. {action}" for number, action in enumerate(actions, 1)]
    return "\n".join(
        [f"Plan for Slurm {plan.drafter.release}:", *reasons, *_listed("It takes away:", removals), *steps]
    )


def format_kept(plan: Plan) -> str:
    """Describe the settings that a takeover keeps, also where a rebuilt record shows an earlier takeover."""
    situation, drafter = plan.situation, plan.drafter
    if not (situation.original or (situation.rebuilt and drafter.kept.to_dict())):
        return ""
    return (
        "The cluster keeps the following, whether or not the inventory has it. To manage it from there, paste it in:\n"
        f"---\n{as_inventory(drafter.kept, drafter.inherited, situation, plan.goal.nodes)}..."
    )


def undone(plan: Plan, changes_something: bool) -> list[str]:
    """What this run leaves to another one."""
    situation = plan.situation
    where = "outside --limit or out of reach" if situation.inventory.limited else "out of reach"
    hosts: dict[str, list[str]] = {}
    for host in situation.unseen:
        but = " but those of Slurm's files and accounts" * (host == situation.inventory.controller)
        what = f"gets none of this run's changes{but}, not even to users and keys"
        hosts.setdefault(what if changes_something else "was not checked", []).append(host)
    return [f"{compress(names)} is {where}, and {what}. Run site.yml there." for what, names in hosts.items()]


def _listed(heading: str, items: Sequence[str]) -> list[str]:
    return [f"  {heading}", *(f"    - {item}" for item in items)] if items else []


def _roles(plan: Plan, prepare: Collection[str]) -> list[str]:
    hosts: dict[str, list[str]] = {}
    for name in prepare:
        survey = plan.situation.hosts[name].survey
        if not survey.proof_ids:
            what = "Set up munge, Slurm's folders and gpuyard's checks on {}."
        elif survey.key != plan.key.fingerprint:
            what = "Give the cluster's munge key to {}."
        else:
            what = "Bring gpuyard's programs and the site's features up to date on {}."
        hosts.setdefault(what, []).append(name)
    return [what.format(compress(names)) for what, names in hosts.items()]


def _switched_features(plan: Plan, prepare: Collection[str]) -> Iterator[str]:
    if any(change.startswith("AccountingStorageEnforce is removed") for change in plan.goal.needs.changes):
        yield "Turn off accounts' limits, such as the cap on GPUs of slurm_fair_use."
    hosts = {name: plan.situation.hosts[name] for name in prepare}
    for verb, on in (("off", False), ("on", True)):
        features: dict[str, list[str]] = {}
        for feature in FEATURES:
            if names := [
                name
                for name, host in hosts.items()
                if (feature in host.settings.features) == on and (feature in host.features_had) != on
            ]:
                features.setdefault(compress(names), []).append(feature)
        yield from (f"Turn {verb} {', '.join(each)} on {where}." for where, each in features.items())


def _container_actions(plan: Plan, prepare: Collection[str]) -> list[str]:
    hosts: dict[str, list[str]] = {}
    for name in prepare:
        settings = plan.situation.hosts[name].settings
        features = [*(settings.containers or {}).get("runtimes", ()), *(["TCPX's prolog"] if settings.tcpx else [])]
        hosts.setdefault(", ".join(features), []).append(name)
    return [f"Set up {features} on {compress(names)}." for features, names in hosts.items() if features]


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
    if stranded := plan.stranded:
        yield (
            f"{len(stranded)} pending job(s), such as {stranded[0]}, ask for a node, feature or GPU type that their "
            "partition will not have. They stay queued; move them with `scontrol update JobId=ID Partition=NAME`."
        )
    if situation.view.jobs is None:
        yield "slurmctld does not answer, so the plan has not been checked against the queue yet."
    if len(set(situation.releases.values())) > 1:
        yield f"The hosts have differing Slurm releases, so the files are written for {plan.drafter.release}."
    if situation.original and plan.drafter.current:
        included = {line.value for line in plan.drafter.current.config.includes}
        for path in sorted(included):
            if path.removeprefix(f"{CONF_DIR}/") not in plan.goal.files.texts:
                yield f"What {path} says moves into the files that gpuyard writes. It stays, but is no longer read."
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


def _actions(plan: Plan, step: Step) -> Iterator[str]:
    change, view = step.transition, plan.situation.view
    doing: dict[str, list[str]] = {}
    for host, host_plan in step.host_plans.items():
        doing.setdefault(host_plan.slurmd, []).append(host)

    def on(action: str, *kinds: str) -> list[str]:
        hosts = [host for kind in kinds for host in doing.get(kind, ())]
        return [action.format(compress(hosts))] if hosts else []

    yield from _drains(plan, step)
    if change.original:
        yield f"Back up each host's Slurm files in {TAKEOVER_BACKUP}."
    if change.slurmctld == transition.STOP_FIRST:
        yield "Stop slurmctld. Running jobs go on."
    if step.host_plans:
        yield _files_update(plan, step)
    yield from on("Stop slurmd on {}.", delivery.STOP, delivery.CYCLE)
    yield from on("Restart slurmd on {}.", delivery.BEFORE)
    if change.slurmctld != transition.KEEP:
        yield _SLURMCTLD[change.slurmctld if view.answers else transition.STOP_FIRST]
    yield from on(("Restart" if view.stored.good else "Start") + " slurmd on {}.", delivery.AFTER, delivery.CYCLE)
    yield from on("Leave slurmd alone on {}: with a device file missing, it would not come back.", delivery.DEFER)
    ours = _to_resume(plan, step)
    if ours:
        yield f"Resume {compress(ours)}."
    yield from _admins_state(plan, step)
    if change.tried:
        yield "Try the prologs and epilogs with a job on each node that has room, and go back if one fails."
    if held := [*change.new, *change.changed]:
        yield f"Keep users' jobs off {compress(held)} until the proof has passed there."
    if not step.host_plans and change.slurmctld == transition.KEEP and not change.hold and not ours:
        yield "Bring the controller's records up to date."


def _drains(plan: Plan, step: Step) -> Iterator[str]:
    yield from (f"Drain {name}: {why}." for name, why in step.transition.hold.items())
    idle = set(plan.to_drain) - set(plan.busy)
    if idle:
        yield f"Drain {compress(idle)} first (idle now)."
    if plan.busy and len(plan.rounds()) == 1:
        yield (
            f"Drain {compress(plan.busy)} first (busy now), all at once, and wait up to "
            f"{plan.situation.settings.drain_timeout} s for the jobs to end. If one stays busy, no file changes."
        )
    elif plan.busy:
        yield (
            f"Drain {compress(plan.busy)} first (busy now), {plan.batch_size} at a time, and wait up to "
            f"{plan.situation.settings.drain_timeout} s for the jobs to end. A node that stays busy is left as it is."
        )


def _files_update(plan: Plan, step: Step) -> str:
    change = step.transition
    before = plan.drafter.current.texts if plan.drafter.current else {}
    names = [name for name in {**change.files, **before} if before.get(name) != change.files.get(name)]
    names = [name for name in names if name in change.files or name in change.obsolete]
    hosts = {*step.host_plans, *[plan.situation.inventory.controller] * bool(names)}
    return f"Bring the files up to date on {compress(hosts)}" + (f": {', '.join(names)}." if names else ".")


def _to_resume(plan: Plan, step: Step) -> set[str]:
    """Return the drained nodes that the step gives back: not those of an admin, a reboot or the proof."""
    view = plan.situation.view
    drained = {name for name in step.transition.release if name in view.nodes and view.nodes[name].drained}
    ours = {name for name in {*drained, *plan.to_drain} if not view.nodes[name].out_by_admin} & plan.goal.nodes.keys()
    return {name for name in ours if not view.nodes[name].reason.startswith((REBOOT, PROOF))}


def _admins_state(plan: Plan, step: Step) -> Iterator[str]:
    """Yield the steps that keep what an admin has drained, reserved or closed."""
    change, view = step.transition, plan.situation.view
    admin = view.stored.admin
    owed = {
        *admin.get("drains", ()),
        *(name for each in admin.get("reservations", {}).values() for name in each["nodes"]),
    }
    if back := owed & plan.goal.nodes.keys() - view.nodes.keys():
        yield f"Put back the drain or reservation that {compress(back)} had on leaving."
    closed = [name for name, state in view.partitions.items() if state != "UP" and name not in change.states]
    if closed and change.slurmctld != transition.KEEP:
        yield f"Keep the partition{'s' * (len(closed) > 1)} {', '.join(closed)} closed."
