"""Who is rebooted, in which order, and who is refused."""

from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control.store import Stored
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control.view import View
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.survey import Survey
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.rolling_reboot.node import is_host_of
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.rolling_reboot.record import (
    DONE,
    DUE,
    TAKEN,
    Entry,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import Job, NodeState
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.rolling_reboot.sequence import (
    Candidate,
    format_roll,
    plan_roll,
    shortfall,
)
from hypothesis import given, settings
from hypothesis import strategies as st

NAMES = ["n1", "n2", "n3", "n4", "n5"]
FAILED = "gpuyard reboot: failed: it did not come back"


def view_of(busy=(), **reasons):
    nodes = {name: NodeState(["IDLE", *["DRAIN"] * (name in reasons)], reasons.get(name, "")) for name in NAMES}
    return View(Survey("head"), answers=True, nodes=nodes, jobs=[Job("7", "RUNNING", ["gpu"], list(busy))])


def plan(view=None, entries=None, names=NAMES, driver=False, size=2, **changes):
    candidates = {name: replace(Candidate(f"host-{name}", "boot-1"), **changes.get(name, {})) for name in names}
    return plan_roll(candidates, view or view_of(), entries or {}, driver, size)


def test_an_idle_sound_node_goes_first_and_those_that_admins_hold_last():
    view = view_of(busy=["n3", "n4"], n1="a fan", n2="gpuyard health: Xid 79")

    roll = plan(view)

    assert roll.batches == [["n5"], ["n3", "n4"], ["n2", "n1"]]
    words = format_roll(roll, view, {}, 600)
    assert "1. n5, alone\n  2. n[3-4] (busy now: n[3-4])" in words and "without a proof: n1." in words


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sets(st.sampled_from(NAMES), min_size=1), st.sets(st.sampled_from(NAMES)), st.integers(1, 6))
def test_each_node_is_visited_once_and_no_batch_is_too_large(names, busy, size):
    roll = plan(view_of(busy), names=names, size=size)

    assert sorted(roll.nodes) == sorted(names) and max(map(len, roll.batches)) <= size
    assert len(roll.batches[0]) == 1 and (roll.nodes[0] not in busy or names <= busy)


def test_a_driver_goes_only_where_it_is_pending_or_a_roll_stopped():
    roll = plan(view_of(n4=FAILED), driver=True, n2={"pending": "580 is wanted"})

    assert roll.batches == [["n4"], ["n2"]]
    assert plan(driver=True).batches == []


def test_an_unfinished_roll_goes_on_where_it_was():
    entries = {
        "n1": Entry(DONE),
        "n2": Entry(DUE),
        "n3": Entry(TAKEN, boot="boot-0"),
        "n4": Entry(TAKEN, boot="boot-1"),
    }

    roll = plan(entries=entries)

    assert (roll.nodes, roll.done, roll.rebooted) == (["n3", "n4", "n2", "n5"], ["n1"], ["n3"])
    assert plan(entries=entries, names=["n1"]).nodes == ["n1"]
    assert plan(entries=entries, driver=True, n3={"pending": "580 is wanted"}).rebooted == []


def test_nodes_that_cannot_be_visited_are_named():
    view = replace(view_of(n2="gpuyard apply: waiting"), stored=Stored(behind=["host-n3"]))
    view.nodes["n4"] = NodeState(["IDLE", "REBOOT_REQUESTED"])

    roll = plan(view, n1={"boot": ""})

    assert roll.nodes == ["n5"]
    words = shortfall(roll.nodes, ["n5"], roll.left, {})
    assert "n1 was not rebooted: it is out of reach" in words and "n[2-3] was not rebooted: site.yml" in words
    assert "n4 was not rebooted: `scontrol reboot`" in words


def test_only_a_roll_that_is_through_is_a_success():
    assert shortfall(["n1"], ["n1"], {}, {}) == ""
    assert "stopped before it was through with n2" in shortfall(["n1", "n2"], ["n1"], {}, {})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"n1": {"runs_ansible": True}, "names": ["n1"]}, "n1 is the machine that Ansible runs on"),
        ({"n1": {"serves": ["the controller"]}}, "n1 is also the controller.*--limit '!host-n1'"),
        ({"n1": {"serves": ["an NFS server"]}, "names": ["n1"], "view": view_of(["n2"])}, "no other node has a job"),
        ({"n1": {"boot": ""}, "view": view_of(n1=FAILED)}, "An earlier roll stopped at n1"),
        ({"view": View(Survey("head"))}, "slurmctld does not answer"),
        ({"view": replace(view_of(), stored=Stored(pending=[{}]))}, "mid-change"),
    ],
)
def test_refusals(arguments, words):
    with pytest.raises(GpuyardError, match=words):
        plan(**arguments)


def test_a_node_that_would_lose_its_gpus_stops_the_roll_before_it_starts():
    faulty = {"pending": "580 is wanted", "faults": ["Secure Boot is on."]}

    with pytest.raises(GpuyardError) as caught:
        plan(driver=True, n1=faulty, n2=faulty, n3={"pending": "580 is wanted"})

    assert str(caught.value).splitlines() == [
        "No node was touched.",
        "n[1-2]: Secure Boot is on.",
        "To roll the other nodes, add --limit '!host-n1,!host-n2'.",
    ]


def test_the_plan_names_the_packages_once_for_nodes_that_are_alike():
    steps = {"n1": ["install a 2.", "remove b."], "n2": ["install a 2."]}

    words = format_roll(plan(names=["n1", "n2"]), view_of(), {}, 600, steps)

    assert "n[1-2]: install a 2.\n  n1: remove b." in words


def test_a_server_may_go_alone():
    assert plan(view_of(["n1"]), names=["n1"], n1={"serves": ["the controller"]}).batches == [["n1"]]


def test_the_ansible_machine_is_known_also_from_a_container_on_it():
    assert is_host_of("laptop abc pid:[7]", "abc", "pid:[7]")
    assert is_host_of("container abc pid:[7]", "abc", "pid:[4026531836]")
    assert not is_host_of("laptop abc pid:[4026531836]", "abc", "pid:[7]")
    assert not is_host_of("laptop abc pid:[4026531836]", "def", "pid:[4026531836]")
