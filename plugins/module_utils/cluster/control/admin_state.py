"""What an admin has set with scontrol and a change of the files would lose: partitions' states, drains, reservations.

It is recorded before slurmctld reads new files, and put back afterwards. What cannot be put back yet, because its node
or partition has left the cluster, stays on record until that returns.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...common.process import output_of, run
from ...slurm.hostlist import compress
from ...slurm.live import read_nodes, read_partitions
from ...slurm.reservations import CLOSED, reservations
from . import admin_reservations, drains


@dataclass
class AdminState:
    partitions: dict[str, str] = field(default_factory=dict)
    # The reason for each drained node that is leaving, or has left.
    drains: dict[str, str] = field(default_factory=dict)
    # By name, as `admin_reservations.parse` gives them. Each is "lost" unless Slurm is known to have it.
    reservations: dict[str, dict[str, Any]] = field(default_factory=dict)


def record(
    earlier: AdminState, staying: Collection[str], renamed: Mapping[str, str], env: Mapping[str, str]
) -> AdminState:
    """Add what is in force now. After a run that did not finish, `earlier` knows what slurmctld has forgotten."""
    live, nodes = read_partitions(env), read_nodes(env)
    shut = {name: state for name, state in live.items() if state in ("DOWN", "DRAIN")}
    leaving = {name: node for name, node in nodes.items() if name not in staying and node.out_by_admin}
    booked = {name: each for name, each in earlier.reservations.items() if each["lost"]}
    for name, each in _read_reservations(env).items():
        members = {*each["nodes"], *earlier.reservations.get(name, {}).get("nodes", ())}
        booked[name] = {**each, "nodes": sorted(members | {renamed[old] for old in members if old in renamed})}
    return AdminState(
        {**live, **earlier.partitions, **shut},
        {**earlier.drains, **{renamed.get(name, name): node.reason for name, node in leaving.items()}},
        booked,
    )


def shield(state: AdminState, env: Mapping[str, str]) -> None:
    """Keep jobs off closed partitions' nodes for the moment in which a slurmctld that has started has them open."""
    closed = {name for name, each in state.partitions.items() if each != "UP"}
    nodes = [name for name, node in read_nodes(env).items() if closed.intersection(node.partitions)] if closed else []
    if nodes:
        reservations(env).make(CLOSED, "partitions", nodes=compress(nodes))


def put_back(state: AdminState, declared: Mapping[str, str]) -> list[str]:
    """`declared` has the partitions whose state the inventory changes. Return notes for the admin."""
    nodes = read_nodes() if state.drains or state.reservations else {}
    notes = []
    for name, reason in state.drains.items():
        if name in nodes and not nodes[name].out_by_admin:
            drains.update([name], {}, reason)
            notes.append(f'{name} is drained again, as it was when it left: "{reason}".')
    wanted = {**state.partitions, **declared}
    for name, now in read_partitions().items():
        if wanted.get(name, now) != now:
            output_of(["scontrol", "update", f"PartitionName={name}", f"State={wanted[name]}"])
    # Slurm gives no reservation a node that this one holds.
    reservations().free(CLOSED, "partitions")
    live = _read_reservations({}) if state.reservations else {}
    for name, each in state.reservations.items():
        have = set(live[name]["nodes"] if name in live else ())
        back = nodes.keys() & set(each["nodes"]) - have
        short = back and not 0 < each["count"] <= len(have)
        owed = short if name in live else each["lost"] and (back or not each["nodes"])
        if owed and not admin_reservations.is_over(each, time.time()):
            notes.append(_reserve(name, each, have, back, exists=name in live))
    return notes


def still_owed(state: AdminState) -> AdminState:
    """Return what has no place in the cluster as it is now."""
    partitions = read_partitions()
    nodes = read_nodes() if state.drains or state.reservations else {}
    live = _read_reservations({}) if state.reservations else {}
    booked = {}
    for name, each in state.reservations.items():
        absent = [node for node in each["nodes"] if node not in nodes]
        if admin_reservations.is_over(each, time.time()):
            continue
        if name not in live and each["lost"]:
            booked[name] = each
        elif name in live and absent:
            booked[name] = {**each, "nodes": absent, "lost": False}
    return AdminState(
        {name: each for name, each in state.partitions.items() if name not in partitions and each != "UP"},
        {name: reason for name, reason in state.drains.items() if name not in nodes},
        booked,
    )


def _reserve(name: str, recorded: Mapping[str, Any], have: set[str], back: set[str], exists: bool) -> str:
    members = [f"Nodes={compress(have | back)}"] if back else []
    if exists:
        command = ["update", f"ReservationName={name}", *members]
    else:
        terms = admin_reservations.creation_terms(recorded, time.time())
        command = ["create", "reservation", f"ReservationName={name}", *members, *terms]
    outcome = run(["scontrol", *command])
    if outcome.ok:
        return f"The reservation {name} is back" + (f" on {compress(back)}." if back else ".")
    why = " ".join(outcome.complaint.split())
    # Better out of service than in the wrong hands.
    free = [node for node, state in read_nodes().items() if node in back and not state.out_by_admin]
    drains.update(free, {}, f"its reservation {name} could not be put back")
    consequence = f", so {compress(back)} is drained" if back else ""
    return f"The reservation {name} could not be put back ({why}){consequence}."


def _read_reservations(env: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    shown = output_of(["scontrol", "--oneliner", "show", "reservation"], env={**env, "SLURM_TIME_FORMAT": "%s"})
    return admin_reservations.parse(shown, time.time())
