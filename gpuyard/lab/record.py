"""What a lab remembers between commands, in its own private folder."""

from pathlib import Path
from typing import Any

import pydantic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.lab.simulation import Machine

FORMAT = 1


class NodeRecord(pydantic.BaseModel):
    groups: tuple[str, ...]
    machine: Machine
    address: str
    # An offline lab's network publishes no ports, so its nodes are reached at their own addresses.
    port: int | None
    vars: dict[str, Any] = {}

    @property
    def ssh_endpoint(self) -> tuple[str, int]:
        return ("127.0.0.1", self.port) if self.port else (self.address, 22)


class Record(pydantic.BaseModel):
    format: int = FORMAT
    system: str
    image: str
    custom_image: bool
    offline: bool
    containers: bool = False
    major: int
    subnet: str
    inventory: Path
    vars: dict[str, Any] = {}
    nodes: dict[str, NodeRecord] = {}

    def save(self, folder: Path) -> None:
        staged = folder / "lab.json.new"
        staged.write_text(self.model_dump_json(indent=1), encoding="utf-8")
        staged.replace(folder / "lab.json")


class _Header(pydantic.BaseModel):
    format: int


def read_record(folder: Path) -> Record | None:
    path = folder / "lab.json"
    if not path.exists():
        return None
    try:
        if _Header.model_validate_json(path.read_bytes()).format > FORMAT:
            raise GpuyardError(f"{path}: was written by a newer gpuyard. Upgrade, or remove the lab with `lab down`.")
        return Record.model_validate_json(path.read_bytes())
    except (pydantic.ValidationError, OSError) as error:
        raise GpuyardError(f"{path}: is damaged. Run `gpuyard lab down --name {folder.name}`, then `up`.") from error
