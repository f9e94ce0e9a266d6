"""A stand-in for nvidia-smi that answers for a simulated tree. It is copied to nodes, so it imports nothing of ours."""

from __future__ import annotations

import errno
import json
import os
import stat
import sys
import time

TYPE_CHECKING = False  # Importing typing would slow every start.
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Record = dict[str, Any]

DRIVER = "570.124.06"
STATE = "nvidia-driver.json"
LOAD = "load.json"
MINORS = 128

# For each size of MIG instance: the memory slices that it takes, and the instance id at each place where it can start.
_SIZES = {
    "1g": (1, {start: 7 + start for start in range(7)}),
    "2g": (2, {0: 3, 2: 4, 4: 5}),
    "3g": (4, {0: 1, 4: 2}),
    "4g": (4, {0: 1}),
    "7g": (8, {0: 0}),
}
_PROFILE_IDS = {"1g": "19", "2g": "14", "3g": "9", "4g": "5", "7g": "0"}
_SHARED_DEVICES = {"/dev/kfd": 13, "/dev/nvidia-uvm": 14, "/dev/nvidiactl": 15}
_REASONS = ("sw_power_cap", "hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown", "sw_thermal_slowdown")
_SLOWDOWNS = {
    "throttled": ("hw_slowdown", "hw_thermal_slowdown", "sw_thermal_slowdown"),
    "power_brake": ("hw_slowdown", "hw_power_brake_slowdown"),
}
_MENDED_BY_RESET = ("needs_reset", "ecc", "remap_pending", "xid")


class Refusal(Exception):
    """Holds the exit status and the message."""


def place(existing: list[Record], wanted: Iterable[str]) -> list[Record] | None:
    """Return `existing` plus an instance for each "profile" or "profile:start", or None if they do not fit."""
    instances = list(existing)
    for request in wanted:
        profile, _, chosen = request.partition(":")
        size, ids = _SIZES[profile[:2]]
        taken = {index for item in instances for index in range(item["start"], item["start"] + item["size"])}
        free = [start for start in ids if taken.isdisjoint(range(start, start + size)) and chosen in ("", str(start))]
        if not free:
            return None
        instances.append({"profile": profile, "id": ids[free[-1]], "start": free[-1], "size": size, "compute": True})
    return sorted(instances, key=lambda item: item["id"])


def capability(minor: int, instance: int) -> int:
    """Return N of a GPU instance's nvidia-capN. Its compute instances follow it."""
    return 3 + minor * 135 + instance * 9


def capability_files(card: Record) -> dict[str, str]:
    tree = {}
    for instance in card["instances"]:
        folder = f"proc/driver/nvidia/capabilities/gpu{card['minor']}/mig/gi{instance['id']}"
        number = capability(card["minor"], instance["id"])
        tree[f"{folder}/access"] = f"DeviceFileMinor: {number}\nDeviceFileMode: 292\n"
        if instance["compute"]:
            tree[f"{folder}/ci0/access"] = f"DeviceFileMinor: {number + 1}\nDeviceFileMode: 292\n"
    return tree


def device_paths(card: Record) -> list[str]:
    paths = ["/dev/nvidiactl", "/dev/nvidia-uvm", f"/dev/nvidia{card['minor']}"]
    return paths + [path for instance in card["instances"] for path in _capability_paths(card, instance)]


def lab_minor(path: str) -> int:
    """Fold the drivers' several majors into one. A result outside range(MINORS) means that there is no room."""
    if path in _SHARED_DEVICES:
        return _SHARED_DEVICES[path]
    number = int(path[len(path.rstrip("0123456789")) :])
    if "renderD" in path:
        return MINORS - 1 - (number - 128)
    if "nvidia-cap" not in path:
        return number
    minor, rest = divmod(number - 3, 135)
    instance, compute = divmod(rest, 9)
    # Two instances that start at the same place never exist together, so they can share numbers.
    start = next(start for _, ids in _SIZES.values() for start in ids if ids[start] == instance)
    return 16 + minor * 14 + start * 2 + compute


def _capability_paths(card: Record, instance: Record) -> list[str]:
    number = capability(card["minor"], instance["id"])
    return [f"/dev/nvidia-caps/nvidia-cap{number + offset}" for offset in (0, 1)]


