"""Parse what nvidia-smi prints. Output that makes no sense gives an empty result."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from xml.etree import ElementTree

from .text import decimal, label, number, pci_address, without_colours

REPORT = "-q -x"
QUERY = "--query-gpu=pci.bus_id,name,uuid,memory.total,mig.mode.current --format=csv,noheader,nounits"
LISTING = "-L"
INSTANCES = "mig -lgi"
TOPOLOGY = "topo -m"

# The reasons for low clocks that say something of a card's power or cooling. Idleness and chosen clocks do not.
SLOWDOWNS = ("sw_power_cap", "sw_thermal_slowdown", "hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")
# The fields of --query-gpu in which the driver calls a card fatally ill. Older drivers lack some.
VERDICT_FIELDS = ("gpu_recovery_action", "ecc.errors.uncorrected.volatile.total", "remapped_rows.failure")

_PENDING_REPAIRS = (
    "remapped_rows/remapped_row_pending",
    "retired_pages/pending_retirement",
    "retired_pages/pending_blacklist",
    "ecc_errors/channel_repair_pending",
    "ecc_errors/tpc_repair_pending",
)
# What drivers gave before gpu_recovery_action.
_RESET_STATUS = {
    "gpu_reset_status/reset_required": "Reset",
    "gpu_reset_status/drain_and_reset_recommended": "Drain and Reset",
}
_VITAL = ("addressing_mode", "fan_speed", "performance_state", "temperature/gpu_temp", "clocks/sm_clock")


@dataclass(frozen=True)
class MigDevice:
    """A MIG slice, put together from several outputs of nvidia-smi."""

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
    # Whether a sensor, or the addressing mode that CUDA needs, reads "Unknown Error".
    unreadable: bool = False
    serial: str | None = None
    # What the driver asks for, in its own words: "Reset", "Reboot", "Drain P2P" or "Drain and Reset".
    recovery_action: str | None = None
    # Both count from the loading of the driver, and are None on a card without ECC.
    uncorrectable_errors: int | None = None
    correctable_errors: int | None = None
    remapped_rows: int | None = None
    remapping_failed: bool = False
    # Whether failed memory is to be taken out of use at the next reset.
    repair_pending: bool = False
    sram_threshold_exceeded: bool = False
    # In degrees Celsius.
    temperature: int | None = None
    memory_temperature: int | None = None
    has_fan: bool = False
    sm_clock_mhz: int | None = None
    max_sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    default_power_limit_watts: float | None = None
    # Those of SLOWDOWNS that are active.
    slowdowns: tuple[str, ...] = ()
    # From 0, the fastest, to 15.
    performance_state: int | None = None
    link_width: int | None = None
    max_link_width: int | None = None
    pcie_replays: int | None = None
    # Whether the card reaches its processor over NVLink-C2C, and so has little use for PCIe.
    c2c: bool = False
    # Whether this is a virtual machine's card.
    virtual: bool = False
    persistence: bool | None = None
    # The card's registration with the NVSwitch fabric: "Completed", "Success" and "Healthy" when all is well.
    fabric_state: str | None = None
    fabric_status: str | None = None
    fabric_health: str | None = None

    @property
    def saving_power(self) -> bool:
        """Whether the card may be in a state in which it slows or narrows its link on purpose."""
        return self.performance_state is None or self.performance_state > 2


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


def parse_verdict(row: Mapping[str, str]) -> Report:
    """Read one card's values of VERDICT_FIELDS."""
    action, errors, failure = map(row.get, VERDICT_FIELDS)
    return Report(
        lost=any("GPU is lost" in value for value in row.values()),
        needs_reset=any("GPU requires reset" in value for value in row.values()),
        recovery_action=_recovery_action(action),
        uncorrectable_errors=number(errors),
        remapping_failed=label(failure) in ("Yes", "1"),
    )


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
    # Drivers before 535 say "throttle" for "event", and "power_readings" for "gpu_power_readings".
    active = {
        element.tag.partition("_reason_")[2]
        for element in (*gpu.findall("clocks_event_reasons/*"), *gpu.findall("clocks_throttle_reasons/*"))
        if label(element.text) == "Active"
    }

    def text(*paths: str) -> str | None:
        return next(filter(None, (label(gpu.findtext(path)) for path in paths)), None)

    def watts(*names: str) -> float | None:
        return decimal(text(*(f"{part}/{name}" for part in ("gpu_power_readings", "power_readings") for name in names)))

    def total(*paths: str) -> int | None:
        counts = [number(element.text) for path in paths for element in gpu.findall(path)]
        known = [count for count in counts if count is not None]
        return sum(known) if known else None

    def errors(kind: str, older: str) -> int | None:
        tags = {element.tag for element in gpu.findall("ecc_errors/volatile/*") if f"_{kind}" in element.tag}
        return total(*(f"ecc_errors/volatile/{tag}" for tag in (*filter(str.isidentifier, tags), f"{older}/total")))

    def lanes(which: str) -> int | None:
        return number((text(f"pci/pci_gpu_link_info/link_widths/{which}_link_width") or "").rstrip("x")) or None

    return Report(
        name=text("product_name"),
        uuid=text("uuid"),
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
        unreadable=any((gpu.findtext(path) or "").strip() == "Unknown Error" for path in _VITAL),
        serial=text("serial"),
        recovery_action=_recovery_action(text("gpu_recovery_action"))
        or next((action for path, action in _RESET_STATUS.items() if text(path) == "Yes"), None),
        uncorrectable_errors=errors("uncorrectable", "double_bit"),
        correctable_errors=errors("correctable", "single_bit"),
        remapped_rows=total("remapped_rows/remapped_row_corr", "remapped_rows/remapped_row_unc"),
        remapping_failed="Yes" in (text("remapped_rows/remapped_row_failure"), text("ecc_errors/unrepairable_memory")),
        repair_pending=any(text(path) == "Yes" for path in _PENDING_REPAIRS),
        sram_threshold_exceeded=text("ecc_errors/aggregate/sram_threshold_exceeded") == "Yes",
        temperature=number(text("temperature/gpu_temp")),
        memory_temperature=number(text("temperature/memory_temp")),
        has_fan=number(text("fan_speed")) is not None,
        sm_clock_mhz=number(text("clocks/sm_clock")),
        max_sm_clock_mhz=number(text("max_clocks/sm_clock")),
        memory_clock_mhz=number(text("clocks/mem_clock")),
        power_watts=watts("power_draw", "average_power_draw", "instant_power_draw"),
        power_limit_watts=watts("current_power_limit", "enforced_power_limit", "power_limit"),
        default_power_limit_watts=watts("default_power_limit"),
        slowdowns=tuple(reason for reason in SLOWDOWNS if reason in active),
        performance_state=number((text("performance_state") or "").lstrip("P")),
        link_width=lanes("current"),
        max_link_width=lanes("max"),
        pcie_replays=number(text("pci/replay_counter")),
        c2c=text("c2c_mode") == "Enabled",
        virtual=text("gpu_virtualization_mode/virtualization_mode") in ("Pass-Through", "VGPU"),
        persistence={"Enabled": True, "Disabled": False}.get(text("persistence_mode") or ""),
        fabric_state=text("fabric/state"),
        # `label` would take the status "Unknown Error" for no answer.
        fabric_status=text("fabric/status")
        or ("Unknown Error" if gpu.findtext("fabric/status") == "Unknown Error" else None),
        fabric_health=text("fabric/health/summary"),
    )


def _recovery_action(text: str | None) -> str | None:
    """Return the action that the driver asks for. A driver that cannot answer puts an error's text here."""
    action = label(text)
    return action if action and re.match(r"(?:GPU |Node )?(?:Reset|Reboot|Drain|Recover)", action) else None


def _mig_mode(text: str) -> bool | None:
    return {"Enabled": True, "Disabled": False, "N/A": False}.get(text.strip(" []\r\n"))
