"""The whole check, and the prolog's, on simulated nodes."""

import json
import shutil
import threading
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health import check, report
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.background import tool_is_stuck
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.card import judge_card
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.finding import FATAL, FAULT, WARNING
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.judge import assess, judge
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.reading import read_node
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import Outcome, run
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware import nvidia_smi
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot_file import dump_snapshot, load_snapshot
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.lab.simulation import Card
from gpuyard.lab.simulation.machine import STATES

FIRST, SECOND = "0000:18:00.0", "0000:3b:00.0"
SEVERITIES = {
    **dict.fromkeys(("ok", "slow", "miscomputing", "program_xid")),
    **dict.fromkeys(("missing", "fallen", "ecc", "xid", "needs_reset", "remap_failed"), FATAL),
    **dict.fromkeys(("driverless", "nvlink_down", "throttled", "narrow", "power_brake"), FAULT),
    **dict.fromkeys(("remap_pending", "sram", "off_fabric"), FAULT),
    "low_power": WARNING,
}
AMD_STATES = ("ok", "slow", "missing", "fallen", "driverless", "ecc", "nvlink_down", "throttled", "narrow", "low_power")


def four(model, state="ok"):
    return Card(model), Card(model, state=state), Card(model), Card(model)


@pytest.mark.parametrize(("model", "state"), [*(("h100", s) for s in STATES), *(("mi300x", s) for s in AMD_STATES)])
def test_each_state_is_laid_to_its_own_card_by_the_check_the_prolog_and_detect(node, model, state):
    node.simulate(*four(model)).record().simulate(*four(model, state))
    severity = SEVERITIES[state]

    findings = node.examine()

    assert {(each.card, each.severity) for each in findings} == ({(SECOND, severity)} if severity else set())
    assert report.recall(node.root, 3600).findings == findings
    assert {each.card for each in node.fatal(FIRST, SECOND)} == ({SECOND} if severity == FATAL else set())
    assert node.fatal(FIRST) == []
    # With no record, nobody misses a card.
    shown = assess(load_snapshot(dump_snapshot(read_node(node.root, 30, ports=True)).encode(), "file"))
    drains = severity in (FATAL, FAULT) and state != "missing"
    assert {problem.pci_address for problem in shown.problems} == ({SECOND} if drains else set())
    assert any(SECOND in warning for warning in shown.warnings) == (severity == WARNING)


def test_the_report_says_what_was_examined(node):
    node.simulate(Card("h100"), Card("mi300x", state="low_power")).record()

    kept, found = check.examine(node.root, node.recorded, 30)

    assert (kept.driver, kept.power_limits) == (found.driver_version, {FIRST: 700, SECOND: 375})
    assert kept.uuids == {gpu.id: gpu.uuid for gpu in node.recorded.gpus}


@pytest.mark.parametrize(
    ("fault", "severity", "cause"),
    [
        ("full_disk", FAULT, "the disk of / is full"),
        ("lost_mount", FAULT, "/datasets is not mounted"),
        ("fabric_manager", FAULT, "Fabric Manager is not running"),
        ("sxid", FATAL, "NVSwitch 0000:05:00.0 had SXid 20034 (fatal error)"),
    ],
)
def test_a_machines_own_faults_name_no_card(node, fault, severity, cause):
    node.simulate(Card("h100")).record().simulate(Card("h100"), faults=(fault,))
    node.tool("systemctl", "print('inactive')")

    assert [(each.severity, each.cause, each.card) for each in node.examine()] == [(severity, cause, None)]
    assert node.fatal(FIRST) == []


@pytest.mark.parametrize("files", [{"proc/77/comm": "nv-fabricmanage\n"}, {"run/systemd/container": "docker\n"}])
def test_a_fabric_manager_that_is_not_our_unit_is_no_fault(node, files):
    node.simulate(Card("h100"), faults=("fabric_manager",)).record().write(files)
    node.tool("systemctl", "print('inactive')")

    assert node.examine() == []


