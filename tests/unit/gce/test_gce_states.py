import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import process
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker import plan
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker.plan import JobPlan

from gpuyard.backends.gce import gcloud
from gpuyard.backends.gce.states import Evidence, states
from gpuyard.core.request import NotAnswered

JOBS = [JobPlan("trials", ["a", "b"], "trials", 60, size=3), JobPlan("post", ["c"], "trials", 60, after=["trials"])]


def report(vm, tasks):
    entries = {
        f"trials/{index}": {"state": state, "code": None, "reason": "", "vm": vm} for index, state in tasks.items()
    }
    return {vm: {"format": 1, "tasks": entries, "finished": []}}


AT_WORK = report("a", {0: "running"}) | report("b", {1: "running"})
DONE = report("a", {0: "succeeded", 2: "succeeded"}) | report("b", {1: "succeeded"})
BOTH = {"a": True, "b": True}


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        pytest.param(Evidence(True, "", BOTH, {}), "pending pending pending pending", id="booting"),
        pytest.param(Evidence(True, "ab", BOTH, AT_WORK), "running running pending pending", id="at work"),
        pytest.param(Evidence(True, "ab", {"b": True}, AT_WORK), "failed running failed skipped", id="one vanished"),
        pytest.param(Evidence(True, "ab", {**BOTH, "b": False}, AT_WORK), "running failed pending skipped", id="off"),
        pytest.param(Evidence(True, "a", {"a": True}, AT_WORK), "running running pending pending", id="born just now"),
        pytest.param(Evidence(True, "ab", {"a": True}, DONE), "succeeded succeeded succeeded pending", id="handing on"),
        pytest.param(Evidence(True, "ab", {}, DONE), "succeeded succeeded succeeded failed", id="nobody left"),
        pytest.param(Evidence(True, "", {}, {}), "failed failed failed skipped", id="never reported"),
        pytest.param(Evidence(False, "", {}, {}), "unknown unknown unknown unknown", id="being submitted"),
        pytest.param(Evidence(False, "ab", {}, AT_WORK), "failed failed failed skipped", id="lost answer, lost VMs"),
        pytest.param(Evidence(True, "ab", None, AT_WORK), "unknown unknown unknown unknown", id="no list"),
        pytest.param(Evidence(True, "ab", {}, AT_WORK, True), "cancelled cancelled cancelled cancelled", id="cancel"),
    ],
)
def test_only_a_vms_own_word_is_a_success_and_only_a_living_vm_runs(seen, expected):
    assert [task.state for task in states(JOBS, seen)] == expected.split()


def test_a_continued_folder_is_the_earlier_one_with_the_changes():
    old, new = plan.prefix("old"), plan.prefix("new")
    names = [f"{old}results/pre/{path}" for path in ("kept", "stale", "again", "../out")]
    names += [f"{new}results-removed/t/stale", f"{new}results-removed/t/again", f"{new}results/t/again"]

    files = plan.overlaid([["old", "pre"], ["new", "t"]], "results", lambda at: [n for n in names if n.startswith(at)])

    assert files == {"kept": f"{old}results/pre/kept", "again": f"{new}results/t/again"}


@pytest.mark.parametrize(("content", "words"), [(b'{"format": 3}', "newer gpuyard"), (b"[", "damaged")])
def test_a_report_that_cannot_be_trusted_is_refused(content, words):
    with pytest.raises(GpuyardError, match=words):
        plan.parsed(content, "a.json")


@pytest.mark.parametrize(
    ("code", "said", "in_doubt"),
    [
        (None, "gcloud gave no answer within 900 s", True),
        (1, "ERROR: gcloud crashed (ConnectionError): Connection aborted.", True),
        (1, "ERROR: The resource 'gpuyard-x' already exists", True),
        (1, "ERROR: Quota 'NVIDIA_T4_GPUS' exceeded.", False),
        (1, "ERROR: The resource 'global/networks/default' was not found", False),
    ],
)
def test_a_refusal_is_told_from_a_lost_answer(monkeypatch, code, said, in_doubt):
    monkeypatch.setattr(gcloud.shutil, "which", lambda name: name)
    monkeypatch.setattr(process, "run", lambda *_: process.Outcome(code, stderr=said))

    with pytest.raises(GpuyardError) as raised:
        gcloud.create(["name"], ".")

    assert isinstance(raised.value, NotAnswered) == in_doubt