class Driver:
    def __init__(self, root: str, cards: list[Record]) -> None:
        self.root = root
        self.cards = cards

    def visible(self) -> list[Record]:
        return [card for card in self.cards if self.may_open(f"/dev/nvidia{card['minor']}")]

    def slices(self, card: Record) -> list[Record]:
        ready = [instance for instance in card["instances"] if instance["compute"]]
        return [instance for instance in ready if all(map(self.may_open, _capability_paths(card, instance)))]

    def may_open(self, path: str) -> bool:
        try:
            os.close(os.open(self.root + path, os.O_RDONLY))
        except OSError as error:
            return error.errno not in (errno.EPERM, errno.EACCES)
        return True

    def make_devices(self) -> None:
        if os.geteuid() != 0 or not os.path.exists(f"{self.root}/MAJOR"):
            return
        with open(f"{self.root}/MAJOR") as file:
            major = int(file.read())
        os.umask(0o022)
        for path in (path for card in self.cards for path in device_paths(card)):
            if not os.path.exists(self.root + path):
                try:
                    os.makedirs(os.path.dirname(self.root + path), exist_ok=True)
                    os.mknod(self.root + path, stat.S_IFCHR, os.makedev(major, lab_minor(path)))
                    os.chmod(self.root + path, 0o444 if "nvidia-caps" in path else 0o666)
                except OSError as error:
                    print(f"cannot create {path}: {error.strerror}", file=sys.stderr)

    def save(self) -> None:
        import shutil

        tree = {STATE: json.dumps(self.cards, indent=1) + "\n"}
        for card in self.cards:
            tree.update(capability_files(card))
        shutil.rmtree(f"{self.root}/proc/driver/nvidia/capabilities", ignore_errors=True)
        try:
            for path, text in tree.items():
                os.makedirs(os.path.dirname(f"{self.root}/{path}"), exist_ok=True)
                with open(f"{self.root}/{path}", "w") as file:
                    file.write(text)
        except PermissionError:
            raise Refusal(4, "Insufficient Permissions") from None
        self.make_devices()


def _bus_id(card: Record) -> str:
    return f"0000{card['address'].upper()}"


def _lost(card: Record) -> str:
    return f"Unable to determine the device handle for GPU{card['address'].upper()}: Unknown Error"


def _mig_mode(card: Record) -> str:
    return "Enabled" if card["mig"] else "Disabled" if card["profiles"] else "N/A"


def _readings(card: Record) -> list[tuple[str, str, object, str]]:
    """Return each reading's name in --query-gpu, its place in `-q -x`, its value and its unit. All are made up."""
    state, active = card["state"], _SLOWDOWNS.get(card["state"], ())
    limit = card["max_watts"] / (2 if state == "low_power" else 1)
    widths = "pci/pci_gpu_link_info/link_widths"

    def flag(name: str) -> str:
        return "Yes" if state == name else "No"

    return [
        ("serial", "serial", card["serial"], ""),
        ("persistence_mode", "persistence_mode", "Enabled" if card["persistence"] else "Disabled", ""),
        ("gpu_recovery_action", "gpu_recovery_action", "Reset" if state == "needs_reset" else "None", ""),
        ("pcie.link.width.max", f"{widths}/max_link_width", 16, "x"),
        ("pcie.link.width.current", f"{widths}/current_link_width", 1 if state == "narrow" else 16, "x"),
        ("", "pci/replay_counter", 0, ""),
        ("pstate", "performance_state", "P0", ""),
        *(
            (
                f"clocks_event_reasons.{name}",
                f"clocks_event_reasons/clocks_event_reason_{name}",
                "Active" if name in active else "Not Active",
                "",
            )
            for name in _REASONS
        ),
        ("ecc.errors.corrected.volatile.total", "ecc_errors/volatile/dram_correctable", 0, ""),
        ("ecc.errors.uncorrected.volatile.total", "ecc_errors/volatile/dram_uncorrectable", 2 * (state == "ecc"), ""),
        (
            "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded",
            "ecc_errors/aggregate/sram_threshold_exceeded",
            flag("sram"),
            "",
        ),
        ("remapped_rows.uncorrectable", "remapped_rows/remapped_row_unc", int(state == "remap_pending"), ""),
        ("remapped_rows.pending", "remapped_rows/remapped_row_pending", flag("remap_pending"), ""),
        ("remapped_rows.failure", "remapped_rows/remapped_row_failure", flag("remap_failed"), ""),
        ("temperature.gpu", "temperature/gpu_temp", 94 if state == "throttled" else 41, " C"),
        ("temperature.memory", "temperature/memory_temp", 90 if state == "throttled" else 45, " C"),
        ("power.draw", "gpu_power_readings/average_power_draw", card.get("watts", "60.00"), " W"),
        ("power.limit", "gpu_power_readings/requested_power_limit", f"{limit:.2f}", " W"),
        ("enforced.power.limit", "gpu_power_readings/current_power_limit", f"{limit:.2f}", " W"),
        ("power.default_limit", "gpu_power_readings/default_power_limit", f"{card['max_watts']:.2f}", " W"),
        ("clocks.sm", "clocks/sm_clock", 345 if active else 1980, " MHz"),
        ("clocks.mem", "clocks/mem_clock", 2619, " MHz"),
        ("clocks.max.sm", "max_clocks/sm_clock", 1980, " MHz"),
        ("fabric.state", "fabric/state", "In Progress" if state == "off_fabric" else "N/A", ""),
    ]


