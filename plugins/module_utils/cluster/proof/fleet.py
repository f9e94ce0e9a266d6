"""The nodes as the controller knows them at one moment: described, in Slurm, and with the proof."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from ...hardware.model import Gpu, hardware_from_dict
from ...slurm.config import Config, load
from ...slurm.gres import GresChoices, scheduled_gpus
from ...slurm.live import NodeState, read_nodes, read_partitions_up
from ...slurm.reservations import HOLD, REBOOT, reservations
from ..control import store
from ..host import files
from . import standing
from .settings import settings_from_dict
from .standing import Standing

# The keys of slurm.conf on which the scheduling and the fencing of GPUs rest.
_FENCING_KEYS = ("taskplugin", "proctracktype", "grestypes", "selecttype")


class Fleet:
    def __init__(self, stored: store.Stored, nodes: Mapping[str, NodeState]) -> None:
        self.stored = stored
        self.settings = settings_from_dict(stored.proof)
        self.nodes = dict(nodes)
        self.names = [name for name in stored.nodes if name in nodes]
        self.standings = standing.load_all()
        self._saved = {name: repr(each) for name, each in self.standings.items()}
        self._gpus: dict[str, list[Gpu]] = {}

    @classmethod
    def read(cls) -> Fleet:
        return cls(store.load(), read_nodes(details=True))

    def refresh(self, name: str | None = None) -> None:
        self.nodes.update(read_nodes(node=name, details=True))

    def __getitem__(self, name: str) -> Standing:
        return self.standings.setdefault(name, Standing())

    def save(self, name: str) -> None:
        if self._saved.get(name) != repr(self[name]):
            standing.save(name, self[name])
            self._saved[name] = repr(self[name])

    @cached_property
    def config(self) -> Config:
        return load(self.stored.good or {})

    @cached_property
    def holds(self) -> set[str]:
        return reservations().nodes(HOLD)

    @cached_property
    def rebooting(self) -> set[str]:
        return reservations().nodes(REBOOT)

    @cached_property
    def _partitions_up(self) -> set[str]:
        return read_partitions_up()

    def open_to_jobs(self, name: str) -> NodeState:
        """Return the node with only those of its partitions that start jobs."""
        node = self.nodes[name]
        return replace(node, partitions=[each for each in node.partitions if each in self._partitions_up])

    def is_shut(self, name: str) -> bool:
        """Whether an admin has closed every partition of the node."""
        return bool(self.nodes[name].partitions) and not self.open_to_jobs(name).partitions

    @cached_property
    def files_digest(self) -> str:
        return files.digest(json.dumps(self.stored.good, sort_keys=True))

    def gpus(self, name: str) -> list[Gpu]:
        """Return the node's GPUs, in the order of Slurm's indices."""
        if name not in self._gpus:
            node = self.stored.nodes[name]
            self._gpus[name] = scheduled_gpus(hardware_from_dict(node["hardware"]), GresChoices(**node["gres"]))
        return self._gpus[name]

    def free_gpus(self, name: str) -> list[Gpu]:
        return [gpu for index, gpu in enumerate(self.gpus(name)) if index not in self.nodes[name].gpus_in_use]

    def is_simulated(self, name: str) -> bool:
        return bool(self.stored.nodes[name]["hardware"].get("simulated"))

    def is_idle(self, name: str) -> bool:
        return self.nodes[name].flags[0] == "IDLE" and "COMPLETING" not in self.nodes[name].flags

    def setup(self, name: str) -> str:
        """Return a digest of all in Slurm that a pass of this node rests on."""
        keys = [self.config.settings.get(key) for key in _FENCING_KEYS]
        gpus = [(gpu.id, gpu.type, gpu.devices) for gpu in self.gpus(name)]
        return files.digest(json.dumps([keys, self.config.cgroup, gpus, self.nodes[name].version], sort_keys=True))
