"""What detection finds on one machine. The field names are public: they are the JSON of `gpuyard detect`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Gpu:
    """One GPU or slice that can be scheduled. None stands for what is unknown."""

    # The PCI address, followed for a slice by "/gi3/ci0" (MIG) or "/p1" (AMD partition).
    id: str
    vendor: str
    model: str | None
    type: str
    pci_address: str
    # Every file that a job needs for this GPU alone; the first may be shared by a card's MIG slices.
    devices: list[str]
    memory_mib: int | None = None
    uuid: str | None = None
    # Numbered as Slurm does: by each socket's lowest CPU.
    socket: int | None = None
    # NVLink or XGMI links to each GPU of the machine, in order, with -1 for itself.
    links: list[int] | None = None
    # A MIG profile such as "3g.40gb", or an AMD partition mode such as "cpx".
    profile: str | None = None
    # A MIG slice's GPU instance and its place on the card, as `nvidia-smi mig -cgi` takes it: "3g.40gb:4".
    placement: str | None = None
    # The PCIe lanes in use when the card was read, and those that it should use while it works.
    pcie_width: int | None = None
    pcie_expected_width: int | None = None


@dataclass(frozen=True)
class Port:
    """One port of an RDMA adapter. None stands for what is unknown."""

    # As NCCL_IB_HCA takes it: "mlx5_0:1".
    name: str
    pci_address: str | None = None
    # The PCI id and the board's id, which tell a compute adapter from a storage adapter with the same chip.
    adapter: str | None = None
    link_layer: str | None = None
    # In the kernel's words: "ACTIVE", and "LinkUp".
    state: str | None = None
    physical_state: str | None = None
    rate_gbps: float | None = None
    # "network", "virtual" (a virtual function or a software device), or "management" (of NVSwitches).
    use: str = "network"
    # A PCI address, and what the two share: "switch", "host_bridge" or "numa".
    nearest_gpu: str | None = None
    gpu_path: str | None = None


@dataclass(frozen=True)
class Problem:
    pci_address: str | None
    message: str


@dataclass(frozen=True)
class Cpus:
    """A layout that never claims more than the machine has."""

    sockets: int
    cores_per_socket: int
    threads_per_core: int
    # False where sockets or cores differ in size (hybrid or offline cores), so core numbers are unsure.
    uniform: bool = True


@dataclass(frozen=True)
class Hardware:
    gpus: list[Gpu] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # What limits the detail without making a GPU unusable, such as a vendor tool that is not installed.
    warnings: list[str] = field(default_factory=list)
    cpus: Cpus | None = None
    memory_mib: int | None = None
    driver_version: str | None = None
    simulated: bool = False
    ports: list[Port] = field(default_factory=list)
    # Apart from `problems`, since they make no GPU unusable.
    port_problems: list[Problem] = field(default_factory=list)
    # In a node's record: an admin has accepted that some cards have fewer links than their peers.
    uneven_links_accepted: bool = False


def hardware_from_dict(data: Mapping[str, Any]) -> Hardware:
    """Undo `dataclasses.asdict`, passing over fields that a later release added."""
    return Hardware(
        **{
            **_known(Hardware, data),
            "gpus": [Gpu(**_known(Gpu, gpu)) for gpu in data.get("gpus", [])],
            "problems": [Problem(**_known(Problem, problem)) for problem in data.get("problems", [])],
            "ports": [Port(**_known(Port, port)) for port in data.get("ports", [])],
            "port_problems": [Problem(**_known(Problem, problem)) for problem in data.get("port_problems", [])],
            "cpus": Cpus(**_known(Cpus, data["cpus"])) if data.get("cpus") else None,
        }
    )


def _known(kind: type, data: Mapping[str, Any]) -> Mapping[str, Any]:
    fields = kind.__annotations__
    return data if data.keys() <= fields.keys() else {name: data[name] for name in data if name in fields}
