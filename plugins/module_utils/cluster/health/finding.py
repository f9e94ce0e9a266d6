"""What is wrong with a card or a node, how badly, and what mends it."""

from __future__ import annotations

from dataclasses import dataclass

# A FATAL finding always drains its node, a FAULT drains it within the cap, and a WARNING never does.
FATAL, FAULT, WARNING = "fatal", "fault", "warning"

RESET, REBOOT, RESTART_SERVICE, REPLACE, INSPECT = "reset", "reboot", "restart service", "replace", "inspect"


@dataclass(frozen=True)
class Finding:
    severity: str
    # A short phrase that stands alone as the reason for a drain: "GPU 0000:3b:00.0 had Xid 79 (fell off the bus)".
    cause: str
    action: str = INSPECT
    # The PCI address of the card at fault, if it is one card's.
    card: str | None = None
    # What the admin should do, in whole sentences.
    advice: str = ""
    # Whether the node is no longer as it was recorded, which gpuyard_accept_hardware can settle.
    differs: bool = False

    @property
    def drains(self) -> bool:
        return self.severity != WARNING

    @property
    def message(self) -> str:
        return f"{self.cause}. {self.advice}".rstrip()