def _elements(values: dict[str, str]) -> Iterable[str]:
    """Nest values by their paths."""
    for tag in dict.fromkeys(path.partition("/")[0] for path in values):
        inner = {path[len(tag) + 1 :]: value for path, value in values.items() if path.startswith(f"{tag}/")}
        yield f"<{tag}>{''.join(_elements(inner)) if inner else values[tag]}</{tag}>"


def _listing(driver: Driver, cards: dict[int, Record]) -> Iterable[str]:
    for index, card in cards.items():
        if card["state"] == "fallen":
            yield _lost(card)
            continue
        yield f"GPU {index}: {card['name']} (UUID: {card['uuid']})"
        for number, instance in enumerate(driver.slices(card)):
            uuid = f"MIG-{card['uuid'][4:-2]}{instance['id']:02x}"
            yield f"  MIG {instance['profile']:<11} Device {number:>2}: (UUID: {uuid})"


def _xml(driver: Driver, cards: dict[int, Record]) -> Iterable[str]:
    yield f'<?xml version="1.0" ?>\n<nvidia_smi_log>\n<driver_version>{DRIVER}</driver_version>'
    for card in cards.values():
        yield f'<gpu id="{_bus_id(card)}">\n<product_name>{card["name"]}</product_name>'
        yield f"<mig_mode><current_mig>{_mig_mode(card)}</current_mig></mig_mode>\n<mig_devices>"
        for index, instance in enumerate(driver.slices(card)):
            yield f"<mig_device><index>{index}</index><gpu_instance_id>{instance['id']}</gpu_instance_id>"
            yield "<compute_instance_id>0</compute_instance_id><fb_memory_usage>"
            yield f"<total>{(card['memory_mib'] // 8 - 256) * instance['size']} MiB</total>"
            yield "</fb_memory_usage></mig_device>"
        yield f"</mig_devices>\n<uuid>{card['uuid']}</uuid>\n<minor_number>{card['minor']}</minor_number>"
        memory = "GPU is lost" if card["state"] == "fallen" else f"{card['memory_mib']} MiB"
        yield f"<fb_memory_usage><total>{memory}</total></fb_memory_usage>"
        yield from _elements({path: f"{value}{unit}" for _, path, value, unit in _readings(card)})
        yield "</gpu>"
    yield "</nvidia_smi_log>"


def _topology(cards: dict[int, Record]) -> Iterable[str]:
    def link(one: Record, other: Record) -> str:
        if one is other:
            return " X "
        if not one["links"] or one["name"] != other["name"] or one["mig"] or other["mig"]:
            return "SYS"
        return f"NV{one['links'] - 2 * ('nvlink_down' in (one['state'], other['state']))}"

    yield "\t" + "\t".join(f"GPU{index}" for index in cards)
    for index, card in cards.items():
        yield f"GPU{index}\t" + "\t".join(link(card, other) for other in cards.values())


def _loaded(root: str, cards: dict[int, Record]) -> dict[int, Record]:
    """LOAD is an object that gives `percent`, `used_mib` and `watts` by a card's minor."""
    try:
        with open(f"{root}/{LOAD}") as file:
            load = json.load(file)
    except (OSError, ValueError):
        return cards
    return {index: {**card, **load.get(str(card["minor"]), {})} for index, card in cards.items()}


