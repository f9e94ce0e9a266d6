"""What a lab file says: the system, the nodes and their simulated hardware."""

import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field, load

from gpuyard.lab import simulation
from gpuyard.lab.images import SUITES
from gpuyard.lab.simulation.machine import MACHINE_FAULTS, STATES
from gpuyard.log import logger

FORMAT = 1
NODE_LIMIT = 200
GROUPS = ("slurm_controller", "slurm_compute", "slurm_login", "slurm_database")
_MOST_CARDS = 64
_MEMORY_MIB = range(512, 16 * 1024 * 1024 + 1)


@dataclass(frozen=True)
class Gpus:
    model: str
    count: int = 1
    mig: tuple[str, ...] = ()
    partition: str | None = None
    state: str = "ok"


@dataclass(frozen=True)
class Node:
    name: str
    groups: tuple[str, ...] = ("slurm_compute",)
    gpus: tuple[Gpus, ...] = ()
    ports: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    sockets: int = 2
    cores: int = 8
    threads: int = 2
    memory: int = 4096
    vars: dict[str, Any] = field(default_factory=dict)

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


@dataclass(frozen=True)
class Description:
    format: int = FORMAT
    name: str = "demo"
    system: str = "debian13"
    image: str | None = None
    offline: bool = False
    containers: bool = False
    nodes: tuple[Node, ...] = (
        Node("controller", groups=("slurm_controller", "slurm_login")),
        Node("compute-01", gpus=(Gpus("rtx4090", 2),)),
        Node("compute-02", gpus=(Gpus("a100", 4),)),
        Node("compute-03", gpus=(Gpus("h100"),)),
    )
    vars: dict[str, Any] = field(default_factory=dict)

    def as_file(self) -> dict[str, Any]:
        """Return the keys and values of a lab file that says the same."""
        return asdict(self, dict_factory=lambda pairs: {key: value for key, value in pairs if value is not None})


def check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", name) or name in ("all", "localhost", "ungrouped"):
        raise GpuyardError(
            f'"{name[:80]}" cannot be a name. Use up to 40 lower-case letters, digits and inner hyphens, '
            "other than all, localhost and ungrouped."
        )
    return name


def read_description(path: Path) -> Description:
    """Raise all of the file's errors at once."""
    root = Field(load(path, logger.warning, defer_errors=True), logger.warning)
    versioned.check(root["format"].integer(least=1) or FORMAT, FORMAT, path)
    description = _given(
        root,
        Description,
        name=root["name"].read(check_name),
        system=root["system"].choice(SUITES),
        image=root["image"].read(_image),
        offline=root["offline"].flag(),
        containers=root["containers"].flag(),
        nodes=_nodes(root["nodes"]),
        vars=_variables(root["vars"]),
    )
    root.check()
    return Description(**description)


def _given(entry: Field, kind: type, **values: Any) -> dict[str, Any]:
    """Return the `values` that the file gives, and warn of its keys that are empty or no field of `kind`."""
    known = entry.expect([each.name for each in fields(kind)])
    for each in known.values():
        if not each.given:
            each.warn("has no value, and counts as left out.")
    return {key: value for key, value in values.items() if entry[key].given}


def _nodes(listed: Field) -> tuple[Node, ...]:
    entries = listed.items()
    if isinstance(listed.value, list) and not 1 <= len(entries) <= NODE_LIMIT:
        listed.error(f"found {len(entries)} nodes. List from 1 to {NODE_LIMIT}.")
        return ()
    nodes = tuple(filter(None, map(_node, entries)))
    if repeated := [name for name, times in Counter(node.name for node in nodes).items() if times > 1]:
        listed.error(f"more than one node is called {', '.join(repeated)}. Give each its own name.")
    return nodes


def _node(entry: Field) -> Node | None:
    errors = len(entry.document.errors)
    values = _given(
        entry,
        Node,
        name=entry["name"].required().read(check_name),
        groups=_choices(entry["groups"], GROUPS),
        gpus=tuple(gpus for item in entry["gpus"].items(lone=True) for gpus in _gpus(item)),
        ports=tuple(map(str.lower, entry["ports"].words())),
        faults=_choices(entry["faults"], MACHINE_FAULTS),
        sockets=entry["sockets"].integer(1, 8),
        cores=entry["cores"].integer(1, 256),
        threads=entry["threads"].integer(1, 8),
        memory=entry["memory"].read(_mebibytes),
        vars=_variables(entry["vars"]),
    )
    if len(entry.document.errors) > errors:
        return None
    node = Node(**values)
    try:
        simulation.device_files(node.machine())
    except GpuyardError as error:
        entry.error(str(error))
    return node


def _gpus(entry: Field) -> list[Gpus]:
    """Read a mapping, or Slurm's spelling: "a100:2, t4"."""
    if isinstance(entry.value, str):
        return [_gpus_of(entry.holding(_spelled(word))) for word in entry.words()]
    if isinstance(entry.value, int):
        entry.error(f"found {entry.value}, with no model. Write it like a100:2, or leave gpus out for none.")
        return []
    return [_gpus_of(entry)]


def _spelled(word: str) -> dict[str, str]:
    model, colon, count = word.partition(":")
    return {"model": model, "count": count if colon else "1"}


def _gpus_of(entry: Field) -> Gpus:
    values = _given(
        entry,
        Gpus,
        count=entry["count"].integer(1, _MOST_CARDS),
        mig=tuple(map(str.lower, entry["mig"].words())),
        partition=entry["partition"].read(str.lower),
        state=entry["state"].choice(STATES),
    )
    return Gpus(entry["model"].required().choice(simulation.MODELS) or "", **values)


def _choices(listed: Field, options: Collection[str]) -> tuple[str, ...]:
    return tuple(listed.holding(word).choice(options) or "" for word in listed.words())


def _variables(entry: Field) -> dict[str, Any]:
    """Return plain values, since PyYAML cannot write the loader's numbers that remember their spelling."""
    return dict(json.loads(json.dumps({name: each.value for name, each in entry.entries().items()})))


def _image(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*", text):
        raise GpuyardError(f'found "{text[:80]}". Write the name of an image, such as debian:13.')
    return text


def _mebibytes(text: str) -> int:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:([mg])(?:i?b)?)?\s*", text.lower())
    count = int(match[1]) * (1024 if match[2] == "g" else 1) if match else 0
    if count not in _MEMORY_MIB:
        raise GpuyardError(f'found "{text[:80]}". Write from 512 MiB to 16 TiB in whole MiB or GiB, as 4096 or 4G.')
    return count