def test_amd_cards_need_dev_kfd(node):
    node.simulate(Card("mi210")).record()
    (node.root / "dev/kfd").unlink()

    assert node.causes() == ["/dev/kfd does not exist"]


def test_persistence_mode_only_warns_until_it_is_turned_on(node):
    node.simulate(Card("t4")).record()
    run(["nvidia-smi", "-pm", "0"])

    assert [each.severity for each in node.examine()] == [WARNING]
    assert run(["nvidia-smi", "-pm", "1"]).ok
    assert node.examine() == []


def test_a_reset_withdraws_the_drivers_request(node):
    node.simulate(Card("t4"), Card("t4", state="needs_reset")).record()

    assert run(["nvidia-smi", "-r", "-i", SECOND]).ok
    assert node.examine() == []


def test_a_slowdown_that_is_over_a_moment_later_is_no_finding(node):
    node.simulate(Card("h100")).record()
    sound = run(["nvidia-smi", "-q", "-x"]).stdout
    slowed = node.simulate(Card("h100", state="power_brake")).snapshot().printed("-q -x")
    asked = str(node.root / "asked")
    node.tool(
        "nvidia-smi", f"import os\nprint({sound!r} if os.path.exists({asked!r}) else {slowed!r})\nopen({asked!r}, 'w')"
    )

    assert node.examine() == []


@pytest.mark.parametrize(
    ("fields", "severities"),
    [
        ({"slowdowns": ("sw_thermal_slowdown",), "temperature": 35}, []),
        ({"slowdowns": ("sw_thermal_slowdown",), "temperature": 60, "memory_temperature": 96}, [FAULT]),
        ({"slowdowns": ("sw_thermal_slowdown",), "temperature": 84, "has_fan": True, "sm_clock_mhz": 1700}, [WARNING]),
        ({"slowdowns": ("sw_thermal_slowdown",), "temperature": 91, "has_fan": True, "sm_clock_mhz": 300}, [FAULT]),
        ({"slowdowns": ("hw_slowdown",), "performance_state": 8}, []),
        ({"fabric_state": "Not Supported"}, []),
        ({"fabric_state": "Completed", "fabric_status": "Timeout"}, [FAULT]),
    ],
)
def test_flags_that_sound_cards_raise_too(fields, severities):
    findings = judge_card(FIRST, nvidia_smi.Report(max_sm_clock_mhz=2000, **fields))

    assert [each.severity for each in findings] == severities


@pytest.mark.parametrize(
    "said",
    [
        "Failed to initialize NVML: Driver/library version mismatch",
        "Failed to initialize NVML: Unknown Error",
        "No devices were found",
        "Unable to determine the device handle for GPU0000:18:00.0: Insufficient Permissions",
    ],
)
def test_a_failing_tool_is_never_fatal(node, said):
    node.simulate(Card("t4")).record().tool("nvidia-smi", f"print({said!r})\nraise SystemExit(9)")

    assert {each.severity for each in node.examine()} == {FAULT}
    assert node.fatal(FIRST) == []


def test_a_bus_that_is_unreadable_or_renumbered_has_lost_no_card(node):
    node.simulate(Card("t4"), Card("t4", state="missing")).record().simulate(Card("t4", state="missing"), Card("t4"))
    assert {each.severity for each in node.examine()} == {FAULT}
    assert node.fatal(FIRST) == []

    for folder in ("sys/bus/pci", "proc/driver"):
        shutil.rmtree(node.root / folder)

    assert [(each.severity, each.differs) for each in node.examine()] == [(FAULT, True)]
    assert node.fatal(FIRST) == []