def _query(cards: dict[int, Record], names: list[str], style: str) -> Iterable[str]:
    rows = [] if "noheader" in style else [", ".join(names)]
    unit = "" if "nounits" in style else " MiB"
    for index, card in cards.items():
        values = {
            "index": index,
            "count": len(cards),
            "name": card["name"],
            "uuid": card["uuid"],
            "driver_version": DRIVER,
            "pci.bus_id": _bus_id(card),
            "bus_id": _bus_id(card),
            "memory.total": f"{card['memory_mib']}{unit}",
            "memory.used": f"{card.get('used_mib', 0)}{unit}",
            "utilization.gpu": "[N/A]" if card["mig"] else f"{card.get('percent', 0)}{unit and ' %'}",
            "timestamp": time.strftime("%Y/%m/%d %H:%M:%S") + f".{int(time.time() * 1000) % 1000:03}",
            "mig.mode.current": _mig_mode(card),
        }
        for name, _, value, suffix in _readings(card):
            values[name] = f"{value}{suffix if unit and suffix in (' W', ' MHz') else ''}"
            values[name.replace("_event_", "_throttle_").replace("clocks.sm", "clocks.current.sm")] = values[name]
        del values[""]
        try:
            fields = [str(values[name if name in values else name.removeprefix("gpu_")]) for name in names]
        except KeyError as error:
            raise Refusal(2, f'Field "{error.args[0]}" is not a valid field to query.') from None
        rows.append(_lost(card) if card["state"] == "fallen" else ", ".join(fields))
    return rows


def _table(driver: Driver, cards: dict[int, Record]) -> Iterable[str]:
    head = [f"NVIDIA-SMI {DRIVER}   Driver Version: {DRIVER}   SIMULATED GPUs"]
    head.append(f"GPU  {'Name':<26}{'Bus-Id':<18}{'Memory':>9}  MIG")
    rows = []
    for index, card in cards.items():
        memory = "ERR!" if card["state"] == "fallen" else f"{card['memory_mib']}MiB"
        rows.append(f"{index:>3}  {card['name']:<26}{_bus_id(card):<18}{memory:>9}  {_mig_mode(card)}")
        rows += [f"       MIG {item['profile']}, GPU instance {item['id']}" for item in driver.slices(card)]
    rule = ["+" + "-" * 70 + "+"]
    return rule + [f"| {row:<68} |" for row in head] + rule + [f"| {row:<68} |" for row in rows] + rule


def _mig(driver: Driver, cards: dict[int, Record], options: dict[str, str]) -> Iterable[str]:
    enabled = {index: card for index, card in cards.items() if card["mig"]}
    if not enabled:
        raise Refusal(6, "No MIG-enabled devices found.")
    if "-lgi" in options:
        return ["| GPU   Name             Profile  Instance   Placement  |"] + [
            f"| {index:>3}  MIG {item['profile']:<14}{_PROFILE_IDS[item['profile'][:2]]:>4}{item['id']:>9}"
            f"{item['start']:>11}:{item['size']}     |"
            for index, card in enabled.items()
            for item in card["instances"]
        ]
    for card in enabled.values():
        chosen = [item for item in card["instances"] if options.get("-gi") in (None, str(item["id"]))]
        if "-cgi" in options:
            _create(card, options["-cgi"].split(","), compute="-C" in options)
        elif "-dci" in options or "-cci" in options:
            for item in chosen:
                item["compute"] = "-cci" in options
        elif "-dgi" not in options:
            raise Refusal(2, "The simulated nvidia-smi mig knows -lgi, -cgi, -cci, -dci and -dgi.")
        elif any(item["compute"] for item in chosen):
            raise Refusal(19, "Failed to destroy GPU instances: In use by another client")
        else:
            card["instances"] = [item for item in card["instances"] if item not in chosen]
    driver.save()
    return ["All done."]


def _create(card: Record, requests: list[str], compute: bool) -> None:
    names = {alias: name for name in card["profiles"] for alias in (name, _PROFILE_IDS[name[:2]])}
    parts = [request.partition(":") for request in requests]
    if any(name not in names for name, _, _ in parts):
        raise Refusal(2, "Failed to create GPU instances: Invalid Argument")
    instances = place(card["instances"], [names[name] + colon + start for name, colon, start in parts])
    if instances is None:
        raise Refusal(23, "Failed to create GPU instances: Insufficient Resources")
    card["instances"] = [item if item in card["instances"] else {**item, "compute": compute} for item in instances]


