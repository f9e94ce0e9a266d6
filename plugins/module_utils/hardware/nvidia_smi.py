"""Parse what nvidia-smi prints. Output that makes no sense gives an empty result."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from xml.etree import ElementTree

from .text import label, number, pci_address, without_colours

REPORT = "-q -x"
QUERY = "--query-gpu=pci.bus_id,name,uuid,memory.total,mig.mode.current --format=csv,noheader,nounits"
LISTING = "-L"
INSTANCES = "mig -lgi"
TOPOLOGY = "topo -m"


@dataclass(frozen=True)
class MigDevice:
    """No single output of nvidia-smi has all of these."""

    index: int | None
    instance: int | None = None
    compute: int | None = None
    profile: str | None = None
    uuid: str | None = None
    memory_mib: int | None = None
    multiprocessors: int | None = None


@dataclass(frozen=True)
class Report:
    """What nvidia-smi says of one card."""

    name: str | None = None
    uuid: str | None = None
    minor: int | None = None
    memory_mib: int | None = None
    mig: bool | None = None
    mig_devices: list[MigDevice] = field(default_factory=list)
    lost: bool = False
    needs_reset: bool = False
    uncorrectable_errors: int = 0
    remapping_failed: bool = False


def parse_report(text: str) -> dict[str, Report]:
    """Read `-q -x`. Cards are keyed by PCI address, in nvidia-smi's order."""
    # Warnings can come before and after the document, and its DOCTYPE is of no use.
    start, end = text.find("<nvidia_smi_log"), text.rfind("</nvidia_smi_log>")
    # The names of users' processes are printed raw, and must not be able to spoil the report.
    body = re.sub(r"<process_name>.*</process_name>", "", text[start:end]) if 0 <= start < end else ""
    try:
        log = ElementTree.fromstring(re.sub(r"[^\t\n -~]", " ", body) + "</nvidia_smi_log>")
    except ElementTree.ParseError:
        return {}
    found = ((pci_address(gpu.get("id") or gpu.findtext("pci/pci_bus_id")), gpu) for gpu in log.findall("gpu"))
    return {address: _report(gpu) for address, gpu in found if address}


def parse_query(text: str) -> dict[str, Report]:
    """Read the answer to QUERY."""
    reports = {}
    for cells in (line.split(",") for line in text.splitlines()):
        address = pci_address(cells[0])
        if address and len(cells) == 5:
            reports[address] = Report(
                label(cells[1]), label(cells[2]), None, number(cells[3]), _mig_mode(cells[4]), lost="lost" in cells[3]
            )
    return reports


def parse_listing(text: str) -> list[Report]:
    """Read `-L`, which has no PCI addresses."""
    reports: list[Report] = []
    for line in text.splitlines():
        card = re.match(r"GPU [0-9]+: (.*) \(UUID: (\S+)\)", line.strip())
        device = re.match(r"MIG ([0-9][a-z0-9.+-]*) +Device +([0-9]{1,4}): \(UUID: (\S+)\)", line.strip())
        if card:
            reports.append(Report(label(card[1]), label(card[2])))
        elif device and reports:
            # Drivers before 470 put the instance ids in the UUID.
            ids = re.search(r"/([0-9]{1,4})/([0-9]{1,4})$", device[3])
            instance, compute = (int(ids[1]), int(ids[2])) if ids else (None, None)
            reports[-1].mig_devices.append(MigDevice(int(device[2]), instance, compute, device[1], label(device[3])))
    return reports


def parse_instances(text: str) -> dict[tuple[int, int], str]:
    """Read `mig -lgi`: "profile:start" by the card's index and the GPU instance's id."""
    rows = re.findall(r"\| *([0-9]{1,4}) +MIG ([0-9][a-z0-9.+-]*) +[0-9]+ +([0-9]{1,4}) +([0-9]+):[0-9]+", text)
    return {(int(card), int(instance)): f"{profile}:{start}" for card, profile, instance, start in rows}


def parse_topology(text: str) -> list[list[int]]:
    """Read `topo -m`: the number of NVLinks between each two cards."""
    lines = [line.split() for line in without_colours(text).splitlines()]
    rows = [cells[1:] for cells in lines if cells and re.fullmatch(r"GPU[0-9]+", cells[0]) and "X" in cells]
    if any(len(row) < len(rows) or row[index] != "X" for index, row in enumerate(rows)):
        return []
    return [[(number(cell[2:]) or 0) if cell.startswith("NV") else 0 for cell in row[: len(rows)]] for row in rows]


def unreachable_cards(text: str) -> set[str]:
    """Return the addresses in lines like "Unable to determine the device handle for GPU0000:81:00.0"."""
    found = re.findall(
        r"device handle for (?i:gpu).{0,6}?([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7])", text
    )
    return set(filter(None, map(pci_address, found)))


def _report(gpu: ElementTree.Element) -> Report:
    values = {(element.text or "").strip() for element in gpu.iter()}
    counters = [
        *(element for element in gpu.findall("ecc_errors/volatile/*") if "uncorrectable" in element.tag),
        *gpu.findall("ecc_errors/volatile/double_bit/total"),
    ]
    return Report(
        name=label(gpu.findtext("product_name")),
        uuid=label(gpu.findtext("uuid")),
        minor=number(gpu.findtext("minor_number")),
        memory_mib=number(gpu.findtext("fb_memory_usage/total")),
        mig=_mig_mode(gpu.findtext("mig_mode/current_mig", "")),
        mig_devices=[
            MigDevice(
                index=number(device.findtext("index")),
                instance=number(device.findtext("gpu_instance_id")),
                compute=number(device.findtext("compute_instance_id")),
                memory_mib=number(device.findtext("fb_memory_usage/total")),
                multiprocessors=number(device.findtext("device_attributes/shared/multiprocessor_count")),
            )
            for device in gpu.findall("mig_devices/mig_device")
        ],
        lost="GPU is lost" in values,
        needs_reset="GPU requires reset" in values,
        uncorrectable_errors=sum(number(element.text) or 0 for element in counters),
        remapping_failed=gpu.findtext("remapped_rows/remapped_row_failure") == "Yes",
    )


def _mig_mode(text: str) -> bool | None:
    return {"Enabled": True, "Disabled": False, "N/A": False}.get(text.strip(" []\r\n"))
