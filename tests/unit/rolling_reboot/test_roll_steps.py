"""A batch on its way, against a stand-in for slurmctld. tests/site runs the same on real Slurm."""

import contextlib
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control import drains, lock
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.finding import (
    FATAL,
    FAULT,
    WARNING,
    Finding,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.report import Report
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import files
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.controller import is_out_by_others
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.rolling_reboot import node, record, steps
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import Job, NodeState
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.rolling_reboot.batch import Progress

PASSED = {"result": "passed"}


class Cluster:
    """One node, "n1", and the stages of its roll."""

    def __init__(self):
        self.node, self.jobs, self.reserved = NodeState(["IDLE"], started="monday"), [], set()
        self.progress = Progress()

    def update(self, names, env=None, reason=None):
        if names:
            self.node = replace(self.node, flags=["IDLE", "DRAIN"] if reason else ["IDLE"], reason=reason or "")

    @property
    def open_to_users(self):
        return not self.node.drained and not self.reserved

    def ask(self, step, **request):
        return steps.STEPS[step](run="run", **json.loads(json.dumps(request)))

    def take(self):
        self.progress.take(self.ask, ["n1"], 0)

    def clear(self, answer=None, server=False):
        self.progress.clear(self.ask, {"n1": answer or {"reached": "ready"}}, {"n1": "boot-1"}, server)

    def admit(self, answer=None, started="tuesday"):
        self.node = replace(self.node, started=started)
        self.progress.admit(self.ask, {"n1": answer or {"reached": "back"}}, 0)

    def finish(self, verdict=PASSED):
        self.progress.finish(self.ask, {"n1": verdict}, remember=True)

    def roll(self, **given):
        for stage in ("take", "clear", "admit", "finish"):
            getattr(self, stage)(**given.get(stage, {}))


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    it = Cluster()
    monkeypatch.setattr(files, "STATE_DIR", tmp_path)
    monkeypatch.setattr(files.os, "fsync", lambda handle: None)
    monkeypatch.setattr(steps.daemon, "client", lambda stored: contextlib.nullcontext({}))
    monkeypatch.setattr(steps, "read_nodes", lambda env: {"n1": it.node})
    monkeypatch.setattr(steps, "read_jobs", lambda env: it.jobs)
    monkeypatch.setattr(drains, "update", it.update)
    reservations = SimpleNamespace(
        nodes=lambda kind: it.reserved,
        make=lambda kind, node: it.reserved.add(node),
        free=lambda kind, node: it.reserved.discard(node),
    )
    monkeypatch.setattr(steps, "reservations", lambda env: reservations)
    it.ask("begin", generation=0, due=["n1"])
    return it


def test_users_get_the_node_only_after_its_proof(cluster):
    for stage in (cluster.take, cluster.clear, cluster.admit):
        stage()
        assert not cluster.open_to_users and cluster.progress.going == ["n1"]
    assert not cluster.node.drained and lock.read().holder == "run"

    cluster.finish()
    cluster.ask("end")

    assert cluster.open_to_users and not cluster.progress.stops(needs_pass=True)
    assert record.load() == {} and lock.read().holder is None


@pytest.mark.parametrize("reason", ["", "a fan", "gpuyard health: Xid 79"])
@pytest.mark.parametrize("state", ["RUNNING", "SUSPENDED", "COMPLETING"])
def test_a_busy_node_is_left_as_it_was_even_after_an_interrupted_wait(cluster, reason, state):
    cluster.update(["n1"], reason=reason)
    cluster.jobs, before = [Job("7", state, ["gpu"], ["n1"])], cluster.node
    cluster.ask("drain", nodes=["n1"], seconds=0)

    cluster.roll()

    assert cluster.node == replace(before, started="tuesday") and not cluster.reserved
    assert cluster.progress.left == {"n1": "it is still busy, with job 7."} and cluster.progress.stops(True)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"clear": {"answer": {"problem": "dkms\nfailed"}}}, "dkms failed"),
        ({"admit": {"answer": {"reached": "ready"}}}, "it went out of reach"),
        ({"admit": {"started": "monday"}}, "slurmd did not register"),
        ({"finish": {"verdict": {"result": "FAILED", "notes": ["no CUDA"]}}}, "it did not pass the proof: no CUDA"),
        ({"finish": {"verdict": {"result": "not checked"}}}, "it did not pass the proof"),
        ({"finish": {"verdict": {}}}, "it did not pass the proof"),
    ],
)
def test_a_failure_stays_drained_and_nothing_else_of_ours_resumes_it(cluster, given, words):
    cluster.roll(**given)
    cluster.ask("end")

    assert cluster.node.reason.startswith(f"gpuyard reboot: failed: {words}") and not cluster.reserved
    assert cluster.progress.stops(True) and not cluster.progress.verdicts
    assert not drains.is_ours_to_resume(cluster.node) and not drains.needs_holding(cluster.node, "gpuyard apply: x")
    assert is_out_by_others(cluster.node)


