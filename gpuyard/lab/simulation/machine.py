"""What a simulated machine is made of."""

from dataclasses import dataclass
from typing import NamedTuple

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from .nvidia_smi import place

NVIDIA = 0x10DE
AMD = 0x1002
# Only the load test shows that a card is "slow" or "miscomputing".
_COMMON_STATES = (
    *("ok", "missing", "fallen", "driverless", "ecc", "nvlink_down"),
    *("slow", "miscomputing", "throttled", "narrow", "low_power"),
)
_NVIDIA_STATES = (
    *("xid", "program_xid", "needs_reset", "power_brake"),
    *("remap_pending", "remap_failed", "sram", "off_fabric"),
)
STATES = _COMMON_STATES + _NVIDIA_STATES
MACHINE_FAULTS = ("full_disk", "lost_mount", "fabric_manager", "sxid")
PARTITIONS = {"spx": 1, "dpx": 2, "qpx": 4, "cpx": 8}

# A simulated InfiniBand port is one of these, or has one of the rates.
PORT_FAULTS = ("down", "init", "missing")
PORT_RATES = {"100": "4X EDR", "200": "4X HDR", "400": "4X NDR", "800": "4X XDR"}
PORT_LIMIT = 16


class Model(NamedTuple):
    name: str
    vendor: int
    device: int
    pci_class: int
    memory_mib: int
    links: int = 0
    mig_profiles: tuple[str, ...] = ()
    partitions: bool = False
    watts: int = 300


_MIG_40GB = ("1g.5gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb")
_MIG_80GB = ("1g.10gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb")
MODELS = {
    "rtx4090": Model("NVIDIA GeForce RTX 4090", NVIDIA, 0x2684, 0x030000, 24564, watts=450),
    "t4": Model("Tesla T4", NVIDIA, 0x1EB8, 0x030200, 15360, watts=70),
    "l40s": Model("NVIDIA L40S", NVIDIA, 0x26B9, 0x030200, 46068, watts=350),
    "a100": Model("NVIDIA A100-SXM4-40GB", NVIDIA, 0x20B0, 0x030200, 40960, 12, _MIG_40GB, watts=400),
    "a100-80gb": Model("NVIDIA A100-SXM4-80GB", NVIDIA, 0x20B2, 0x030200, 81920, 12, _MIG_80GB, watts=400),
    "h100": Model("NVIDIA H100 80GB HBM3", NVIDIA, 0x2330, 0x030200, 81559, 18, _MIG_80GB, watts=700),
    "mi210": Model("AMD Instinct MI210", AMD, 0x740F, 0x038000, 65520, 1),
    "mi300x": Model("AMD Instinct MI300X", AMD, 0x74A1, 0x120000, 196592, 1, partitions=True, watts=750),
}


@dataclass(frozen=True)
class Card:
    model: str
    minor: int | None = None
    mig: tuple[str, ...] = ()
    partition: str | None = None
    state: str = "ok"

    def __post_init__(self) -> None:
        _choose("model", self.model, tuple(MODELS))
        _choose("state", self.state, STATES)
        model = MODELS[self.model]
        if self.partition is not None:
            _choose(f"partition mode of {self.model}", self.partition, tuple(PARTITIONS) if model.partitions else ())
        for profile in self.mig:
            _choose(f"MIG profile of {self.model}", profile, model.mig_profiles)
        if place([], self.mig) is None:
            raise GpuyardError(
                f"The MIG instances {', '.join(self.mig)} do not fit on one {self.model} in this order. "
                "List the largest first, and use at most 7 slices."
            )
        if self.minor is not None and not 0 <= self.minor < 255:
            raise GpuyardError(f"The minor {self.minor} is out of range. Choose one from 0 to 254.")
        if model.vendor == AMD and self.state in _NVIDIA_STATES:
            raise GpuyardError(
                f'Only NVIDIA cards have the state "{self.state}". '
                f"For {self.model}, choose from {', '.join(_COMMON_STATES)}."
            )


@dataclass(frozen=True)
class Machine:
    """`cores` counts one socket's cores, and `threads` one core's threads."""

    cards: tuple[Card, ...] = ()
    sockets: int = 2
    cores: int = 8
    threads: int = 2
    memory_mib: int = 16384
    name: str = "node"
    ports: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if min(self.sockets, self.cores, self.threads, self.memory_mib) < 1:
            raise GpuyardError(f"{self.name}: sockets, cores, threads and memory must each be 1 or more.")
        for port in self.ports:
            _choose("port", port, (*PORT_RATES, *PORT_FAULTS))
        for fault in self.faults:
            _choose("fault of a machine", fault, MACHINE_FAULTS)
        if len(self.ports) > PORT_LIMIT:
            raise GpuyardError(f"{self.name}: found {len(self.ports)} ports. List at most {PORT_LIMIT}.")
        minors = [(MODELS[card.model].vendor, self.minor(position)) for position, card in enumerate(self.cards)]
        if len(set(minors)) < len(minors):
            raise GpuyardError(f"{self.name}: two cards have the same minor. Give each card its own.")

    def minor(self, position: int) -> int:
        chosen = self.cards[position].minor
        return position if chosen is None else chosen


def _choose(what: str, found: str, choices: tuple[str, ...]) -> None:
    if found not in choices:
        advice = f"Choose from {', '.join(choices)}." if choices else "It has none: leave this out."
        raise GpuyardError(f'"{found}" is not a simulated {what}. {advice}')
