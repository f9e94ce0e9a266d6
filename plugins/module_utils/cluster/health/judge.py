"""The one judgement of a node's GPUs and ports, from a snapshot. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ...hardware import nvidia_smi
from ...hardware.compare import losses, moves
from ...hardware.detect import detect
from ...hardware.model import Hardware, Problem
from ...hardware.nvidia import tool_trouble
from ...hardware.nvidia_smi import Report
from ...hardware.peers import port_losses
from ...hardware.snapshot import PCI, Snapshot
from ...hardware.text import number
from .card import judge_amd_card, judge_card, judge_presence
from .finding import FATAL, FAULT, INSPECT, REBOOT, RESTART_SERVICE, WARNING, Finding
from .links import judge_pcie, judge_peer_links
from .xids import judge_log

# What reading.py adds to a snapshot's files. The first holds the Xid lines, unless the second is there in its place.
KERNEL_LOG = "kernel.log"
KERNEL_LOG_UNREADABLE = "kernel.log/unreadable"
# A line for each of its faults.
FABRIC_MANAGER = "fabric-manager"
# A line of a PCI address and a reason for each slowdown that was over a moment later.
BRIEF_SLOWDOWNS = "brief-slowdowns"

_ORDER = (FATAL, FAULT, WARNING)
_ACCEPT = "Mend it, or run site.yml with -e gpuyard_accept_hardware=NODE."
_BUSY_PERCENT = 50


def judge(snapshot: Snapshot, found: Hardware, recorded: Hardware | None) -> list[Finding]:
    """Return the findings, the worst first. `found` is what `detect` made of the snapshot.

    With a record, only its cards are judged, and also against it. Without one, every card is judged by itself.
    """
    named = [gpu.pci_address for gpu in (recorded or found).gpus]
    named += [] if recorded else [problem.pci_address for problem in found.problems if problem.pci_address]
    cards = list(dict.fromkeys(named))
    reports, bus = lasting_reports(snapshot), snapshot.below(PCI)
    signs = judge_presence(snapshot, cards, recorded)
    lost = {finding.card for finding in signs}
    for address in (address for address in cards if address not in lost):
        signs += judge_card(address, reports[address]) if address in reports else []
        signs += judge_amd_card(address, bus[address]) if bus.get(address, {}).get("driver") == "amdgpu" else []
    signs += judge_log(snapshot.files.get(KERNEL_LOG, ""), cards)
    tool = list(_tool(snapshot, recorded)) if recorded else []
    links = judge_pcie(found, recorded, _awake(found, reports, bus)) + judge_peer_links(found, recorded, bool(tool))
    signs += [finding for finding in links if finding.card in (None, *cards)]
    signs += [*tool, *_driver_parts(snapshot, found, cards)]
    # Detection and the driver may say the same of a card. The driver's word sets the severity.
    known = {finding.cause: finding for finding in signs}
    changes = _changes(found, recorded) if recorded else map(_unusable, found.problems)
    return ranked([*(replace(known.get(each.cause, each), differs=each.differs) for each in changes), *signs])


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Return the first finding of each cause, the worst first."""
    unique: dict[str, Finding] = {}
    for finding in findings:
        unique.setdefault(finding.cause, finding)
    return sorted(unique.values(), key=lambda finding: _ORDER.index(finding.severity))


def assess(snapshot: Snapshot) -> Hardware:
    """Return the hardware as people are shown it: with every finding among its problems or its warnings."""
    found = detect(snapshot)
    findings = judge(snapshot, found, None)
    return replace(
        found,
        problems=[Problem(finding.card, finding.message) for finding in findings if finding.drains],
        warnings=found.warnings + [finding.message for finding in findings if not finding.drains],
    )


def lasting_reports(snapshot: Snapshot) -> dict[str, Report]:
    """Return nvidia-smi's reports, without the slowdowns that were brief."""
    brief = snapshot.files.get(BRIEF_SLOWDOWNS, "").splitlines()
    return {
        address: replace(report, slowdowns=tuple(each for each in report.slowdowns if f"{address} {each}" not in brief))
        for address, report in nvidia_smi.parse_report(snapshot.printed(nvidia_smi.REPORT)).items()
    }


def _unusable(problem: Problem) -> Finding:
    cause, _, advice = problem.message.partition(". ")
    return Finding(FAULT, cause.rstrip("."), INSPECT, problem.pci_address, advice)


def _changes(found: Hardware, recorded: Hardware) -> Iterator[Finding]:
    advice = {each.cause: each.advice for each in map(_unusable, found.problems)}
    parts: dict[str | None, Hardware] = {
        address: Hardware([gpu for gpu in recorded.gpus if gpu.pci_address == address])
        for address in dict.fromkeys(gpu.pci_address for gpu in recorded.gpus)
    }
    parts[None] = replace(recorded, gpus=[])
    for compare, usual in ((losses, _ACCEPT), (moves, "Run site.yml, which describes the node anew.")):
        for address, part in parts.items():
            for phrase in compare(part, found):
                yield Finding(FAULT, phrase, INSPECT, address, advice.get(phrase, usual), differs=True)
    for phrase in port_losses(recorded.ports, found):
        yield Finding(FAULT, phrase, advice="Check its cable, its switch and the subnet manager.", differs=True)


def _tool(snapshot: Snapshot, recorded: Hardware) -> Iterator[Finding]:
    cards = [gpu for gpu in recorded.gpus if gpu.vendor == "nvidia"]
    hung = any(answer.code is None for answer in snapshot.answers.values())
    # Only nvidia-smi knows the memory size. A node that was accepted without the tool is not blamed for lacking it.
    worked = any(gpu.memory_mib for gpu in cards)
    if cards and (hung or worked) and (trouble := tool_trouble(snapshot)):
        yield Finding(FAULT, trouble, REBOOT, advice="Look for NVRM in dmesg. After an upgrade of the driver, reboot.")


def _driver_parts(snapshot: Snapshot, found: Hardware, cards: list[str]) -> Iterator[Finding]:
    vendors = {gpu.vendor for gpu in found.gpus if gpu.pci_address in cards}
    if "amd" in vendors and snapshot.devices is not None and "/dev/kfd" not in snapshot.devices:
        yield Finding(FAULT, "/dev/kfd does not exist", REBOOT, advice="Every job on an AMD GPU needs it. Check udev.")
    if "nvidia" in vendors and KERNEL_LOG_UNREADABLE in snapshot.files:
        yield Finding(WARNING, "Xids are not checked", advice="/dev/kmsg cannot be read, which usually takes root.")
    for phrase in snapshot.files.get(FABRIC_MANAGER, "").splitlines() if "nvidia" in vendors else ():
        advice = "CUDA cannot start without it. Install the driver's version, and start nvidia-fabricmanager."
        yield Finding(FAULT, phrase, RESTART_SERVICE, advice=advice)


def _awake(found: Hardware, reports: Mapping[str, Report], bus: Mapping[str, Mapping[str, str]]) -> set[str]:
    """Return the cards that cannot be narrowing their links to save power."""
    nvidia = {address for address, report in reports.items() if not report.saving_power}
    # From the MI200 on, an Instinct card keeps its lanes while it is idle.
    steady = {gpu.pci_address for gpu in found.gpus if gpu.type.startswith(("mi2", "mi3"))}
    busy = {address for address, files in bus.items() if (number(files.get("gpu_busy_percent")) or 0) >= _BUSY_PERCENT}
    return nvidia | steady | busy
