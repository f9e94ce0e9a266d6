"""Which nodes a rolling reboot visits, in which order, and the words for it. Pure."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ....module_utils.cluster.control.view import View
from ....module_utils.cluster.node.reasons import APPLY, REBOOT
from ....module_utils.cluster.rolling_reboot.record import DONE, TAKEN, Entry
from ....module_utils.common.errors import GpuyardError
from ....module_utils.slurm.hostlist import compress
from ....module_utils.slurm.live import busy_nodes
from ..preflight import grouped, hosts_by_value


@dataclass(frozen=True)
class Candidate:
    host: str
    # Empty for a host that is out of reach.
    boot: str = ""
    # The change of driver that it waits for.
    pending: str = ""
    # Such as "the controller".
    serves: list[str] = field(default_factory=list)
    runs_ansible: bool = False
    # Why it would come back without its GPUs, or why its driver cannot be changed.
    faults: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Roll:
    batches: list[list[str]]
    # Nodes that cannot be visited, and why. They fail the run at its end.
    left: dict[str, str]
    # What an unfinished roll has done already: the nodes that are through, and those that lack only the proof.
    done: list[str]
    rebooted: list[str]

    @property
    def nodes(self) -> list[str]:
        return [name for batch in self.batches for name in batch]


def plan_roll(
    candidates: Mapping[str, Candidate], view: View, entries: Mapping[str, Entry], driver: bool, size: int | None
) -> Roll:
    if not view.answers:
        raise GpuyardError("slurmctld does not answer, so nobody knows which nodes are busy. Run site.yml first.")
    if view.stored.pending:
        raise GpuyardError("A run of site.yml stopped in mid-change. Run site.yml first, which finishes it.")
    stages = {name: entries[name].stage for name in candidates if name in entries}
    begun, done = _progress(candidates, view, stages, driver)
    wanted = {
        name: each
        for name, each in candidates.items()
        if name not in done and (not driver or each.pending or not each.boot or name in begun)
    }
    left = {name: why for name, each in wanted.items() if (why := _obstacle(name, each, view))}
    if stuck := sorted(begun & left.keys()):
        raise GpuyardError(
            f"An earlier roll stopped at {compress(stuck)}: {left[stuck[0]]} "
            f"Mend that, or go on without it: --limit '{_without(stuck, candidates)}'."
        )
    going = {name: each for name, each in wanted.items() if name not in left}
    _refuse(going, busy_nodes(view.jobs or []))
    batches = _batches(going, view, begun, size or max(1, len(view.nodes) // 4))
    rebooted = [
        name
        for name, each in going.items()
        if stages.get(name) == TAKEN and entries[name].boot not in ("", each.boot) and not (driver and each.pending)
    ]
    return Roll(batches, left, done, rebooted)


def _progress(names: Iterable[str], view: View, stages: Mapping[str, str], driver: bool) -> tuple[set[str], list[str]]:
    """Return the nodes that an unfinished roll has begun with, and those that it is through with."""
    drained = {name for name in names if name in view.nodes and view.nodes[name].reason.startswith(REBOOT)}
    begun = drained | {name for name, stage in stages.items() if stage == TAKEN}
    # To name only nodes that are through is to ask for a new reboot.
    goes_on = not driver and any(stage != DONE for stage in stages.values())
    return begun, sorted(name for name, stage in stages.items() if goes_on and stage == DONE and name not in begun)


def _batches(names: Iterable[str], view: View, begun: Collection[str], size: int) -> list[list[str]]:
    """Return one node to try the reboot on, and then the others in batches of `size`."""
    busy = busy_nodes(view.jobs or [])

    def order(name: str) -> tuple[bool, bool, bool, bool, str]:
        # The first has to be able to pass. A node that failed before is tried before another is put at risk.
        node = view.nodes[name]
        out_for_another_reason = bool(node.reason) and not node.reason.startswith(REBOOT)
        return node.out_by_admin, out_for_another_reason, name in busy, name not in begun, name

    queue = sorted(names, key=order)
    return [queue[:1], *(queue[start : start + size] for start in range(1, len(queue), size))] if queue else []


def _obstacle(name: str, candidate: Candidate, view: View) -> str:
    node = view.nodes.get(name)
    if not candidate.boot:
        return "it is out of reach, or could not be inspected."
    if node is None or node.reason.startswith(APPLY) or candidate.host in view.stored.behind:
        return "site.yml has not finished with it; run that first."
    if {"REBOOT_REQUESTED", "REBOOT_ISSUED"} & set(node.flags):
        return "`scontrol reboot` is at work on it; wait, or use `scontrol cancel_reboot`."
    return ""


def _refuse(going: Mapping[str, Candidate], busy: set[str]) -> None:
    faulty = {name: " ".join(each.faults) for name, each in going.items() if each.faults}
    errors = [f"{names}: {why}" for why, names in hosts_by_value(faulty).items()]
    if faulty and len(faulty) < len(going):
        errors.append(f"To roll the other nodes, add --limit '{_without(sorted(faulty), going)}'.")
    for name, each in going.items():
        leave_out = f"Leave it out with --limit '{_without([name], going)}'"
        if each.runs_ansible:
            errors.append(f"{name} is the machine that Ansible runs on. {leave_out}, or run from another machine.")
        elif each.serves and (len(going) > 1 or busy - {name}):
            errors.append(
                f"{name} is also {' and '.join(each.serves)}, which other nodes' jobs need. {leave_out}, "
                f"and reboot it alone, with --limit {each.host}, while no other node has a job."
            )
    if errors:
        raise GpuyardError("\n".join(["No node was touched.", *errors]))


def _without(names: Sequence[str], candidates: Mapping[str, Candidate]) -> str:
    return ",".join(f"!{candidates[name].host}" for name in names)


def format_roll(
    roll: Roll, view: View, changes: Mapping[str, str], seconds: int, steps: Mapping[str, Sequence[str]] | None = None
) -> str:
    """`changes` has why each node's driver changes, and `steps` the packages that come and go."""
    lines = [f"Because: on {names} {why}." for why, names in hosts_by_value(changes).items()]
    lines += grouped((name, step) for name in roll.nodes for step in (steps or {}).get(name, ()))
    if roll.done:
        lines.append(f"An unfinished roll goes on. Through already, within the last day: {compress(roll.done)}.")
    busy = busy_nodes(view.jobs or [])
    for number, batch in enumerate(roll.batches, 1):
        waits = f" (busy now: {compress(busy & set(batch))})" if busy & set(batch) else ""
        lines.append(f"{number}. {compress(batch)}{', alone' if number == 1 else ''}{waits}")
    if roll.batches:
        change = "change the driver, " if changes else ""
        lines.append(f"Each: drain, wait up to {seconds} s for the jobs to end, {change}reboot, prove, resume.")
    else:
        lines.append("No node to reboot.")
    if roll.rebooted:
        lines.append(f"Rebooted already, and only to be proven: {compress(roll.rebooted)}.")
    if held := [name for name in roll.nodes if view.nodes[name].out_by_admin]:
        lines.append(f"Drained by an admin, and so to stay drained, without a proof: {compress(held)}.")
    lines += [f"Left out: {names}: {why}" for why, names in hosts_by_value(roll.left).items()]
    return "\n  ".join(["Plan for the rolling reboot:", *lines])


def shortfall(nodes: Sequence[str], through: Sequence[str], left: Mapping[str, str], failed: Mapping[str, str]) -> str:
    """Return what keeps the run from being a success, or nothing."""
    lines = [f"{names} FAILED and stays drained: {why}" for why, names in hosts_by_value(failed).items()]
    lines += [f"{names} was not rebooted: {why}" for why, names in hosts_by_value(left).items()]
    if rest := set(nodes) - {*through, *left, *failed}:
        lines.append(f"The roll stopped before it was through with {compress(rest)}.")
    return "\n".join([*lines, "Run the playbook again to go on from here."]) if lines else ""
