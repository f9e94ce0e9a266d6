import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health import check
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node import cap, reasons
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import NodeState, parse_nodes
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.lab.simulation import Card

IDLE = ("IDLE", "")
CARD = "GPU 0000:3b:00.0"


def three(model, state="ok"):
    return Card(model), Card(model, state=state), Card(model)


@pytest.mark.parametrize(
    ("model", "state", "reason"),
    [
        ("a100", "missing", f"gpuyard hardware: {CARD} is missing"),
        ("a100", "fallen", f"gpuyard hardware: {CARD} has fallen off the bus; {CARD} had Xid 79 (fell off the bus)"),
        ("a100", "driverless", f"gpuyard hardware: {CARD} has no driver"),
        ("a100", "ecc", f"gpuyard health: {CARD} has uncorrectable ECC errors (2)"),
        ("a100", "xid", f"gpuyard health: {CARD} had Xid 119 (GSP timeout)"),
        ("a100", "nvlink_down", f"gpuyard health: {CARD} has NVLink down to 2 of 2 peers"),
        ("mi210", "ecc", f"gpuyard health: {CARD} has uncorrectable errors in umc (2)"),
        ("mi210", "nvlink_down", f"gpuyard health: {CARD} has XGMI down to 2 of 2 peers"),
    ],
)
def test_a_fault_drains_the_node_and_a_mended_one_stays_held(node, model, state, reason):
    node.simulate(*three(model)).accept()

    flags, said = node.simulate(*three(model, state)).after("health")

    assert (flags, said[: len(reason)]) == ("IDLE+DRAIN", reason)
    assert node.after("health") == (flags, said)
    assert node.simulate(*three(model)).after("health") == IDLE
    assert node.held and not node.slurm("comments")["n1"]


def test_a_hung_tool_drains_the_node(node):
    node.simulate(*three("a100")).accept(timeout=0.2)
    node.write({"HANG": ""})

    assert node.after("health") == ("IDLE+DRAIN", "gpuyard health: nvidia-smi gave no answer in time")


@pytest.mark.parametrize("accepted_with_tool", [True, False])
def test_a_failing_tool_counts_only_if_it_once_worked(node, accepted_with_tool):
    node.simulate(Card("t4")).accept()
    node.nvidia_smi_answers({"-q": "Failed to initialize NVML: Driver/library version mismatch"})
    if not accepted_with_tool:
        node.accept()

    assert ("version mismatch" in node.after("health")[1]) == accepted_with_tool


def test_no_second_tool_joins_a_stuck_one(node, monkeypatch):
    node.simulate(Card("t4")).accept()
    monkeypatch.setattr(check, "tool_is_stuck", lambda: True)
    node.tool("nvidia-smi", f"open({str(node.root / 'called')!r}, 'w')")

    assert "stuck" in node.after("health")[1]
    assert not (node.root / "called").exists()


def test_xids_of_jobs_and_of_other_cards_do_not_count(node):
    node.simulate(Card("t4")).accept()
    events = [("18", 13), ("18", 31), ("18", 43), ("18", 94), ("99", 79)]
    node.write({"kernel.log": "".join(f"NVRM: Xid (PCI:0000:{bus}:00): {code}, pid=79, x\n" for bus, code in events)})

    assert node.after("health") == IDLE


@pytest.mark.parametrize("state", ["ok", "ecc"])
@pytest.mark.parametrize(
    "before",
    [
        ("IDLE+DRAIN", "fan"),
        ("DOWN", "fan"),
        ("MIXED+DRAIN", reasons.APPLY + "x"),
        ("IDLE+DRAIN", "not gpuyard health: x"),
    ],
)
def test_other_reasons_are_never_touched(node, before, state):
    node.simulate(Card("t4")).accept()
    node.slurm_has(n1=before)

    assert node.simulate(Card("t4", state=state)).after("health") == before


OTHER = ("IDLE+DRAIN", reasons.HEALTH + "x")


@pytest.mark.parametrize(
    ("others", "drains"),
    [
        ({"n2": OTHER}, False),
        ({"n2": ("IDLE+DRAIN", reasons.FAILED_PROOF + "slow")}, False),
        ({"n2": ("IDLE+MAINTENANCE", ""), "reservations": ["gpuyard-hold-n2"]}, False),
        ({"n2": ("IDLE+DRAIN", "fan"), "reservations": ["gpuyard-hold-n2"]}, True),
        ({"n2": OTHER, "comments": {"n2": reasons.with_note("", OTHER[1], fatal=True)}}, True),
        ({"n2": ("IDLE+DRAIN", reasons.FAILED_FATALLY + "wrong")}, True),
    ],
)
def test_the_cap_counts_the_nodes_that_we_keep_out_for_faults_that_are_not_fatal(node, others, drains):
    node.simulate(Card("t4")).accept(max_drained=1)
    node.simulate(Card("t4", state="throttled")).slurm_has(n1=IDLE, **others)

    assert (node.after("health") != IDLE, node.held) == (drains, drains)
    assert "slowed by" in node.slurm("comments")["n1"]


@pytest.mark.parametrize("state", ["xid", "ecc", "fallen", "missing", "needs_reset"])
def test_no_cap_holds_back_a_fatal_fault(node, state):
    node.simulate(*three("a100")).accept(max_drained=0)

    assert node.simulate(*three("a100", state)).after("health")[0] == "IDLE+DRAIN" and node.held


@pytest.mark.parametrize(("state", "held"), [("xid", True), ("throttled", False)])
def test_a_fatal_fault_outlasts_an_admins_resume(node, state, held):
    node.simulate(Card("t4")).accept()
    node.simulate(Card("t4", state=state)).slurm_has(n1=("IDLE+DRAIN", "fan"))

    assert node.after("health") == ("IDLE+DRAIN", "fan") and node.held == held


