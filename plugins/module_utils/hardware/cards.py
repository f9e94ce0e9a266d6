"""The cards on the PCI bus, and what every vendor's detection shares."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from .model import Gpu, Problem
from .snapshot import PCI, Snapshot, gpu_vendor
from .text import hexadecimal, label, number, pci_address, pci_order

FELL_OFF = "has fallen off the bus. Power-cycle the machine; if it happens again, check the card's seat and power."


@dataclass(frozen=True)
class Card:
    address: str
    attributes: dict[str, str]
    on_bus: bool = True

    @property
    def driver(self) -> str | None:
        return label(self.attributes.get("driver", "").lower())

    @property
    def device(self) -> int | None:
        return hexadecimal(self.attributes.get("device"))

    @property
    def fallen(self) -> bool:
        """Whether the card has fallen off the bus, and so reads as all ones.

        The vendor id is no test, since a virtual function's always reads so.
        """
        return (
            not self.on_bus
            or self.attributes.get("config", "")[16:24] == "ffffffff"
            or hexadecimal(self.attributes.get("revision")) == 0xFF
            or (number(self.attributes.get("current_link_width")) == 63 and not self.attributes.get("config"))
        )


@dataclass
class Findings:
    gpus: list[Gpu] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Links between two GPUs, by their ids. None once some could not be counted.
    links: dict[tuple[str, str], int] | None = field(default_factory=dict)

    def problem(self, address: str, message: str) -> None:
        """Record a card's problem. The first sentence has to stand alone, since it becomes the reason for a drain."""
        self.problems.append(Problem(address, f"GPU {address} {message}"))

    def admits(self, card: Card, driver: str, known_to_driver: bool) -> bool:
        """Return whether `driver` runs the card, and note the cause if not."""
        if card.driver in ("vfio-pci", "pci-stub"):
            self.warnings.append(f"GPU {card.address} is set aside for virtual machines ({card.driver}): left out.")
        elif card.fallen:
            self.problem(card.address, FELL_OFF)
        elif card.driver not in (None, driver):
            self.problem(card.address, f"has the driver {card.driver}, not {driver}. Install {driver} and reboot.")
        elif card.driver is None and not known_to_driver:
            self.problem(card.address, f"has no driver. Install and load {driver}; if it is there, dmesg says why.")
        else:
            return True
        return False


def cards_of(snapshot: Snapshot, vendor: int, known_to_driver: Iterable[str] = ()) -> list[Card]:
    """Return a vendor's cards in PCI order, with those that only its driver still knows."""
    bus = {pci_address(name) or "": attributes for name, attributes in snapshot.below(PCI).items()}
    known = set(known_to_driver)
    addresses = {
        address
        for address in bus
        if address and gpu_vendor(bus[address]) == vendor and not _is_virtual_function(address, bus[address], known)
    }
    return [
        Card(address, bus.get(address, {}), on_bus=address in bus or not bus)
        for address in sorted(addresses | known, key=pci_order)
    ]


def _is_virtual_function(address: str, attributes: dict[str, str], known_to_driver: set[str]) -> bool:
    """Whether this is an SR-IOV function, which a card offers to virtual machines.

    NVIDIA's driver binds those on the host, but lists only the card.
    """
    beside_its_card = attributes.get("driver") == "nvidia" and f"{address[:-1]}0" in known_to_driver
    return "physfn/vendor" in attributes or beside_its_card
