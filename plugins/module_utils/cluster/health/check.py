"""Examine this node: all of it for the health check, or a job's cards for the prolog."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...common.errors import GpuyardError
from ...common.process import run
from ...hardware import nvidia_smi
from ...hardware.detect import detect
from ...hardware.model import Hardware
from ...hardware.nvidia_query import query
from ...hardware.peers import counterparts, level
from ...hardware.snapshot import PCI, Snapshot, read_bus, read_card, tool_environment
from ...hardware.text import number, without_colours
from . import kernel_log
from .background import Background, tool_is_stuck
from .card import judge_amd_card, judge_card, judge_presence
from .finding import FATAL, FAULT, REBOOT, Finding
from .judge import judge, lasting_reports, ranked
from .port_errors import check_ports
from .pyxis import judge_pyxis
from .reading import read_node
from .report import Report, keep
from .storage import judge_disks, judge_mounts
from .xids import judge_log

STUCK = "nvidia-smi is stuck in the driver"
_NO_ANSWER = "the drivers gave no answer in time"

# In seconds. The parts run side by side, so the whole takes at most the first two together: Slurm allows 60.
_LONGEST_TOOL_TIMEOUT = 35
_DRIVER_ALLOWANCE = 12
_SITE_TIMEOUT = 20
_MOUNT_TIMEOUT = 15
SITE_CHECKS = "etc/gpuyard/health.d"
# What editors and package managers leave behind.
_LEFTOVER = re.compile(r"\..*|.*(~|\.bak|\.dpkg-\w+|\.rpm(new|save))")


def examine(root: Path, recorded: Hardware, timeout: float, mounts: Sequence[str] = ()) -> tuple[Report, Hardware]:
    """Judge the node, keep the report, and return it with the hardware that was found.

    nvidia-smi gets `timeout` seconds, and each of `mounts` must be mounted and answer. Where the hardware cannot be
    read, a finding says so, and the record is returned in its place.
    """
    has_nvidia = any(gpu.vendor == "nvidia" for gpu in recorded.gpus)
    timeout = min(timeout, _LONGEST_TOOL_TIMEOUT)
    host = [
        Background(lambda: judge_disks(root) + judge_mounts(root, mounts, _MOUNT_TIMEOUT), _MOUNT_TIMEOUT + 5),
        Background(lambda: run_site_checks(root, _SITE_TIMEOUT), _SITE_TIMEOUT + 5),
    ]
    # Read first and apart, since the fault that it tells of may be what hangs the rest.
    log = kernel_log.read(root, remember=True) if has_nvidia else None
    logged = judge_log(log or "", {gpu.pci_address for gpu in recorded.gpus})
    stuck = has_nvidia and tool_is_stuck()
    reading = partial(_examine_hardware, root, recorded, timeout if has_nvidia else 0)
    seen = None if stuck else Background(reading, timeout + _DRIVER_ALLOWANCE).result()
    report, found = seen or (_unanswered(root, recorded, STUCK if stuck else _NO_ANSWER), recorded)
    findings = report.findings + logged + judge_pyxis(root)
    for part, name in zip(host, ("the disks", "the site's checks")):
        result = part.result()
        findings += [Finding(FAULT, f"{name} gave no answer in time")] if result is None else result
    report = replace(report, findings=ranked(findings), time=time.time())
    keep(root, report)
    return report, found


def fatal_findings(root: Path, recorded: Hardware, cards: Collection[str], timeout: float) -> list[Finding]:
    """Return the fatal findings of the cards with these PCI addresses, within about `timeout` seconds.

    What cannot be read in that time, or at all, gives no finding.
    """
    deadline = time.monotonic() + timeout
    own = {gpu.pci_address: gpu.vendor for gpu in recorded.gpus if gpu.pci_address in cards}
    nvidia = [address for address, vendor in own.items() if vendor == "nvidia"]
    findings = judge_log(kernel_log.read(root, remember=True) or "", nvidia) if nvidia else []
    findings += _from_sysfs(root, recorded, own, timeout)
    # A card that is known to be lost could only make the tool hang.
    condemned = {finding.card for finding in findings if finding.severity == FATAL}
    if (asked := [address for address in nvidia if address not in condemned]) and not tool_is_stuck():
        findings += _from_tool(root, asked, deadline)
    return ranked(finding for finding in findings if finding.severity == FATAL and finding.card in own)


def _examine_hardware(root: Path, recorded: Hardware, timeout: float) -> tuple[Report, Hardware]:
    snapshot = read_node(root, timeout, ports=bool(recorded.ports))
    found = detect(snapshot)
    in_use = counterparts([port for port in recorded.ports if level(port).active], found.ports)
    findings = judge(snapshot, found, recorded) + check_ports(root, [port for port in in_use if port])
    uuids = {gpu.id: gpu.uuid for gpu in found.gpus}
    return Report(findings, found.driver_version, uuids, _power_limits(snapshot)), found


def _power_limits(snapshot: Snapshot) -> dict[str, float]:
    limits = {address: report.power_limit_watts for address, report in lasting_reports(snapshot).items()}
    for address, files in snapshot.below(PCI).items():
        for microwatts in (number(text) for path, text in files.items() if path.endswith("power1_cap")):
            limits[address] = microwatts and microwatts / 1e6
    return {address: watts for address, watts in limits.items() if watts}


def _unanswered(root: Path, recorded: Hardware, cause: str) -> Report:
    """A lost card is the usual reason for a stuck driver, and sysfs still shows it."""
    lost = _from_sysfs(root, recorded, {gpu.pci_address for gpu in recorded.gpus}, timeout=2)
    return Report([*lost, Finding(FAULT, cause, REBOOT, advice="Look for the cause in dmesg, and reboot the machine.")])


def _from_sysfs(root: Path, recorded: Hardware, cards: Collection[str], timeout: float) -> list[Finding]:
    def look() -> list[Finding]:
        present = [address for address in cards if (root / PCI / address).exists()]
        files = read_bus(root) if len(present) < len(cards) else {}
        for address in present:
            files.update(read_card(root, f"{PCI}/{address}"))
        snapshot = Snapshot(files)
        findings = judge_presence(snapshot, sorted(cards), recorded)
        for address, attributes in snapshot.below(PCI).items():
            findings += judge_amd_card(address, attributes) if attributes.get("driver") == "amdgpu" else []
        return findings

    try:
        return Background(look, timeout).result() or []
    except (OSError, GpuyardError):
        return []


def _from_tool(root: Path, cards: list[str], deadline: float) -> list[Finding]:
    rows, answer = query(nvidia_smi.VERDICT_FIELDS, deadline - time.monotonic(), cards, tool_environment(root))
    findings = judge_presence(Snapshot(answers={"": answer}), cards, None)
    for address, row in rows.items():
        findings += judge_card(address, nvidia_smi.parse_verdict(row))
    return findings


def run_site_checks(root: Path, timeout: float) -> list[Finding]:
    """Run the site's own checks all at once, each for at most `timeout` seconds."""
    checks = [
        path
        for path in sorted((root / SITE_CHECKS).glob("*"))
        if os.path.isfile(path) and os.access(path, os.X_OK) and not _LEFTOVER.fullmatch(path.name)
    ]
    with ThreadPoolExecutor(len(checks) or 1) as pool:
        outcomes = list(pool.map(lambda path: run([str(path)], timeout), checks))
    findings = []
    for path, outcome in zip(checks, outcomes):
        if not outcome.ok:
            said = without_colours(outcome.stdout).strip() or without_colours(outcome.complaint).strip()
            first = said.partition("\n")[0].strip()[:200] if outcome.code is not None else "no answer in time"
            findings.append(Finding(FAULT, f"check {path.name}: {first}", advice=f"Run {path} to see more."))
    return findings
