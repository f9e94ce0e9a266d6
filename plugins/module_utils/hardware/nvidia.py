"""NVIDIA GPUs, from procfs, with what nvidia-smi adds."""

from __future__ import annotations

from dataclasses import dataclass

from . import mig, nvidia_smi, pcie
from .cards import FELL_OFF, Card, Findings, cards_of
from .cpus import Topology
from .model import Gpu
from .names import nvidia_type
from .nvidia_smi import Report
from .snapshot import NVIDIA, NVIDIA_PROC, Snapshot
from .text import label, number, pairs, pci_address


@dataclass(frozen=True)
class _Answers:
    reports: dict[str, Report]
    listing: list[Report]
    # The addresses of the cards that nvidia-smi numbers 0, 1 and so on.
    order: list[str]
    unreachable: set[str]
    # Whether a card that has no report is one that nvidia-smi cannot use.
    complete: bool

    def listed(self, address: str, uuid: str | None) -> Report | None:
        same = [report for report in self.listing if uuid and report.uuid == uuid]
        if len(same) == 1:
            return same[0]
        in_step = len(self.listing) == len(self.order) and address in self.order
        return self.listing[self.order.index(address)] if in_step else None


def find_nvidia(snapshot: Snapshot, topology: Topology, findings: Findings) -> None:
    information = {
        pci_address(name) or "": pairs(files.get("information", ""), ":")
        for name, files in snapshot.below(f"{NVIDIA_PROC}/gpus").items()
    }
    cards = cards_of(snapshot, NVIDIA, filter(None, information))
    answers = _answers(snapshot, [card.address for card in cards if card.driver in ("nvidia", None)])
    if not cards and f"{NVIDIA_PROC}/version" in snapshot.files:
        findings.warnings.append(
            "NVIDIA's driver is loaded, but no card is on the PCI bus. "
            "A GPU that is part of the processor, as on a Jetson, is not supported."
        )
    for card in cards:
        facts = information.get(card.address, {})
        if "Yes" in (facts.get("GPU Excluded"), facts.get("Blacklisted")):
            findings.warnings.append(f"GPU {card.address} is excluded in the driver's options: left out.")
        elif findings.admits(card, "nvidia", card.address in information or card.address in answers.reports):
            _add_card(snapshot, card, facts, answers, topology.socket(card.attributes), findings)
    failure = tool_trouble(snapshot)
    if failure and findings.gpus:
        findings.warnings.append(f"{failure}, so GPU memory, NVLinks and MIG mode may be unknown.")
    _add_links(snapshot, answers.order, findings)


def reset_advice(address: str) -> str:
    return f"Run `nvidia-smi -r -i {address}` while it is idle, or reboot."


def tool_trouble(snapshot: Snapshot) -> str | None:
    """Say why nvidia-smi, if it was needed, told less than it should."""
    if any(answer.code is None for answer in snapshot.answers.values()):
        return "nvidia-smi gave no answer in time"
    answer = snapshot.answers.get(nvidia_smi.REPORT)
    if answer is None or nvidia_smi.parse_report(answer.stdout):
        return None
    if answer.code == 127:
        return "nvidia-smi is not installed or cannot be started"
    return f"nvidia-smi gave no report ({label(answer.complaint.splitlines()[0][:100]) or 'unreadable output'})"


def _answers(snapshot: Snapshot, addresses: list[str]) -> _Answers:
    full = nvidia_smi.parse_report(snapshot.printed(nvidia_smi.REPORT))
    reports = full or nvidia_smi.parse_query(snapshot.printed(nvidia_smi.QUERY))
    listing = nvidia_smi.parse_listing(snapshot.printed(nvidia_smi.LISTING))
    printed = "\n".join(answer.stdout + answer.stderr for answer in snapshot.answers.values())
    # With another root, the nvidia-smi on PATH may speak of another machine's cards.
    complete = not set(full).isdisjoint(addresses) or "No devices were found" in snapshot.printed(nvidia_smi.REPORT)
    return _Answers(reports, listing, list(reports) or addresses, nvidia_smi.unreachable_cards(printed), complete)


def _add_card(
    snapshot: Snapshot, card: Card, facts: dict[str, str], answers: _Answers, socket: int | None, findings: Findings
) -> None:
    address = card.address
    report = answers.reports.get(address, Report())
    minor = number(facts.get("Device Minor"))
    minor = report.minor if minor is None else minor
    if report.lost or address in answers.unreachable:
        findings.problem(address, FELL_OFF)
    elif report.needs_reset:
        findings.problem(address, f"needs a reset. {reset_advice(address)}")
    elif answers.complete and address not in answers.reports:
        findings.problem(address, "is not listed by nvidia-smi. Look for NVRM in dmesg, and run this outside any job.")
    elif minor is None:
        findings.problem(address, "gets no device minor from its driver. Look for NVRM in dmesg.")
    else:
        uuid = report.uuid or label(facts.get("GPU UUID"))
        listed = answers.listed(address, uuid) or Report()
        # The type rests on procfs alone, so that it stays the same on a day when nvidia-smi hangs.
        name = label(facts["Model"]) if "Model" in facts else report.name or listed.name
        gpu = Gpu(
            id=address,
            vendor="nvidia",
            model=report.name or name,
            type=nvidia_type(name, card.device),
            pci_address=address,
            devices=[f"/dev/nvidia{minor}"],
            memory_mib=report.memory_mib,
            uuid=uuid,
            socket=socket,
        )
        gpu = pcie.with_widths(gpu, card, report, snapshot)
        if report.mig or listed.mig_devices:
            instances = nvidia_smi.parse_instances(snapshot.printed(nvidia_smi.INSTANCES))
            placements = {key[1]: text for key, text in instances.items() if address in answers.order[key[0] :][:1]}
            mig.add_slices(snapshot, gpu, minor, report.mig_devices, listed.mig_devices, placements, findings)
        elif report.mig is None and mig.shows_instances(snapshot, minor):
            why = tool_trouble(snapshot) or "nvidia-smi does not describe them"
            findings.problem(address, f"has MIG instances, but {why}. Mend that, so that they can be named.")
        else:
            findings.gpus.append(gpu)


def _add_links(snapshot: Snapshot, order: list[str], findings: Findings) -> None:
    whole = {gpu.id for gpu in findings.gpus if gpu.profile is None}
    if len(whole) < 2:
        return
    matrix = nvidia_smi.parse_topology(snapshot.printed(nvidia_smi.TOPOLOGY))
    if len(matrix) != len(order) or not whole.issubset(order):
        findings.links = None
        if not tool_trouble(snapshot):
            findings.warnings.append("`nvidia-smi topo -m` gave no table of these GPUs, so NVLinks are unknown.")
        return
    findings.links = {
        (one, other): matrix[row][column] for row, one in enumerate(order) for column, other in enumerate(order)
    }
