"""Gather what the summary needs from Ansible's variables and the journal."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..situation import GROUPS
from . import journal
from .summary import Outcome, Summary


def is_summarised(task: Any) -> bool:
    """Return whether a summary follows the task. The blocks that end with one set this variable."""
    return bool(task.get_vars().get("_gpuyard_summarised"))


def names_of(task_vars: Mapping[str, Any]) -> dict[str, str]:
    """Return the names of the cluster's hosts and nodes, each with its host."""
    groups, hostvars = task_vars["groups"], task_vars["hostvars"]
    hosts = {str(host): str(host) for group in GROUPS for host in groups.get(f"slurm_{group}", ())}
    nodes = {hostvars[host].get("slurm_compute_node_name"): host for host in groups.get("slurm_compute", ())}
    return {**hosts, **{str(name): str(host) for name, host in nodes.items() if name}}


def nobody_is_left(task_vars: Mapping[str, Any]) -> bool:
    """Return whether every host of the play has turned out to be unreachable. Only one worker is told so."""
    lost = {entry.host for entry in journal.read() if entry.outcome == journal.UNREACHABLE}
    return lost >= set(task_vars["ansible_play_hosts_all"]) and journal.is_first()


def summary_of(task_vars: Mapping[str, Any], check_mode: bool) -> Summary:
    """Build the run's summary from the journal, and empty the journal."""
    entries = journal.take()
    steps = {entry.step for entry in entries}
    # A result that an earlier play has registered is not this run's.
    plan = task_vars.get("_gpuyard_plan", {}) if "_plan preview" in steps else {}
    proof = next((entry for entry in entries if entry.table), journal.Entry())
    unproven = any(entry.step == "_report" and entry.outcome == journal.FAILED for entry in entries)
    changing = "_control lock" in steps
    refused = changing and "_slurm_cluster_refusal" in task_vars
    hosts, groups = task_vars["ansible_play_hosts_all"], task_vars["groups"]
    played = GROUPS if "_control look" in steps else ["compute"]
    members = {host for group in played for host in groups.get(f"slurm_{group}", ())}
    worded = any(plan.get(key) for key in ("steps", "undone"))
    return Summary(
        Outcome(
            entries=[*entries, *_modules_warnings(task_vars, plan.get("prepare", ()))],
            check_mode=check_mode,
            names=names_of(task_vars) if worded else {},
            hosts=hosts,
            remaining=[] if unproven else task_vars["ansible_play_hosts"],
            outside=members - set(hosts) if task_vars.get("ansible_limit") else (),
            needed=bool(plan.get("needed")),
            steps=plan.get("steps", ()),
            because=plan.get("because", ()),
            prepare=plan.get("prepare", ()),
            undone=plan.get("undone", ()),
            unfinished=task_vars.get("_gpuyard_unfinished") if changing else None,
            rolled_back=bool(task_vars.get("_gpuyard_settled", {}).get("stands")) if refused else None,
            table=proof.table,
            faults=proof.faults,
        )
    )


def _modules_warnings(task_vars: Mapping[str, Any], hosts: Iterable[str]) -> Iterator[journal.Entry]:
    """A module with no action of ours cannot write to the journal. Only the roles call such modules."""
    for host in hosts:
        own = task_vars["hostvars"][host]
        for name in own:
            if name.startswith("_gpuyard_") and isinstance(result := own[name], Mapping):
                yield journal.Entry(host=str(host), warnings=[str(each) for each in result.get("warnings", ())])
