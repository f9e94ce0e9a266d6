"""Every node's verdict as it stands, and what is wrong with the cluster as a whole."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...common.process import run
from ...slurm.live import NodeState, has_database
from ...slurm.reservations import HOLD
from ..node.reasons import APPLY, FAILED_FATALLY, FAILED_PROOF, REBOOT, finding_or_drain
from . import standing
from .fleet import Fleet
from .verdict import FAILED, NOT_CHECKED, PASSED, REMEMBERED, Verdict

_ACCOUNTING_SECONDS = 20
_FULL = "No GPU was free to be tested again."


@dataclass(frozen=True)
class Overview:
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    # The nodes that need no test, each with the digest of the cards that passed.
    settled: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps(self, default=vars)


def overview_from_json(text: str) -> Overview:
    data = json.loads(text)
    return Overview(**{**data, "verdicts": {name: Verdict(**each) for name, each in data["verdicts"].items()}})


def overview(fleet: Fleet, tested: Mapping[str, int] | None = None) -> Overview:
    """`tested` has the nodes on which this run's own jobs ran, each with the number of GPUs that they loaded."""
    verdicts = {name: verdict_of(fleet, name, (tested or {}).get(name)) for name in fleet.names}
    settled = {
        name: fleet[name].cards
        for name, each in verdicts.items()
        if each.result == PASSED and fleet[name].files == fleet.files_digest
    }
    return Overview(verdicts, [*_fencing_faults(fleet), *_accounting_faults(fleet)], settled)


def verdict_of(fleet: Fleet, name: str, tested: int | None = None) -> Verdict:
    node, kept = fleet.nodes[name], fleet[name]
    row = Verdict(name, NOT_CHECKED, slurm=node.gres or "no GPU", simulated=fleet.is_simulated(name))
    by_admin = node.out_by_admin and not node.drained_by_slurm
    taken_out = [f"An admin has it out of service ({node.reason})."] if by_admin else []
    if faults := _faults(fleet, name):
        return replace(row, result=FAILED, notes=[*faults, *(taken_out or _whereabouts(fleet, name))], excused=by_admin)
    if kept.not_run:
        held = [] if kept.held or kept.state == standing.PASSED else ["It serves unproven."]
        return replace(row, notes=[kept.not_run, *(taken_out or held)], not_run=True)
    stands = kept.state == standing.PASSED and kept.setup == fleet.setup(name)
    stands &= name not in fleet.holds or kept.releasing
    if stands and (tested is not None or not by_admin) and "DOWN" not in node.flags:
        gpus = len(fleet.gpus(name))
        again = (
            [] if tested is None else [f"{tested} of its {gpus} GPUs were free, and passed again." if tested else _FULL]
        )
        taken_out += [f"It stays held while a job uses the reservation {HOLD}{name}."] * kept.releasing
        notes = [kept.note] if tested == gpus else [REMEMBERED, kept.note, *again]
        return replace(row, result=PASSED, notes=[*notes, *taken_out], load=_lowest(kept))
    if by_admin or "DOWN" in node.flags:
        return replace(row, notes=[f"it is {node}.", *["Its earlier pass stands."] * stands])
    return replace(row, notes=[_owed(fleet, name)])


def _lowest(kept: standing.Standing) -> dict[str, Any]:
    results = [each["measured"]["result"] for each in kept.gpus.values()]
    names = ("memory_gbps", "tensor_tflops", "pcie_gbps") if results else ()
    return {name: min(filter(None, (each[name] for each in results)), default=None) for name in names}


def _faults(fleet: Fleet, name: str) -> list[str]:
    node, kept = fleet.nodes[name], fleet[name]
    finding = finding_or_drain(node)
    faults = [f"{finding.partition(': ')[2]}."] if finding else []
    if kept.state == standing.FAILED and kept.note not in faults:
        faults += [kept.note, *filter(None, [kept.not_run]), *["Mend that, and run site.yml."] * bool(kept.faults)]
    if node.drained_by_slurm:
        resume = f"`scontrol update NodeName={name} State=RESUME`"
        faults.append(f"Slurm has drained it ({node.reason}). Its slurmd.log says why. Mend that, then run {resume}.")
    elif _is_refused(node) or (
        not faults and node.reason.startswith((f"{REBOOT}failed", APPLY, FAILED_PROOF, FAILED_FATALLY))
    ):
        faults.append(f"Slurm has it as {node}.")
    return faults


def _is_refused(node: NodeState) -> bool:
    """Whether Slurm has taken the node out over its registration."""
    return node.invalid or (node.drained and node.out_by_slurm)


def _whereabouts(fleet: Fleet, name: str) -> list[str]:
    node = fleet.nodes[name]
    if node.drained_by_slurm or _is_refused(node) or node.reason.startswith((APPLY, REBOOT)):
        return []
    if node.drained:
        return ["It is drained."]
    if name in fleet.holds:
        return ["It is held until it passes."]
    return ["It is STILL IN SERVICE, since slurm_health_check_max_drained is reached."]


def _owed(fleet: Fleet, name: str) -> str:
    node, kept = fleet.nodes[name], fleet[name]
    if kept.state == standing.RELEASED:
        return "an admin has released it unproven. verify.yml tests it."
    if not node.registered:
        return f"it is {node}."
    if node.reason.startswith(REBOOT) or name in fleet.rebooting:
        return "it is in a rolling reboot."
    if name not in fleet.settings.testers:
        return "it has no pass, and the controller does not test it."
    held = " Until then it is held." if kept.held or name in fleet.holds else ""
    if fleet.is_shut(name):
        return f"its partitions are closed. The controller tests it when one of them is up.{held}"
    if fleet.is_idle(name):
        return f"it has not been tested yet. The controller does that next.{held}"
    gpus = len(fleet.gpus(name))
    passed = len(kept.passed) if kept.setup == fleet.setup(name) else 0
    rest = f"{passed} of its {gpus} GPUs have passed, and the controller tests the others as they come free."
    return f"it is busy. {rest if gpus else 'The controller tests it when a core comes free.'}{held}"


def _fencing_faults(fleet: Fleet) -> Iterator[str]:
    """Jobs would show this too, but on a busy cluster none may run."""
    config = fleet.config
    constrained = config.cgroup.get("constraindevices", "no").lower() in ("yes", "true", "up", "1")
    if not (constrained and "cgroup" in config.settings.get("taskplugin", "")) and any(map(fleet.gpus, fleet.names)):
        yield (
            "Fencing is off, so every job can use every GPU of its node. "
            "Keep ConstrainDevices=yes in cgroup.conf and task/cgroup in TaskPlugin."
        )


def _accounting_faults(fleet: Fleet) -> Iterator[str]:
    if has_database(fleet.config.settings):
        answer = run(["sacctmgr", "--noheader", "--parsable2", "show", "qos", "format=Name"], _ACCOUNTING_SECONDS)
        # Every database has the QOS "normal", and sacctmgr may exit with 0 although MariaDB is down.
        if not answer.ok or not answer.stdout.strip():
            said = answer.complaint.splitlines()[-1]
            yield f"Accounting does not answer ({said}). See `systemctl status slurmdbd mariadb` on its host."
