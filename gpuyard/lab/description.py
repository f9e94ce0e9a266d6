"""What a lab file says: the system, the nodes and their simulated hardware."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Annotated, Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from gpuyard.lab import simulation
from gpuyard.lab.images import SUITES
from gpuyard.lab.simulation.machine import MACHINE_FAULTS, STATES
from gpuyard.yaml_input import Schema

FORMAT = 1
NODE_LIMIT = 200
GROUPS = ("slurm_controller", "slurm_compute", "slurm_login", "slurm_database")


def check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", name) or name in ("all", "localhost", "ungrouped"):
        raise ValueError(
            f'"{name[:80]}" cannot be a name. Use up to 40 lower-case letters, digits and inner hyphens, '
            "other than all, localhost and ungrouped."
        )
    return name


def _one_of(choices: Collection[str]) -> Callable[[str], str]:
    def choose(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.strip().lower():
                return choice
        raise ValueError(f'found "{text[:80]}". Choose one of {", ".join(choices)}.')

    return choose


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list | tuple) else [value]


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"found {str(value).lower()}. Write a whole number.")
    return value


Name = Annotated[str, AfterValidator(check_name)]
Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Port = Annotated[str, BeforeValidator(lambda value: str(value).strip().lower())]


class Gpus(Schema):
    model: Annotated[str, AfterValidator(_one_of(simulation.MODELS))]
    count: Whole = Field(default=1, ge=1, le=64)
    mig: Annotated[
        tuple[Annotated[str, AfterValidator(lambda text: text.lower())], ...], BeforeValidator(_as_list)
    ] = ()
    partition: Annotated[str, AfterValidator(lambda text: text.lower())] | None = None
    state: Annotated[str, AfterValidator(_one_of(STATES))] = "ok"

    @model_validator(mode="before")
    @classmethod
    def _spelled_as_in_slurm(cls, value: Any) -> Any:
        if isinstance(value, str):
            model, colon, count = value.partition(":")
            return {"model": model, "count": count if colon else 1}
        if isinstance(value, int):
            raise ValueError(f"found {value}, with no model. Write it like a100:2, or leave gpus out for none.")
        return value


class Node(Schema):
    name: Name
    groups: Annotated[tuple[Annotated[str, AfterValidator(_one_of(GROUPS))], ...], BeforeValidator(_as_list)] = (
        "slurm_compute",
    )
    gpus: Annotated[tuple[Gpus, ...], BeforeValidator(_as_list)] = ()
    ports: Annotated[tuple[Port, ...], BeforeValidator(_as_list)] = ()
    faults: Annotated[
        tuple[Annotated[str, AfterValidator(_one_of(MACHINE_FAULTS))], ...], BeforeValidator(_as_list)
    ] = ()
    sockets: Whole = Field(default=2, ge=1, le=8)
    cores: Whole = Field(default=8, ge=1, le=256)
    threads: Whole = Field(default=2, ge=1, le=8)
    memory: Whole = Field(default=4096, ge=512, le=16 * 1024 * 1024)
    vars: dict[str, Any] = Field(default_factory=dict)

    @field_validator("memory", mode="before")
    @classmethod
    def _in_mib(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:([MG])(?:i?B)?)?\s*", value, re.IGNORECASE)
        if not match:
            raise ValueError(f'found "{value[:80]}". Write whole MiB, such as 4096, or whole GiB, such as 4G.')
        return int(match[1]) * (1024 if match[2] in ("g", "G") else 1)

    @model_validator(mode="after")
    def _can_be_simulated(self) -> "Node":
        try:
            simulation.device_files(self.machine())
        except GpuyardError as error:
            raise ValueError(str(error)) from error
        return self

    def machine(self) -> simulation.Machine:
        cards = tuple(
            simulation.Card(gpus.model, mig=gpus.mig, partition=gpus.partition, state=gpus.state)
            for gpus in self.gpus
            for _ in range(gpus.count)
        )
        return simulation.Machine(
            cards=cards,
            sockets=self.sockets,
            cores=self.cores,
            threads=self.threads,
            memory_mib=self.memory,
            name=self.name,
            ports=self.ports,
            faults=self.faults,
        )


class Description(Schema):
    format: Whole = FORMAT
    name: Name = "demo"
    system: Annotated[str, AfterValidator(_one_of(SUITES))] = "debian13"
    image: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$")] | None = None
    offline: bool = False
    containers: bool = False
    nodes: tuple[Node, ...] = (
        Node(name="controller", groups=("slurm_controller", "slurm_login")),
        Node(name="compute-01", gpus=(Gpus(model="rtx4090", count=2),)),
        Node(name="compute-02", gpus=(Gpus(model="a100", count=4),)),
        Node(name="compute-03", gpus=(Gpus(model="h100"),)),
    )
    vars: dict[str, Any] = Field(default_factory=dict)

    @field_validator("format")
    @classmethod
    def _is_readable(cls, number: int) -> int:
        if number != FORMAT:
            raise ValueError(f"found {number}, and this gpuyard reads format {FORMAT}. A newer file needs an upgrade.")
        return number

    @field_validator("nodes")
    @classmethod
    def _are_distinct(cls, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        if not 1 <= len(nodes) <= NODE_LIMIT:
            raise ValueError(f"found {len(nodes)} nodes. List from 1 to {NODE_LIMIT}.")
        repeated = [name for name, times in Counter(node.name for node in nodes).items() if times > 1]
        if repeated:
            raise ValueError(f"more than one node is called {', '.join(repeated)}. Give each its own name.")
        return nodes
