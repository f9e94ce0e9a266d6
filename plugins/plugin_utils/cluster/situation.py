"""Everything that a plan is made from, as plain data."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...module_utils.cluster.control.view import View
from ...module_utils.cluster.host.survey import Survey
from ...module_utils.common.errors import raise_if_any
from ...module_utils.slurm.config import load
from ...module_utils.slurm.hostlist import compress
from ...module_utils.slurm.release import Release, parse_release
from .settings import ClusterSettings, HostSettings

GROUPS = ("controller", "compute", "login", "database")


@dataclass(frozen=True)
class Inventory:
    groups: Mapping[str, Sequence[str]]
    # Only where they differ from the host's name in the inventory.
    addresses: Mapping[str, str] = field(default_factory=dict)
    node_names: Mapping[str, str] = field(default_factory=dict)
    limited: bool = False
    # Each ansible_host, only with gpuyard_host_names.
    ssh_addresses: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def members(self) -> dict[str, frozenset[str]]:
        return {group: frozenset(self.groups.get(f"slurm_{group}", ())) for group in GROUPS}

    @cached_property
    def hosts(self) -> list[str]:
        return sorted(frozenset().union(*self.members.values()))

    @property
    def controller(self) -> str:
        return self.groups["slurm_controller"][0]

    @property
    def database(self) -> str | None:
        return next(iter(self.members["database"]), None)

    def groups_of(self, host: str) -> list[str]:
        return [group for group in GROUPS if host in self.members[group]]

    def address_of(self, host: str) -> str:
        return self.addresses.get(host, host)

    def node_name_of(self, host: str) -> str:
        return self.node_names.get(host, host)


def check_groups(groups: Mapping[str, Sequence[str]]) -> None:
    errors = [
        f"The inventory group {name} is empty. List its hosts, and pass the inventory with -i."
        for name in ("slurm_controller", "slurm_compute")
        if not groups.get(name)
    ]
    errors += [
        f"The inventory group {name} has {len(groups[name])} hosts, but there is no failover. Keep one."
        for name in ("slurm_controller", "slurm_database")
        if len(groups.get(name, ())) > 1
    ]
    raise_if_any(errors)


def misspelt_groups(groups: Mapping[str, Sequence[str]]) -> Iterator[str]:
    ours = [f"slurm_{group}" for group in GROUPS]
    for name in sorted(groups.keys() - set(ours)):
        for nearest in difflib.get_close_matches(name.lower(), ours, 1, 0.85):
            if outside := set(groups[name]) - set(groups.get(nearest, ())):
                yield f"gpuyard does not know the group {name}, and {nearest} lacks its {compress(outside)}."


@dataclass(frozen=True)
class Host:
    survey: Survey
    settings: HostSettings = field(default_factory=HostSettings)
    # The least and the most that its clock can be ahead of the Ansible machine's, in seconds.
    ahead: tuple[float, float] = (0, 0)
    # Digests of the cluster-wide variables that it sets.
    shared: Mapping[str, str] = field(default_factory=dict)
    # The features that its last set-up had on.
    features_had: Sequence[str] = ()
    runtimes_had: Sequence[str] = ()


@dataclass(frozen=True)
class Situation:
    inventory: Inventory
    settings: ClusterSettings
    view: View
    # The hosts that this run can reach and change.
    hosts: Mapping[str, Host]
    controller_ahead: tuple[float, float] = (0, 0)
    # Digests of the cluster-wide variables as the controller has them.
    shared: Mapping[str, str] = field(default_factory=dict)
    # Those variables themselves, which `settings` was made from.
    variables: Mapping[str, Any] = field(default_factory=dict)
    # Whether the controller's record is not the one on its disk, which is lost.
    rebuilt: bool = False

    @cached_property
    def unseen(self) -> list[str]:
        return [host for host in self.inventory.hosts if host not in self.hosts]

    @cached_property
    def surveys(self) -> dict[str, Survey]:
        """Each host's survey. The controller's comes first, and is there even when a --limit leaves it out."""
        return {self.inventory.controller: self.view.survey, **{name: host.survey for name, host in self.hosts.items()}}

    @cached_property
    def releases(self) -> dict[str, Release]:
        """Each host's Slurm, installed or about to be, where that is known."""
        versions = {name: survey.slurm_version or survey.offered_version for name, survey in self.surveys.items()}
        for name, node in self.view.stored.nodes.items():
            if node["host"] not in versions and name in self.view.nodes:
                versions[node["host"]] = self.view.nodes[name].version
        return {name: parse_release(version) for name, version in versions.items() if version}

    @cached_property
    def nodes_on_disk(self) -> Mapping[str, Mapping[str, str]]:
        return load(self.original or self.view.on_disk).nodes

    @property
    def original(self) -> dict[str, str] | None:
        """The files of someone else's cluster, while it is being taken over."""
        return self.view.on_disk if "slurm.conf" in self.view.survey.foreign else self.view.stored.original