def test_a_node_that_an_admin_has_mended_is_held_before_the_admin_resumes_it(node):
    node.simulate(Card("t4")).accept()
    node.simulate(Card("t4", state="throttled")).slurm_has(n1=("IDLE+DRAIN", "fan"))
    node.run("health")

    assert node.simulate(Card("t4")).after("health") == ("IDLE+DRAIN", "fan") and node.held


def test_a_reboot_does_not_hide_a_fatal_fault_that_the_controller_never_heard_of(node):
    node.simulate(Card("t4")).accept()
    node.simulate(Card("t4", state="xid")).slurm_has(away_for=9, n1=IDLE)
    assert node.run("health") == 1

    node.simulate(Card("t4")).slurm_has(n1=IDLE)
    assert node.after("boot") == IDLE and node.held


def test_a_node_that_is_never_tested_is_never_held(node):
    node.simulate(Card("t4")).accept(tested=False)

    assert node.simulate(Card("t4", state="xid")).after("health")[0] == "IDLE+DRAIN"
    assert node.simulate(Card("t4")).after("health") == IDLE and not node.held


@pytest.mark.parametrize("command", ["boot", "health"])
def test_another_card_of_the_same_type_holds_the_node_once(node, command):
    node.simulate(Card("t4")).accept()
    assert node.after(command) == IDLE and not node.held

    assert node.simulate(Card("t4"), name="elsewhere").after(command) == IDLE and node.held

    node.slurm_has(n1=IDLE)
    assert node.after(command) == IDLE and not node.held


def test_a_change_that_the_controller_did_not_hear_of_is_told_again(node):
    node.simulate(Card("t4")).accept()
    node.run("health")
    node.simulate(Card("t4"), name="elsewhere").slurm_has(away_for=9, n1=IDLE)
    assert node.run("health") == 1

    node.slurm_has(n1=IDLE)
    assert node.after("health") == IDLE and node.held


@pytest.mark.parametrize(
    ("expect", "words"),
    [
        ({"gpus": 3, "ports": 2}, ""),
        ({"gpus": 4}, "gpuyard hardware: it has 3 of the 4 GPUs that are expected"),
        ({"ports": 3}, "gpuyard hardware: it has 2 of the 3 active RDMA ports that are expected"),
    ],
)
def test_a_node_with_less_than_is_expected_is_drained(node, expect, words):
    node.simulate(*three("a100"), ports=("400", "400", "down")).accept(expect=expect)

    assert node.after("health")[1] == words


def test_an_absent_controller_is_asked_once(node):
    node.simulate(Card("t4")).accept()
    node.slurm_has(away_for=1, n1=("IDLE+DRAIN", reasons.HEALTH + "x"))

    assert (node.run("health"), node.state()[0]) == (1, "IDLE+DRAIN")


class Racer:
    """One node's view of a shared set of drained nodes. `pause` runs between its first look and its drain."""

    def __init__(self, name, drained, pause):
        self.name, self.drained, self.pause = name, drained, pause

    def nodes(self):
        return {name: NodeState(["IDLE", "DRAIN"], reasons.HEALTH) for name in self.drained.copy()}

    def held(self):
        return set()

    def drain(self, reason):
        self.pause()
        self.drained.add(self.name)

    def undrain(self):
        self.drained.remove(self.name)

    def this_node(self):
        return NodeState(["DRAIN"], "why")

    def race(self, most):
        return cap.drain_within_cap(self, self.name, "why", most)


def test_the_cap_holds_and_is_used_when_all_nodes_drain_at_once(monkeypatch):
    monkeypatch.setattr(cap, "_PAUSE", 0.001)
    monkeypatch.setattr(cap, "_RECHECKS", 100_000)
    drained, barrier = {"z"}, threading.Barrier(8)

    def pause(name):
        barrier.wait()
        drained.add(name)
        barrier.wait()

    with ThreadPoolExecutor(8) as pool:
        kept = list(pool.map(lambda name: Racer(name, drained, lambda: pause(name)).race(3), "abcdefgh"))

    assert (drained, kept.count(True)) == ({"a", "b", "z"}, 2)


def test_a_latecomer_gives_way_although_its_name_comes_first(monkeypatch):
    monkeypatch.setattr(cap, "_PAUSE", 0)
    drained = set()

    kept = Racer("a", drained, lambda: Racer("b", drained, lambda: None).race(1)).race(1)

    assert (kept, drained) == (False, {"b"})


@given(st.lists(st.text(max_size=400), max_size=30))
def test_any_reason_is_short_and_reads_back_unchanged(phrases):
    text = reasons.reason(reasons.HEALTH, phrases)

    comment = reasons.with_note("Reason=x | rack 7", text, fatal=True)
    node = parse_nodes(f"NodeName=n1\n   State=IDLE+DRAIN\n   Reason={text} [root@now]\n   Comment={comment}\n")["n1"]

    assert (node.reason, reasons.finding_of(node), reasons.is_fatal(node)) == (text, text, True)
    assert reasons.with_note(node.comment, "", fatal=False) == "Reason=x | rack 7"
    assert len(text) <= reasons.LIMIT
    assert re.fullmatch(r"[ -~]+", text)
    assert not set(text) & set("\"'=\\")


def test_a_long_reason_counts_what_it_leaves_out():
    assert reasons.reason(reasons.HEALTH, [letter * 100 for letter in "abcde"]).endswith("b; and 3 more")
