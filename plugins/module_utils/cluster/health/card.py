"""Judge a card: whether it is still there, and what its driver says of it. Pure."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from ...hardware import nvidia_smi
from ...hardware.cards import Card
from ...hardware.model import Hardware
from ...hardware.nvidia import reset_advice
from ...hardware.nvidia_smi import Report
from ...hardware.snapshot import AMD, NVIDIA, NVIDIA_PROC, PCI, Snapshot, gpu_vendor
from ...hardware.text import number, pairs
from .finding import FATAL, FAULT, INSPECT, REBOOT, REPLACE, RESET, RESTART_SERVICE, WARNING, Finding

# Drivers also raise the flag of software thermal slowdown on cool, idle cards. No card is too hot below this.
_HOT = 70
_COOLING = "Check the machine's fans, its air flow and the card's heat sink."
_REPLACE = "Ask the supplier to replace the card."
_FABRIC = "Run `systemctl restart nvidia-fabricmanager`, and read its journal."
_LOW_LIMIT = "Jobs run slower on it. That is no fault if it is meant."

# Severity, what follows the card's name in the cause, action and advice.
_Sign = tuple[str, str, str, str]
_VENDORS = {"nvidia": NVIDIA, "amd": AMD}
_LOST = re.compile("Unknown Error|GPU is lost")
_GO_WITHOUT = "To go without it, run site.yml with -e gpuyard_accept_hardware=NODE."


def judge_card(address: str, report: Report) -> list[Finding]:
    """Judge one sample of an NVIDIA card, idle or under load.

    A slowdown can last a moment on a sound card. Pass a report with only those that several samples agree on.
    """
    if report.lost:
        return [fallen(address)]
    signs = [*_verdict(address, report), *_memory(address, report), *_slowdown(report), *_fabric(report)]
    return _findings(address, [*signs, *_settings(report)])


def judge_amd_card(address: str, attributes: Mapping[str, str]) -> list[Finding]:
    """`attributes` are the card's files in sysfs."""
    signs: list[_Sign] = []
    for path, text in sorted(attributes.items()):
        block = re.fullmatch(r"ras/(\w+)_err_count", path)
        if block and (count := number(pairs(text, ":").get("ue"))):
            # umc is the card's memory.
            severity = FATAL if block[1] == "umc" else FAULT
            advice = "Reboot the machine. If it happens again, ask the supplier to replace the card."
            signs.append((severity, f"has uncorrectable errors in {block[1]} ({count})", REBOOT, advice))
        elif path.endswith("_crit") and (limit := number(text)):
            now = number(attributes.get(path.removesuffix("crit") + "input")) or 0
            if now >= limit:
                # A desktop card is built to run at its limit.
                severity = WARNING if attributes.get("class", "").startswith("0x0300") else FAULT
                signs.append((severity, "is slowed by heat", INSPECT, f"It is at {now // 1000} C. {_COOLING}"))
        elif path.endswith("power1_cap"):
            limit, default = number(text), number(attributes.get(f"{path}_default"))
            signs += _power_limit(limit and limit / 1e6, default and default / 1e6)
    return list({finding.cause: finding for finding in _findings(address, signs)}.values())


def fallen(address: str) -> Finding:
    advice = "Power-cycle the machine; if it happens again, check the card's seat and power."
    return Finding(FATAL, f"GPU {address} has fallen off the bus", REBOOT, address, advice)


def _findings(address: str, signs: list[_Sign]) -> list[Finding]:
    return [
        Finding(severity, f"GPU {address} {words}", action, address, advice)
        for severity, words, action, advice in signs
    ]


def _verdict(address: str, report: Report) -> Iterator[_Sign]:
    action = report.recovery_action or ""
    if "Reboot" in action:
        yield FATAL, "needs a reboot", REBOOT, "The driver asks for it. Reboot the machine."
    elif "Reset" in action or report.needs_reset:
        yield FATAL, "needs a reset", RESET, f"The driver asks for it. {reset_advice(address)}"
    elif action:
        yield FAULT, f"needs a recovery ({action})", RESET, f"The driver asks for it. {reset_advice(address)}"
    elif report.unreadable:
        yield FAULT, "answers nvidia-smi with Unknown Error", REBOOT, "Look for NVRM in dmesg, and reboot the machine."


def _memory(address: str, report: Report) -> Iterator[_Sign]:
    if report.uncorrectable_errors:
        yield FATAL, f"has uncorrectable ECC errors ({report.uncorrectable_errors})", RESET, reset_advice(address)
    if report.remapping_failed:
        yield FATAL, "could not remap failed memory", REPLACE, _REPLACE
    if report.repair_pending:
        yield FAULT, "has failed memory that awaits remapping", RESET, reset_advice(address)
    if report.sram_threshold_exceeded:
        yield FAULT, "has passed its threshold of SRAM errors", REPLACE, _REPLACE


