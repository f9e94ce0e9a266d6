"""A compute node's side: its cards, their health, and the jobs that hold them."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...hardware.model import Gpu
from ...slurm.gres import GresChoices, scheduled_gpus
from ..health.finding import Finding
from ..health.report import recall
from ..node.config import load_config
from .exposition import Point
from .sampling import Sample, idle_since, sample

_USE = ("percent", "used_mib", "total_mib", "watts")


@dataclass(frozen=True)
class Node:
    name: str
    simulated: bool
    gpus: list[Gpu]
    # Those that Slurm has, by its indices.
    scheduled: list[Gpu]
    samples: dict[str, Sample]
    idle_since: dict[str, float]
    at: float
    # None where no health check has run lately.
    findings: list[Finding] | None

    def idle_for(self, address: str) -> float:
        return self.at - self.idle_since.get(address, self.at)

    def use_of(self, gpu: Gpu) -> Sample | None:
        """None for a slice too, since the figures are those of its whole card."""
        return None if gpu.profile else self.samples.get(gpu.pci_address)


def read(node_file: Path, choices: GresChoices, health_interval: int, before: Node | None) -> Node:
    config = load_config(node_file)
    gpus = config.hardware.gpus
    samples, now = sample(gpus, config.root), time.monotonic()
    report = recall(config.root, 2 * health_interval + 120) if health_interval else None
    return Node(
        config.name,
        config.hardware.simulated,
        gpus,
        scheduled_gpus(config.hardware, choices),
        samples,
        idle_since(before.idle_since if before else {}, samples, now, gpus),
        now,
        report.findings if report else None,
    )


def use(node: Node) -> dict[str, Any]:
    """Return each GPU's use for the monitor, by Slurm's indices."""
    gpus = [
        (found := node.use_of(gpu))
        and {**{key: getattr(found, key) for key in _USE}, "idle_s": int(node.idle_for(gpu.pci_address))}
        for gpu in node.scheduled
    ]
    return {"node": node.name, "simulated": node.simulated, "gpus": gpus}


def points(node: Node | None, held: Mapping[str, Any] | None) -> Iterator[Point]:
    """`held` is the controller's word on this node."""
    yield Point("node_sample_success", {}, node is not None)
    if node is None:
        return
    yield Point("node_healthy", {"node": node.name}, None if node.findings is None else not _draining(node))
    for finding in node.findings or ():
        about = {"gpu": finding.card or "", "severity": finding.severity, "action": finding.action}
        yield Point("node_finding", {"node": node.name, **about, "cause": finding.cause}, 1)
    for address, card in {gpu.pci_address: gpu for gpu in node.gpus}.items():
        own, found = {"node": node.name, "gpu": address}, node.samples.get(address, Sample())
        kind = {"vendor": card.vendor, "model": card.model or "", "simulated": str(node.simulated).lower()}
        yield Point("gpu_info", {**own, **kind}, 1)
        yield Point("gpu_sample_success", own, address in node.samples)
        yield from _figures(found, own)
        yield Point("gpu_healthy", own, _healthy(node, address))
    # While Slurm and the node count differently, an index may mean another GPU.
    if held and held["gpus"] == len(node.scheduled):
        for job in held["jobs"]:
            for gpu in (gpu for index, gpu in enumerate(node.scheduled) if index in job["indices"]):
                own = {"node": node.name, "gpu": gpu.pci_address, "slurm_job": job["id"], "user": job["user"]}
                yield Point("gpu_job_info", own, 1)
                if (node.use_of(gpu) or Sample()).percent is not None and job["seconds"] is not None:
                    yield Point("gpu_job_idle_seconds", own, int(min(node.idle_for(gpu.pci_address), job["seconds"])))


def _figures(found: Sample, own: Mapping[str, str]) -> Iterator[Point]:
    yield Point("gpu_utilization_ratio", own, found.percent and found.percent / 100)
    yield Point("gpu_memory_used_bytes", own, found.used_mib and found.used_mib * 2**20)
    yield Point("gpu_memory_total_bytes", own, found.total_mib and found.total_mib * 2**20)
    yield Point("gpu_power_watts", own, found.watts)
    yield Point("gpu_power_limit_watts", own, found.limit_watts)
    yield Point("gpu_temperature_celsius", own, found.celsius)
    yield Point("gpu_memory_temperature_celsius", own, found.memory_celsius)
    yield Point("gpu_clock_hertz", own, found.clock_mhz and found.clock_mhz * 1e6)
    yield Point("gpu_memory_clock_hertz", own, found.memory_clock_mhz and found.memory_clock_mhz * 1e6)
    yield Point("gpu_errors", {**own, "kind": "correctable"}, found.correctable_errors)
    yield Point("gpu_errors", {**own, "kind": "uncorrectable"}, found.uncorrectable_errors)
    for reason, active in found.slowdowns.items():
        yield Point("gpu_slowdown", {**own, "reason": reason}, active)


def _draining(node: Node) -> list[Finding]:
    return [finding for finding in node.findings or () if finding.drains]


def _healthy(node: Node, address: str) -> bool | None:
    blamed = {finding.card for finding in _draining(node)}
    if address in blamed:
        return False
    # A finding that names no card, such as a hung tool, may be why this card's fault was not seen.
    return True if node.findings is not None and None not in blamed and address in node.samples else None
