"""What a lab remembers between commands, in its own private folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic, versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.lab.simulation import Card, Machine

FORMAT = 1


@dataclass(kw_only=True)
class NodeRecord:
    groups: tuple[str, ...]
    machine: Machine
    address: str
    # An offline lab's network publishes no ports, so its nodes are reached at their own addresses.
    port: int | None
    vars: dict[str, Any] = field(default_factory=dict)

    @property
    def ssh_endpoint(self) -> tuple[str, int]:
        return ("127.0.0.1", self.port) if self.port else (self.address, 22)


@dataclass(kw_only=True)
class Record:
    system: str
    image: str
    custom_image: bool
    offline: bool
    containers: bool = False
    major: int
    subnet: str
    inventory: Path
    vars: dict[str, Any] = field(default_factory=dict)
    nodes: dict[str, NodeRecord] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, indent=1, default=str)
        atomic.write(folder / "lab.json", text.encode())


def read_record(folder: Path) -> Record | None:
    path = folder / "lab.json"
    if not path.exists():
        return None
    try:
        stored = versioned.loads(path.read_bytes(), FORMAT, path, "Upgrade gpuyard, or remove the lab with `lab down`.")
        nodes = {name: _node(node) for name, node in stored.get("nodes", {}).items()}
        stored.update(inventory=Path(stored["inventory"]), nodes=nodes)
        return Record(**stored)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise GpuyardError(f"{path}: is damaged. Run `gpuyard lab down --name {folder.name}`, then `up`.") from error


def _node(stored: dict[str, Any]) -> NodeRecord:
    machine = _with_tuples(stored["machine"])
    machine["cards"] = tuple(Card(**_with_tuples(card)) for card in machine["cards"])
    return NodeRecord(**_with_tuples({**stored, "machine": Machine(**machine)}))


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