def _set_mig_mode(driver: Driver, cards: dict[int, Record], on: bool) -> Iterable[str]:
    for card in cards.values():
        if not card["profiles"] or (card["instances"] and not on):
            why = "In use by another client" if card["profiles"] else "Not Supported"
            raise Refusal(3, f"Unable to set MIG Mode for GPU {_bus_id(card)}: {why}")
        card["mig"] = on
    driver.save()
    return ["All done."]


def _set_persistence(driver: Driver, cards: dict[int, Record], on: bool) -> Iterable[str]:
    changed = [card for card in cards.values() if card["persistence"] != on]
    for card in changed:
        card["persistence"] = on
    if changed:
        driver.save()
    word = "Enabled" if on else "Disabled"
    return [*(f"{word} persistence mode for GPU {_bus_id(card)}." for card in changed), "All done."]


def _reset(driver: Driver, cards: dict[int, Record]) -> Iterable[str]:
    if lost := [card for card in cards.values() if card["state"] == "fallen"]:
        raise Refusal(15, _lost(lost[0]))
    asked = [card for card in cards.values() if card["state"] == "needs_reset"]
    for card in cards.values():
        if card["state"] in _MENDED_BY_RESET:
            card["state"] = "ok"
    driver.save()
    with open(f"{driver.root}/kernel.log", "a") as log:
        change = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"
        log.writelines(f"NVRM: Xid (PCI:{card['address'][:-2]}): 154, {change}\n" for card in asked)
    return [*(f"GPU {_bus_id(card)} was successfully reset." for card in cards.values()), "All done."]


def _options(arguments: list[str]) -> dict[str, str]:
    options = {}
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        name = {"--id": "-i", "--list-gpus": "-L", "--persistence-mode": "-pm", "--gpu-reset": "-r"}.get(name, name)
        takes_value = name in ("-i", "-mig", "-pm", "-cgi", "-gi", "-lms", "--query-gpu", "--format") and not equals
        options[name] = next(words, "") if takes_value else value
    return options


def _answer(root: str, options: dict[str, str]) -> Iterable[str]:
    try:
        with open(f"{root}/{STATE}") as file:
            driver = Driver(root, json.load(file))
    except OSError:
        raise Refusal(9, "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.") from None
    driver.cards = [card for card in driver.cards if os.path.isdir(f"{root}/sys/bus/pci/devices/{card['address']}")]
    driver.make_devices()
    cards = dict(enumerate(driver.visible()))
    if "-i" in options:
        wanted = set(options.pop("-i").lower().split(","))
        cards = {
            index: card
            for index, card in cards.items()
            if wanted & {str(index), card["address"], _bus_id(card).lower(), card["uuid"].lower()}
        }
    if not cards:
        raise Refusal(6, "No devices were found")
    if not options:
        return _table(driver, cards)
    if "-L" in options:
        return _listing(driver, cards)
    if "-q" in options and "-x" in options:
        return _xml(driver, _loaded(root, cards))
    if "topo" in options:
        return _topology(cards)
    if "--query-gpu" in options:
        return _query(_loaded(root, cards), options["--query-gpu"].split(","), options.get("--format", ""))
    if "mig" in options:
        return _mig(driver, cards, options)
    if "-mig" in options:
        return _set_mig_mode(driver, cards, options["-mig"] == "1")
    if "-pm" in options:
        return _set_persistence(driver, cards, options["-pm"].upper() in ("1", "ENABLED"))
    if "-r" in options:
        return _reset(driver, cards)
    raise Refusal(2, "The simulated nvidia-smi knows -L, -q -x, topo -m, --query-gpu, -pm, -r, -mig and mig.")


def main() -> int:
    root = os.environ.get("GPUYARD_SIMULATED_ROOT", "/var/lib/gpuyard-lab/root")
    while os.path.exists(f"{root}/HANG"):
        time.sleep(1)
    try:
        options = _options(sys.argv[1:])
        print("\n".join(_answer(root, dict(options))), flush=True)
        while "-lms" in options:
            time.sleep(int(options["-lms"]) / 1000)
            print("\n".join(_answer(root, dict(options))), flush=True)
    except Refusal as refusal:
        print(refusal.args[1])
        return int(refusal.args[0])
    return 0


if __name__ == "__main__":
    sys.exit(main())
