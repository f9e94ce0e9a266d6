"""The proof's part on a node, which needs no job: its health, and Slurm's view against its hardware."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...common.errors import GpuyardError
from ...slurm.config import load
from ...slurm.folder import read_folder
from ...slurm.gres import GresChoices, relevant_problems, scheduled_gpus
from ...slurm.live import NodeState, read_nodes
from ..health.expect import Counts, counts_of
from ..host import files, services
from ..node.cards import cards_digest
from ..node.config import load_config
from ..node.health import check
from . import judge


@dataclass(frozen=True)
class Examination:
    node: str
    hardware: str = "-"
    # What keeps Slurm from running any job there.
    absences: list[str] = field(default_factory=list)
    # The health check's findings, on which it has acted itself.
    findings: list[str] = field(default_factory=list)
    # What else fails the node.
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    cards: str = ""
    counts: Counts | None = None

    @property
    def troubles(self) -> list[str]:
        return [*self.absences, *self.findings, *self.faults]


def examination_from_dict(data: Mapping[str, Any]) -> Examination:
    return Examination(**{**data, "counts": data["counts"] and Counts(**data["counts"])})


def examine(name: str, choices: GresChoices, expect: Mapping[str, int]) -> Examination:
    try:
        config = replace(load_config(files.NODE_FILE), expect=dict(expect))
        report, hardware = check(config)
        node = _settled_state(name)
    except GpuyardError as error:
        return Examination(name, absences=[str(error)])
    gpus, findings = scheduled_gpus(hardware, choices), [each for each in report.findings if each.drains]
    # A broken card that Slurm does not have yet is no finding, and fails the node until an admin accepts it.
    known = [*config.hardware.problems, *(each for each in hardware.problems if findings)]
    faults = [problem.message for problem in relevant_problems(hardware, choices) if problem not in known]
    faults += judge.judge_count(gpus, node.gres)
    slurm = load(read_folder(files.CONF_DIR if (files.CONF_DIR / "slurm.conf").exists() else files.CONFIGLESS_DIR))
    if not faults and not slurm.autodetect_of(name):
        faults = judge.judge_gres_conf(gpus, slurm.gres_of(name))
    warnings = [each.message for each in report.findings if not each.drains]
    if len(gpus) < len(hardware.gpus):
        warnings.append(f"{len(hardware.gpus) - len(gpus)} more GPU(s) are not Slurm's, and so not fenced.")
    return Examination(
        node=name,
        hardware=judge.describe(Counter(gpu.type for gpu in gpus)),
        absences=_absences(node),
        findings=[each.message for each in findings],
        faults=faults,
        warnings=warnings,
        cards=cards_digest(report, gpus),
        counts=counts_of(hardware, with_ports=bool(config.hardware.ports)),
    )


def _settled_state(name: str) -> NodeState:
    """A node that was resumed a moment ago counts as silent until slurmctld next pings it."""
    deadline = time.monotonic() + 30
    while True:
        node = read_nodes(node=name).get(name)
        if node is None:
            raise GpuyardError("slurmctld does not know this node. Run site.yml.")
        if node.registered or node.closed or time.monotonic() > deadline or not services.is_active("slurmd"):
            return node
        time.sleep(0.5)


def _absences(node: NodeState) -> list[str]:
    if node.out_by_admin:
        return []
    absences = [f"Slurm has it as {node}."] if node.out_by_slurm or not node.registered else []
    if not services.is_active("slurmd"):
        absences.append(f"slurmd is not running: {services.complaint('slurmd', time.time() - 600)}")
    return absences