def test_a_hung_tool_hides_no_xid_and_stops_no_other_job(node):
    node.simulate(Card("t4"), Card("t4")).record().simulate(Card("t4"), Card("t4", state="xid")).write({"HANG": ""})

    assert node.causes(timeout=0.1) == [f"GPU {SECOND} had Xid 119 (GSP timeout)", "nvidia-smi gave no answer in time"]
    assert node.fatal(FIRST, timeout=0.1) == []
    assert [each.card for each in node.fatal(SECOND, timeout=3600)] == [SECOND]


def test_a_stuck_tool_gets_no_company_and_hides_no_lost_card(node, monkeypatch):
    node.simulate(Card("t4"), Card("t4")).record().simulate(Card("t4"), Card("t4", state="fallen"))
    monkeypatch.setattr(check, "tool_is_stuck", lambda: True)
    node.tool("nvidia-smi", f"open({str(node.root / 'called')!r}, 'w')")

    assert [(each.severity, each.card) for each in node.examine()] == [(FATAL, SECOND), (FATAL, SECOND), (FAULT, None)]
    assert (node.causes()[-1], node.fatal(FIRST)) == (check.STUCK, [])
    assert not (node.root / "called").exists()


@pytest.mark.parametrize(("state", "pending", "stuck"), [("D", "100", True), ("D", "000", False), ("Z", "100", False)])
def test_a_tool_is_stuck_when_it_outlives_its_kill(node, state, pending, stuck):
    node.write({"7/comm": "nvidia-smi\n", "7/status": f"State:\t{state}\nShdPnd:\t0000000000000{pending}\n"})

    assert tool_is_stuck(node.root) == stuck


def test_the_check_ends_although_a_read_from_the_driver_does_not(node, monkeypatch):
    node.simulate(Card("mi210")).record()
    released = threading.Event()
    monkeypatch.setattr(check, "_DRIVER_ALLOWANCE", 0)
    monkeypatch.setattr(check, "_examine_hardware", lambda *_: released.wait())

    causes = node.causes(timeout=0)
    released.set()

    assert causes == ["the drivers gave no answer in time"]


def test_the_prolog_asks_an_older_driver_only_what_it_knows(node):
    node.simulate(Card("t4")).record()
    node.tool(
        "nvidia-smi",
        "import sys\n"
        "for field in ('gpu_recovery_action', 'remapped_rows.failure'):\n"
        "    if field in sys.argv[1]:\n"
        "        print(f'Field \"{field}\" is not a valid field to query.')\n"
        "        sys.exit(2)\n"
        "print('00000000:18:00.0, 3')",
    )

    assert [each.cause for each in node.fatal(FIRST)] == [f"GPU {FIRST} has uncorrectable ECC errors (3)"]


def test_a_log_that_cannot_be_read_is_said_so(node):
    node.simulate(Card("t4"))
    (node.root / "SIMULATED").unlink()

    assert [each.partition(".")[0] for each in assess(read_node(node.root, 30, False)).warnings] == [
        "Xids are not checked"
    ]


def test_amd_cards_states_are_laid_out_for_the_load_test(node):
    node.simulate(Card("mi300x", partition="dpx", state="slow"))

    assert json.loads((node.root / "amd-driver.json").read_text()) == [
        {"address": FIRST, "name": "AMD Instinct MI300X", "state": "slow", "render_minors": [128, 129]}
    ]


def test_damage_to_a_sound_cards_report_never_raises_and_noise_is_never_fatal(node):
    whole = read_node(node.simulate(Card("h100"), Card("h100")).root, 30, ports=False)
    recorded, text = detect(whole), whole.printed("-q -x")

    @given(st.integers(0, len(text)), st.integers(0, 40), st.text(st.characters(exclude_categories=["Nd"]), max_size=6))
    def damaged(start, length, noise):
        answer = Outcome(0, text[:start] + noise + text[start + length :])
        snapshot = replace(whole, answers=whole.answers | {"-q -x": answer})

        assert FATAL not in {each.severity for each in judge(snapshot, detect(snapshot), recorded)}

    damaged()
