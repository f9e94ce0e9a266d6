"""What a feature is given, and what it may ask of slurm.conf.

A feature is a module of this package, and a role of the same name. The module is pure, raises GpuyardError for bad
variables, and has:

- `for_host(variables, place)`: its role's data, as `_gpuyard_host.features.NAME`, or None where the feature is off.
  The roles run again when that data changes, or one of the paths under its key "watched".
- optionally `for_slurm(variables, groups)`: its SlurmNeeds.

If the role has tasks/off.yml, that runs once after the feature is turned off.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..values import Values

Variables = Mapping[str, Any]
Groups = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Place:
    # Its name in the inventory.
    host: str
    # Of controller, compute, login and database.
    host_groups: Sequence[str]
    groups: Groups = field(default_factory=dict)
    baking: bool = False
    # Every host's slurm_host_address and slurm_compute_node_name, where it has one.
    addresses: Mapping[str, str] = field(default_factory=dict)
    node_names: Mapping[str, str] = field(default_factory=dict)
    # Every host's ansible_host, only with gpuyard_host_names.
    ssh_addresses: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_login(self) -> bool:
        """Whether users log in here. Without a group of login nodes, they use the controller."""
        return "login" in self.host_groups or ("controller" in self.host_groups and not self.groups.get("slurm_login"))


@dataclass(frozen=True)
class SlurmNeeds:
    # slurm_conf_extra can replace these.
    defaults: Values = field(default_factory=dict)
    # These replace its own, so the feature has to honour what the admin gave in another way.
    fixed: Values = field(default_factory=dict)
    # Added to a key's list, such as {"PrologFlags": ["Contain"]}.
    flags: Values = field(default_factory=dict)
    # Whole lines, to stand after the keys.
    comments: Sequence[str] = ()
    # For every partition that does not say otherwise: keys, and the limit of a job that names none.
    partition_defaults: Mapping[str, str] = field(default_factory=dict)
    default_minutes: int = 0
    # The limit of a partition "debug", which is added beside the default one.
    debug_minutes: int = 0
