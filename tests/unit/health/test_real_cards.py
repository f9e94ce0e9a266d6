"""Real captures, and cases in the shape of public reports. The expected answers are model-labelled."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.card import judge_card
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.finding import FATAL, FAULT, REPLACE, RESET
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.judge import KERNEL_LOG, assess, judge
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.reading import read_node
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware import nvidia_smi
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot_file import load_snapshot

from tests.unit.hardware.test_captures import XML_TYPES, mig_minors, write_mig_minors

DATA = Path(__file__).with_name("data")
# Where the lines of `nvidia-smi -q` are in `-q -x`.
XML_PATHS = {
    "Addressing Mode": "addressing_mode",
    "Persistence Mode": "persistence_mode",
    "Performance State": "performance_state",
    "Reset Required": "gpu_reset_status/reset_required",
    "HW Slowdown": "clocks_event_reasons/clocks_event_reason_hw_slowdown",
    "HW Thermal Slowdown": "clocks_event_reasons/clocks_event_reason_hw_thermal_slowdown",
    "HW Power Brake Slowdown": "clocks_event_reasons/clocks_event_reason_hw_power_brake_slowdown",
    "SW Thermal Slowdown": "clocks_event_reasons/clocks_event_reason_sw_thermal_slowdown",
    "Remapping Failure Occurred": "remapped_rows/remapped_row_failure",
    "State": "fabric/state",
    "Status": "fabric/status",
}


def saved(name, log=None):
    snapshot = load_snapshot((DATA / name).read_bytes(), name)
    return replace(snapshot, files=snapshot.files | {KERNEL_LOG: (DATA / log).read_text()}) if log else snapshot


def as_xml(text):
    cards = []
    for address, body in re.findall(r"(?ms)^GPU (\S+)\n(.*?)(?=^GPU |\Z)", text):
        elements = []
        for line, path in XML_PATHS.items():
            if found := re.search(rf"(?m)^ +{line} +: (.*)", body):
                tags = path.split("/")
                elements += [*(f"<{tag}>" for tag in tags), found[1], *(f"</{tag}>" for tag in reversed(tags))]
        cards.append(f'<gpu id="{address}">{"".join(elements)}</gpu>')
    return f"<nvidia_smi_log>{''.join(cards)}</nvidia_smi_log>"


@pytest.mark.parametrize("capture", ["h100-idle.xml", "h100-full-load.xml"])
def test_a_sound_h100_has_no_finding_idle_or_at_its_power_cap_or_after_a_programs_fault(capture):
    snapshot = saved("h100-snapshot.json", "program-fault-kernel.log")
    recorded = detect(snapshot)
    answer = replace(snapshot.answers["-q -x"], stdout=(DATA / capture).read_text())
    snapshot = replace(snapshot, answers={"-q -x": answer})

    assert judge(snapshot, detect(snapshot), recorded) == []
    assert (len(assess(snapshot).gpus), assess(snapshot).problems, assess(snapshot).warnings) == (1, [], [])


def test_the_figures_of_an_h100_under_load():
    [report] = nvidia_smi.parse_report((DATA / "h100-full-load.xml").read_text()).values()

    assert (report.serial, report.temperature, report.memory_temperature) == ("1650000000001", 52, 46)
    assert (report.sm_clock_mhz, report.max_sm_clock_mhz, report.memory_clock_mhz) == (1335, 1980, 2619)
    assert (report.power_watts, report.power_limit_watts, report.default_power_limit_watts) == (699.18, 700, 700)
    assert (report.slowdowns, report.link_width, report.pcie_replays) == (("sw_power_cap",), 16, 9)
    assert (report.persistence, report.virtual, report.uncorrectable_errors) == (True, True, 0)


@pytest.mark.parametrize(
    ("tag", "value", "severity", "words"),
    [
        ("gpu_recovery_action", "Reset", FATAL, "needs a reset"),
        ("gpu_recovery_action", "Drain and Reset", FATAL, "needs a reset"),
        ("gpu_recovery_action", "Reboot", FATAL, "needs a reboot"),
        ("gpu_recovery_action", "Drain P2P", FAULT, "needs a recovery (Drain P2P)"),
        ("sram_uncorrectable_parity", "1", FATAL, "has uncorrectable ECC errors (1)"),
        ("remapped_row_failure", "Yes", FATAL, "could not remap failed memory"),
        ("remapped_row_pending", "Yes", FAULT, "has failed memory that awaits remapping"),
        ("pending_retirement", "Yes", FAULT, "has failed memory that awaits remapping"),
        ("sram_threshold_exceeded", "Yes", FAULT, "has passed its threshold of SRAM errors"),
        ("clocks_event_reason_hw_thermal_slowdown", "Active", FAULT, "is slowed by heat"),
        ("clocks_event_reason_hw_slowdown", "Active", FAULT, "is slowed by its hardware"),
        ("state", "In Progress", FAULT, "has not joined the NVLink fabric (In Progress)"),
        ("summary", "Unhealthy", FAULT, "has an unhealthy NVLink fabric"),
    ],
)
def test_one_changed_field_of_a_real_report_gives_its_finding(tag, value, severity, words):
    text = re.sub(f"<{tag}>[^<]*", f"<{tag}>{value}", (DATA / "h100-full-load.xml").read_text())
    [(address, report)] = nvidia_smi.parse_report(text).items()

    assert [(each.severity, each.cause) for each in judge_card(address, report)] == [
        (severity, f"GPU {address} {words}")
    ]


@pytest.mark.parametrize("name", [*XML_TYPES, "a100-80gb-mig-535", "rtx-3080-windows-536"])
def test_of_the_corpus_only_the_broken_machine_has_a_problem(node, corpus, name):
    file = f"nvidia-smi-xml/{name}.xml"
    for minor, card in enumerate(json.loads((corpus / "hardware/expected.json").read_text())["files"][file]["gpus"]):
        node.nvidia(card["pci_address"], card["model"], minor)
    write_mig_minors(node, mig_minors(0))
    node.nvidia_smi_answers({"-q": (corpus / "hardware" / file).read_text()})
    # None of these machines runs a Fabric Manager of its own.
    node.tool("systemctl", "print('inactive')")
    snapshot = read_node(node.root, 30, ports=True)

    findings = [each for each in judge(snapshot, detect(snapshot), None) if each.drains]

    assert detect(snapshot).gpus
    assert {each.action for each in findings} == ({"reboot", RESET, REPLACE} if "one-lost" in name else set())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("8x-h100-535", ["is slowed by its power brake"] * 8),
        ("8x-rtx-4090-unknown-error-535", ["answers nvidia-smi with Unknown Error"] * 8),
        ("h100-mig-590", []),
    ],
)
def test_the_corpus_of_text_reports(corpus, name, words):
    reports = nvidia_smi.parse_report(as_xml((corpus / f"hardware/nvidia-smi-q/{name}.txt").read_text()))

    assert reports
    assert [each.cause.split(" ", 2)[2] for card in reports for each in judge_card(card, reports[card])] == words


def test_the_drivers_request_for_a_reset_is_a_problem():
    snapshot = saved("recovery-action.json")

    [problem] = assess(snapshot).problems

    assert (problem.pci_address, "needs a reset" in problem.message) == ("0009:01:00.0", True)
    # It can still be described to Slurm, so a new node is not refused for it.
    assert detect(snapshot).problems == []


def test_on_nvlink_5_only_a_fatal_line_counts():
    snapshot = saved("nvlink5-node.json", "nvlink5-xids.log")

    findings = judge(snapshot, detect(snapshot), detect(snapshot))

    assert [(each.card, each.severity) for each in findings] == [("0009:01:00.0", FATAL)] * 2


@pytest.mark.parametrize(
    ("name", "gpu_type"), [("virtual-functions", "rtxpro6000"), ("vgpu", "a10_4q"), ("mi355x-vf", "mi355x")]
)
def test_virtual_cards(name, gpu_type):
    found = assess(saved(f"{name}.json"))

    assert ([gpu.type for gpu in found.gpus], found.problems) == ([gpu_type], [])


def test_a_jetson_gets_a_warning():
    found = assess(saved("jetson.json"))

    assert (found.gpus, found.problems, ["no card is on the PCI bus" in each for each in found.warnings]) == (
        [],
        [],
        [True],
    )