@pytest.mark.parametrize(("busy", "server"), [("n1", False), ("n2", True)])
def test_a_job_that_turns_up_late_prevents_the_reboot(cluster, busy, server):
    cluster.take()
    cluster.jobs = [Job("7", "RUNNING", ["gpu"], [busy])]

    cluster.clear(server=server)

    assert cluster.progress.going == [] and "n1" in cluster.progress.failed


def test_an_admins_down_becomes_a_drain_that_keeps_its_words(cluster):
    cluster.node = replace(cluster.node, flags=["DOWN"], reason="a fan")
    cluster.take()
    cluster.clear()
    cluster.update(["n1"], reason="a fan : Not responding")
    cluster.admit()
    cluster.finish({})

    assert cluster.node.drained and cluster.node.reason == "a fan" and not cluster.reserved
    assert cluster.progress.stops(needs_pass=True) and not cluster.progress.stops(needs_pass=False)


def test_a_node_is_not_opened_without_its_reservation(cluster):
    cluster.take()
    cluster.clear()
    cluster.reserved.clear()

    cluster.admit()

    assert cluster.node.drained and "reservation was deleted" in cluster.progress.failed["n1"]


def test_a_fault_that_shows_during_the_proof_fails_the_node(cluster):
    for stage in (cluster.take, cluster.clear, cluster.admit):
        stage()
    cluster.update(["n1"], reason="gpuyard health: Xid 79")

    cluster.finish()

    assert "Xid 79" in cluster.progress.failed["n1"] and cluster.node.reason.startswith(steps.FAILED)


def test_a_run_that_ends_early_gives_back_only_what_it_has_not_touched(cluster):
    cluster.ask("drain", nodes=["n1"], seconds=0)
    cluster.ask("end")
    assert cluster.open_to_users

    cluster.ask("begin", generation=1, due=["n1"])
    cluster.take()
    cluster.clear()
    cluster.ask("end")
    assert cluster.node.drained and record.load()["n1"].boot == "boot-1"


def test_a_run_that_has_lost_the_lock_touches_nothing(cluster):
    lock.take("other", 1)

    with pytest.raises(GpuyardError, match="taken over the lock"):
        cluster.take()

    assert cluster.open_to_users


def test_an_old_record_vouches_for_no_reboot(cluster, tmp_path):
    nodes = {"n1": {"stage": "done"}, "n2": {"stage": "taken", "boot": "boot-1"}}
    (tmp_path / "roll.json").write_text(json.dumps({"format": 1, "written": 0, "nodes": nodes}))

    assert record.load() == {"n2": record.Entry("taken")}


@pytest.mark.parametrize(("text", "words"), [('{"format": 2}', "newer gpuyard"), ("[", "damaged"), ("[]", "damaged")])
def test_a_record_that_cannot_be_read_is_refused(cluster, tmp_path, text, words):
    (tmp_path / "roll.json").write_text(text)

    with pytest.raises(GpuyardError, match=words):
        record.load()


def test_a_finding_after_the_boot_fails_the_node_only_if_it_lasts(monkeypatch):
    findings = [[Finding(FAULT, "a port is down")], [Finding(WARNING, "x")], [Finding(FATAL, "Xid 79")]]
    monkeypatch.setattr(node.services, "is_active", lambda unit: True)
    monkeypatch.setattr(node, "load_config", lambda path: None)
    monkeypatch.setattr(node, "diagnose", lambda config: (Report(findings.pop(0)), None))
    monkeypatch.setattr(node.time, "sleep", lambda seconds: None)

    assert node.require_health(600) == {}
    with pytest.raises(GpuyardError, match="health: Xid 79"):
        node.require_health(0)


def test_a_node_that_an_admin_gave_back_after_an_interruption_is_left_as_it_was(cluster):
    cluster.take()
    cluster.reserved.clear()
    cluster.update(["n1"])
    cluster.jobs = [Job("7", "RUNNING", ["gpu"], ["n1"])]

    cluster.take()
    cluster.ask("end")

    assert cluster.open_to_users and "n1" in cluster.progress.left


@pytest.mark.parametrize("record_deleted", [False, True])
def test_a_busy_node_that_owes_its_proof_stays_drained_and_the_run_says_so(cluster, tmp_path, record_deleted):
    for stage in (cluster.take, cluster.clear, cluster.admit):
        stage()
    cluster.jobs = [Job("7", "RUNNING", ["gpu"], ["n1"])]
    if record_deleted:
        (tmp_path / "roll.json").unlink()

    cluster.take()
    cluster.ask("end")

    assert cluster.node.drained and "stays drained" in cluster.progress.left["n1"]