def _slowdown(report: Report) -> Iterator[_Sign]:
    """The figures go into the advice, so that the reason for a drain stays the same from one check to the next."""
    reasons = report.slowdowns
    heat = max(report.temperature or 0, report.memory_temperature or 0)
    clock, most = report.sm_clock_mhz, report.max_sm_clock_mhz
    figures = f"It is at {heat} C and {clock} MHz. " if heat and clock else ""
    if "hw_power_brake_slowdown" in reasons:
        yield FAULT, "is slowed by its power brake", INSPECT, f"{figures}Check the power supplies and their cables."
    if "hw_thermal_slowdown" in reasons:
        yield FAULT, "is slowed by heat", INSPECT, figures + _COOLING
    elif "sw_thermal_slowdown" in reasons and (heat >= _HOT or not heat):
        # A card with its own fan is built to give up a little speed at its target temperature.
        by_design = report.has_fan and not (clock and most and clock < most / 2)
        yield WARNING if by_design else FAULT, "is slowed by heat", INSPECT, figures + _COOLING
    explained = {"hw_power_brake_slowdown", "hw_thermal_slowdown"}.intersection(reasons)
    # This flag alone is also raised while an idle card changes its clocks.
    if "hw_slowdown" in reasons and not explained and (report.performance_state or 0) < 8:
        yield FAULT, "is slowed by its hardware", INSPECT, f"{figures}Check the card's power and cooling."


def _fabric(report: Report) -> Iterator[_Sign]:
    if report.fabric_state in ("Not Started", "In Progress"):
        yield FAULT, f"has not joined the NVLink fabric ({report.fabric_state})", RESTART_SERVICE, _FABRIC
    elif report.fabric_state == "Completed" and report.fabric_status not in (None, "Success", "NVML_SUCCESS"):
        yield FAULT, f"could not join the NVLink fabric ({report.fabric_status})", RESTART_SERVICE, _FABRIC
    elif report.fabric_health == "Unhealthy":
        yield FAULT, "has an unhealthy NVLink fabric", INSPECT, "`nvidia-smi -q` says more, under Fabric."
    elif report.fabric_health == "Limited Capacity":
        yield WARNING, "has an NVLink fabric of limited capacity", INSPECT, "`nvidia-smi -q` says more, under Fabric."


def _settings(report: Report) -> Iterator[_Sign]:
    if report.persistence is False:
        advice = "Without it the driver forgets ECC errors between jobs. Run `nvidia-smi -pm 1` as root."
        yield WARNING, "has persistence mode off", INSPECT, advice
    yield from _power_limit(report.power_limit_watts, report.default_power_limit_watts)


def _power_limit(limit: float | None, default: float | None) -> Iterator[_Sign]:
    if limit and default and limit < default:
        yield WARNING, f"has a power limit of {limit:g} of {default:g} W", INSPECT, _LOW_LIMIT


def judge_presence(snapshot: Snapshot, cards: Collection[str], recorded: Hardware | None) -> list[Finding]:
    """Return a finding for each of `cards` that is lost. A bus that cannot be read proves nothing."""
    bus, driven = snapshot.below(PCI), snapshot.below(f"{NVIDIA_PROC}/gpus")
    said = "\n".join(f"{answer.stdout}\n{answer.stderr}" for answer in snapshot.answers.values())
    # The tool also gets no handle on a card for lack of rights, which says nothing of the card.
    dead = nvidia_smi.unreachable_cards("\n".join(filter(_LOST.search, said.splitlines())))
    dead |= {address for address in driven if bus and address not in bus}
    vendors = {gpu.pci_address: _VENDORS.get(gpu.vendor, 0) for gpu in recorded.gpus} if recorded else {}
    # New firmware, or a virtual machine's new host, can renumber the bus with no card lost.
    fewer = Counter(vendors.values()) - Counter(gpu_vendor(files) or -1 for files in bus.values())
    findings = []
    for address in cards:
        if address in dead or (address in bus and Card(address, bus[address]).fallen):
            findings.append(fallen(address))
        elif bus and address not in bus and vendors.get(address) in fewer:
            advice = "Power-cycle the machine, and check the card's seat and power. " + _GO_WITHOUT
            findings.append(Finding(FATAL, f"GPU {address} is missing", REBOOT, address, advice))
    return findings
