"""What the driver's Xid and SXid lines in the kernel's log mean. Pure.

The actions follow NVIDIA's Xid catalogue of 2025-10-29.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from ...hardware.text import pci_address
from .finding import FATAL, FAULT, INSPECT, REBOOT, REPLACE, RESET, WARNING, Finding

SEEN_FILE = "run/gpuyard/xids"


class Meaning(NamedTuple):
    severity: str
    action: str
    words: str


XIDS = {
    46: Meaning(FATAL, RESET, "stopped processing"),
    48: Meaning(FATAL, RESET, "double-bit ECC error"),
    54: Meaning(FAULT, INSPECT, "power cable not connected"),
    62: Meaning(FATAL, RESET, "microcontroller halt"),
    64: Meaning(FATAL, REPLACE, "memory remapping failed"),
    74: Meaning(FATAL, RESET, "NVLink error"),
    78: Meaning(WARNING, INSPECT, "a vGPU could not start"),
    79: Meaning(FATAL, REBOOT, "fell off the bus"),
    95: Meaning(FATAL, RESET, "uncontained ECC error"),
    # The catalogue asks for a reset, but a job can provoke this on a sound card. Xid 154 follows if it is not sound.
    109: Meaning(WARNING, RESET, "context switch timeout"),
    110: Meaning(FATAL, RESET, "security fault"),
    119: Meaning(FATAL, RESET, "GSP timeout"),
    120: Meaning(FATAL, RESET, "GSP error"),
    136: Meaning(FATAL, RESET, "link training failed"),
    140: Meaning(FATAL, RESET, "unrecovered ECC error"),
    142: Meaning(WARNING, INSPECT, "video encoder error"),
    143: Meaning(FATAL, RESET, "initialisation error"),
    151: Meaning(FATAL, REBOOT, "key rotation error"),
    155: Meaning(FATAL, RESET, "NVLink error"),
    156: Meaning(FATAL, RESET, "a part of the chip was retired"),
    158: Meaning(FATAL, RESET, "fatal timeout"),
    159: Meaning(WARNING, INSPECT, "error on the link to the processor"),
    # The catalogue names no action for these.
    163: Meaning(WARNING, INSPECT, "power smoothing turned off"),
    164: Meaning(WARNING, INSPECT, "power smoothing nearly worn out"),
    165: Meaning(WARNING, INSPECT, "power smoothing worn out"),
    166: Meaning(WARNING, INSPECT, "traffic before the link was encrypted"),
    167: Meaning(WARNING, INSPECT, "PCIe timeout"),
    168: Meaning(WARNING, INSPECT, "errors in protected memory"),
    169: Meaning(WARNING, INSPECT, "microcontroller halt"),
    170: Meaning(WARNING, INSPECT, "interrupt in confidential mode"),
}
# The program that met one of these has to start again, and the card is sound.
PROGRAM_XIDS = frozenset(
    (8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86, 88, 89, 94, 139)
).union(range(96, 106), range(126, 136))
# These ask for nothing, or only accompany another Xid.
IGNORED_XIDS = frozenset(
    (37, 38, 43, 44, 45, 63, 66, 67, 92, 93, 106, 107, 121, 137, 141, 152, 153, 157, 160, 161, 162, 171, 172)
)
# NVLink 5. Each line says whether it is Fatal or Nonfatal.
NVLINK_XIDS = range(144, 151)
# The driver's own verdict. Its line names the action, by these numbers.
RECOVERY_XID = 154
_RECOVERIES = {
    1: Meaning(FATAL, RESET, "the driver asks for a reset"),
    2: Meaning(FATAL, REBOOT, "the driver asks for a reboot"),
    3: Meaning(FAULT, RESET, "the driver asks that traffic between GPUs stop"),
    4: Meaning(FATAL, RESET, "the driver asks for a drain and a reset"),
}
_OTHER_RECOVERY = Meaning(FAULT, INSPECT, "the driver asks for a recovery")
_UNKNOWN = Meaning(WARNING, INSPECT, "not in the catalogue")

_LINE = re.compile(
    r"(NVRM: Xid|SXid) \((?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})[^)\n]{0,40}\): ([0-9]{1,6}),(.*)"
)
_FORGET = f"After a reset, `dmesg --clear && rm /{SEEN_FILE}` clears this finding, as a reboot does."
_ADVICE = {
    RESET: f"Reset the card with `nvidia-smi -r` while it is idle, or reboot. {_FORGET}",
    REBOOT: "Reboot the machine. If it happens again, check the card's seat and power.",
    REPLACE: "Reboot the machine, and ask the supplier to replace the card.",
    INSPECT: "Read the lines around it in dmesg, and look the code up in NVIDIA's Xid catalogue.",
}


class Event(NamedTuple):
    # An SXid is an NVSwitch's, and an Xid a GPU's.
    of_switch: bool
    # A PCI address without its function, as the driver logs it.
    device: str
    code: int
    # None for an Xid 154 that withdraws an earlier one.
    meaning: Meaning | None
    line: str


def events(log: str) -> list[Event]:
    """Return the events that still stand or withdraw one, each kind once for each device."""
    found: dict[tuple[bool, str, int], Event] = {}
    for match in _LINE.finditer(log):
        of_switch, code = match[1] == "SXid", int(match[3])
        device = (pci_address(f"{match[2]}.0") or "")[:-2]
        meaning = _switch_meaning(match[4]) if of_switch else _meaning(code, match[4])
        if meaning or (code == RECOVERY_XID and not of_switch):
            found[of_switch, device, code] = Event(of_switch, device, code, meaning, match[0])
    return list(found.values())


def essence(log: str) -> str:
    """Return only the lines that `judge_log` needs, however long the log is."""
    return "".join(f"{event.line}\n" for event in events(log))


def drains(log: str) -> bool:
    return any(event.meaning and event.meaning.severity != WARNING for event in events(log))


def judge_log(log: str, cards: Collection[str]) -> list[Finding]:
    """Return the findings of the switches, and of the cards with these PCI addresses."""
    findings = []
    for of_switch, device, code, meaning, _ in events(log):
        if meaning and of_switch:
            cause = f"NVSwitch {device}.0 had SXid {code} ({meaning.words})"
            findings.append(Finding(meaning.severity, cause, meaning.action, None, "Reboot the machine."))
        elif meaning:
            for card in sorted(card for card in cards if card[:-2] == device):
                cause = f"GPU {card} had Xid {code} ({meaning.words})"
                findings.append(Finding(meaning.severity, cause, meaning.action, card, _ADVICE[meaning.action]))
    return findings


def _meaning(code: int, detail: str) -> Meaning | None:
    # The name of a user's program comes first in a line, so only the last match is the driver's word.
    if code == RECOVERY_XID:
        actions = [int(digits, 16) for digits in re.findall(r" to 0x([0-9a-fA-F]{1,8})", detail)]
        if not actions:
            return _OTHER_RECOVERY
        return _RECOVERIES.get(actions[-1], _OTHER_RECOVERY) if actions[-1] else None
    if code in NVLINK_XIDS:
        fatal = re.findall(r"\b(Non-?fatal|Fatal)\b", detail)[-1:] == ["Fatal"]
        return Meaning(FATAL, RESET, "fatal NVLink error") if fatal else None
    return None if code in PROGRAM_XIDS or code in IGNORED_XIDS else XIDS.get(code, _UNKNOWN)


def _switch_meaning(detail: str) -> Meaning | None:
    return Meaning(FATAL, REBOOT, "fatal error") if re.match(r" *Fatal\b", detail) else None
