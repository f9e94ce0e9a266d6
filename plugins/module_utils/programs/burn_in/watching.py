"""Read the node's cards before, under and after the load, and log what the health check's judgement finds."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ...cluster.health import kernel_log
from ...cluster.health.expect import counts_of
from ...cluster.health.judge import judge, lasting_reports
from ...cluster.health.reading import read_node
from ...cluster.host import files
from ...hardware.detect import detect
from ...hardware.model import Gpu, Hardware
from ...hardware.snapshot import PCI, Snapshot
from ...hardware.text import label, number
from .events import BEFORE, Found, Identity, Journal, Note, Reading, Start

# nvidia-smi is slow while every card is busy.
_TIMEOUT_S = 60


class Watch:
    """Each later look is also judged against the first, so that a card or a link that is lost under load shows."""

    def __init__(self, root: Path, journal: Journal) -> None:
        self._root, self._journal = root, journal
        self._causes: set[str] = set()

    def begin(self, node: str) -> Hardware:
        snapshot = read_node(self._root, _TIMEOUT_S, ports=True)
        self._first = found = detect(snapshot)
        gpus = [self._identity(gpu, snapshot) for gpu in found.gpus]
        self._journal.add(Start(node, counts_of(found, True), gpus, found.driver_version, found.simulated))
        for text in (*found.warnings, *(problem.message for problem in found.port_problems)):
            self._journal.add(Note(text))
        if any(gpu.vendor == "nvidia" for gpu in found.gpus) and kernel_log.read(self._root) is None:
            self._journal.add(Note("Xids were not checked, since the job's user may not read the kernel's log."))
        self._judge(BEFORE, snapshot)
        return found

    def look(self, when: str, at: float = 0) -> list[Reading]:
        """Log the findings that are new, and return a reading of each card that gives one."""
        snapshot = read_node(self._root, _TIMEOUT_S, ports=True)
        self._judge(when, snapshot)
        readings = [
            Reading(card, at, each.temperature, each.sm_clock_mhz, each.power_watts, list(each.slowdowns))
            for card, each in lasting_reports(snapshot).items()
        ]
        amd = dict.fromkeys(gpu.pci_address for gpu in self._first.gpus if gpu.vendor == "amd")
        return readings + [self._amd_reading(card, at, snapshot.below(PCI).get(card, {})) for card in amd]

    def _judge(self, when: str, snapshot: Snapshot) -> None:
        found = detect(snapshot)
        for finding in (*judge(snapshot, found, None), *judge(snapshot, found, self._first)):
            if finding.cause not in self._causes:
                self._causes.add(finding.cause)
                self._journal.add(Found(when, finding))

    def _identity(self, gpu: Gpu, snapshot: Snapshot) -> Identity:
        card = gpu.pci_address
        if report := lasting_reports(snapshot).get(card):
            serial, limit = report.serial, report.power_limit_watts
        else:
            serial = label(files.read_text(self._root / PCI / card / "serial_number"))
            limit = self._sensor(card, "power1_cap", 1e6)
        return Identity(gpu.id, card, gpu.model, serial, gpu.uuid, gpu.profile, limit)

    def _amd_reading(self, card: str, at: float, attributes: Mapping[str, str]) -> Reading:
        heat = [number(text) or 0 for path, text in attributes.items() if "/temp" in path and path.endswith("_input")]
        watts = self._sensor(card, "power1_average", 1e6) or self._sensor(card, "power1_input", 1e6)
        return Reading(card, at, max(heat) / 1000 if heat else None, self._sensor(card, "freq1_input", 1e6), watts)

    def _sensor(self, card: str, name: str, per_unit: float) -> float | None:
        values = (number(files.read_text(path)) for path in (self._root / PCI / card).glob(f"hwmon/hwmon*/{name}"))
        return next((value / per_unit for value in values if value), None)
