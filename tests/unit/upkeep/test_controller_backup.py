import contextlib
import hashlib
import io
import os
import stat
import tarfile
import time
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.controller_backup import census, restoring, saving
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.survey import Survey
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.controller_backup import archive
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.controller_backup.decide import Seen, decide

GROUPS = {"slurm_controller": ["head"], "slurm_database": ["db"], "slurm_compute": ["n1"]}
JOBS = {
    "5": {"label": "5 (train, of ada)", "runs": True, "array": False},
    "6": {"label": "6 (test, of ada)", "runs": False, "array": False},
    "7": {"label": "7_[1-9] (sweep, of ben)", "runs": False, "array": True},
}
SAVED = {
    "controller": {"cluster": "lab", "slurm": "24.11.5", "jobs": JOBS, "next_id": 8},
    "database": {"slurm": "24.11.5"},
}


def decided(head=(), db=(), n1=(), offered="24.11.7", cluster="lab", without="", replace=False, lose=False):
    node = Survey("n1", key="k", units={"slurmd": ["active"]}, cluster_name=cluster, slurm_ids=[7, 7])
    seen = {
        "head": Seen(Survey("head", offered_version=offered), {"has_state": False, **dict(head)}),
        "db": Seen(Survey("db"), {"last_id": None, **dict(db)}),
        "n1": Seen(node, {"running": ["5"], **dict(n1)}),
    }
    seen.pop(without, None)
    return decide(SAVED, GROUPS, seen, replace, lose)


def test_bare_hosts_get_both_parts_and_the_nodes_key_and_ids():
    decision = decided()

    assert decision.parts == {"controller": "head", "database": "db"}
    assert (decision.key_source, decision.key_from_backup, decision.slurm_ids) == ("n1", False, [7, 7])
    assert not (decision.warnings or decision.hold or decision.ended)


def test_a_part_that_survived_stays_and_its_ids_are_not_given_again():
    decision = decided(db={"last_id": 900_000})

    assert decision.parts == {"controller": "head"} and decision.first_id > 900_000
    assert decided(head={"has_state": True}).parts == {"database": "db"}
    assert len(decided(head={"has_state": True}, db={"last_id": 1}, replace=True).parts) == 2


@pytest.mark.parametrize(
    ("situation", "words"),
    [
        ({"head": {"has_state": True}, "db": {"last_id": 1}}, "gpuyard_restore_replace"),
        ({"offered": "22.05.8"}, "of Slurm 24.11, and this host has or would get 22.05"),
        ({"cluster": "other"}, "n1 of another"),
        ({"n1": {"served": True}}, "Another slurmctld"),
        ({"n1": {"running": ["5", "6", "9"]}}, r"not know: 6 \(test, of ada\) on n1; 9 on n1"),
        ({"without": "n1"}, "n1 could not be asked"),
        ({"without": "db"}, "db has to be in reach"),
        ({"head": {"has_state": True, "queue": {"9": {**JOBS["6"], "label": "9"}}}, "replace": True}, "queue: 9"),
    ],
)
def test_a_restore_that_would_do_harm_is_refused(situation, words):
    with pytest.raises(GpuyardError, match=words):
        decided(**situation)


def test_jobs_that_ran_since_are_not_run_again():
    assert (decision := decided(n1={"running": [], "ran": ["6"]})).hold == ["6"] and decision.ended == ["5"]
    assert decided(n1={"ran": ["12"]}).hold == ["7"]
    assert not decided(n1={"running": [], "present": ["5"]}).ended
    assert "9 on n1" in decided(n1={"running": ["5", "9"]}, lose=True).warnings[0]


@pytest.fixture
def backup(tmp_path):
    (tmp_path / "draft").mkdir()
    (tmp_path / "draft/controller.tar.gz").write_bytes(b"state" * 999)
    parts = {"controller": {"sha256": hashlib.sha256(b"state" * 999).hexdigest()}}
    archive.write(tmp_path / "draft", parts, tmp_path / "backup.tar")
    assert archive.verified(tmp_path / "backup.tar") == parts
    assert stat.S_IMODE((tmp_path / "backup.tar").stat().st_mode) == 0o600
    return tmp_path / "backup.tar"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data.replace(b"state", b"stale", 1), "does not match its checksum"),
        (lambda data: data[:6000], "is damaged"),
        (lambda data: b"", "not a file that backup.yml made"),
        (lambda data: data.replace(b'"format": 1', b'"format": 2'), "newer gpuyard"),
    ],
)
def test_a_bad_archive_is_refused(backup, change, words):
    backup.write_bytes(change(backup.read_bytes()))

    with pytest.raises(GpuyardError, match=words):
        archive.verified(backup)


def test_a_part_that_arrived_damaged_leaves_no_backup(tmp_path):
    (tmp_path / "controller.tar.gz").write_bytes(b"half")

    with pytest.raises(GpuyardError, match="checksum"):
        archive.write(tmp_path, {"controller": {"sha256": "0"}}, tmp_path / "backup.tar")
    assert not (tmp_path / "backup.tar").exists()


def test_nothing_is_unpacked_outside(tmp_path):
    with tarfile.open(tmp_path / "part.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../outside"), io.BytesIO())

    with pytest.raises(GpuyardError, match="leads outside"):
        restoring.unpack(tmp_path / "part.tar", tmp_path / "new")


def test_state_that_is_saved_during_the_copy_is_copied_again(tmp_path, monkeypatch):
    state, copy = tmp_path / "state", saving.shutil.copy2
    (state / "hash.5/job.5").mkdir(parents=True)
    for name in ("job_state", "node_state", "hash.5/job.5/script"):
        (state / name).write_text("old")

    def copy_then_save(source, destination):
        copy(source, destination)
        for name in ("job_state", "node_state") if (state / "job_state").read_text() == "old" else ():
            (state / name).write_text("newer")

    monkeypatch.setattr(saving.shutil, "copy2", copy_then_save)
    monkeypatch.setattr(saving.time, "sleep", lambda _: None)
    saving.copy_state(state, tmp_path / "copy")

    texts = [(tmp_path / "copy" / name).read_text() for name in ("job_state", "node_state", "hash.5/job.5/script")]
    assert texts == ["newer", "newer", "old"]


def test_the_first_start_can_start_no_job():
    conf = "slurmctldport = 6817\nPartitionName=a \\\n Nodes=ALL state=UP # all\nPartitionName=b\n"

    quiet = restoring.quiet_conf(conf, {"SlurmctldPort": 9})

    assert load({"slurm.conf": quiet}).settings["slurmctldport"] == "9" and "6817" not in quiet
    assert [line.split()[1:] for line in quiet.splitlines()[:2]] == [["Nodes=ALL", "State=DOWN"], ["State=DOWN"]]


def test_a_nodes_log_gives_the_jobs_since_a_moment():
    lines = [
        "[2026-03-01T10:00:00.145] [2.batch] done with step",
        "[2026-03-01T12:00:00.000] Launching batch job 3 for UID 1000",
        "[2026-03-01T12:00:01.000] [4.0] done with job",
        "[2026-03-01T12:00:02.000] slurmd version 24.11.5 started",
    ]

    assert census.jobs_in_log(lines, time.mktime((2026, 3, 1, 11, 0, 0, 0, 0, -1))) == {"3", "4"}


def test_a_step_that_only_waits_to_report_its_end_is_not_at_work(tmp_path):
    titles = ["slurmstepd: [5.batch]", "python", "slurmstepd: [6.batch]", "slurmstepd: [6.extern]", "sleep"]
    for pid, (title, parent) in enumerate(zip(titles, [1, 10, 1, 1, 13], strict=True), 10):
        (tmp_path / str(pid)).mkdir()
        (tmp_path / f"{pid}/cmdline").write_text(title)
        (tmp_path / f"{pid}/stat").write_text(f"{pid} (a) b) S {parent} 0")

    assert census.jobs_on_node(tmp_path) == ({"5", "6"}, {"5"})


def test_a_job_that_was_submitted_during_the_backup_is_not_run_again():
    """The state is copied some seconds after the queue is listed, so it has such a job as pending."""
    assert "4" in decided(n1={"ran": ["4"]}).hold


@pytest.fixture
def controller(tmp_path, monkeypatch):
    """Back up a controller whose slurm.conf is as given, and return the folder that the backup unpacks to."""
    for name in ("etc", "records", "state", "out"):
        (tmp_path / name).mkdir()
    for name in ("munge.key", "state/job_state", "records/fair-use.json", "records/users.json"):
        (tmp_path / name).write_text("x")
    good = f"ClusterName=lab\nStateSaveLocation={tmp_path}/state\nNodeName=n1\nNodeName=n2\n"
    monkeypatch.setattr(saving.files, "CONF_DIR", tmp_path / "etc")
    monkeypatch.setattr(saving.files, "STATE_DIR", tmp_path / "records")
    monkeypatch.setattr(saving.munge_key, "KEY", tmp_path / "munge.key")
    monkeypatch.setattr(saving.daemon, "client", lambda _: contextlib.nullcontext({}))
    monkeypatch.setattr(census, "output_of", lambda *_, **__: "")
    monkeypatch.setattr(census.squeue, "output_of", lambda *_, **__: "")
    monkeypatch.setattr(saving, "_SAVE_LAG_S", 0)
    saving.store.save(saving.store.Stored(good={"slurm.conf": good}))

    def back_up(edit=str):
        (tmp_path / "etc/slurm.conf").write_text(edit(good))
        saving.save(tmp_path / "out/controller")
        restoring.unpack(tmp_path / "out/controller", tmp_path / "new")
        return tmp_path / "new"

    return back_up


@pytest.mark.parametrize(("line", "nodes"), [("", ["n1", "n2"]), ("NodeName=n2\nNodeName=n3\n", ["n1", "n2", "n3"])])
def test_a_hand_edit_that_would_cost_jobs_is_not_what_a_restore_starts_on(controller, line, nodes):
    new = controller(lambda conf: conf.replace("NodeName=n2\n", line))

    assert list(load({"slurm.conf": (new / "etc/slurm.conf").read_text()}).nodes) == nodes


def test_records_of_what_was_done_to_the_old_machine_are_not_carried(controller):
    assert sorted(os.listdir(controller() / "gpuyard")) == ["cluster.json", "fair-use.json"]


@pytest.mark.parametrize("failing", ["node_state", "hash.5"])
def test_a_state_that_is_half_in_place_does_not_pass_for_a_queue(tmp_path, monkeypatch, failing):
    (tmp_path / "new/hash.5").mkdir(parents=True)
    for name in ("job_state", "node_state"):
        (tmp_path / "new" / name).touch()
    real = restoring.output_of

    def on_a_full_disk(argv, timeout):
        return real(["false"] if argv[-2].endswith(failing) else argv)

    monkeypatch.setattr(restoring, "output_of", on_a_full_disk)
    monkeypatch.setattr(Path, "iterdir", lambda path: iter(sorted(path.glob("*"), key=lambda p: p.name != "job_state")))
    with pytest.raises(GpuyardError):
        restoring._replace_state(tmp_path / "new", tmp_path / "state", tmp_path / "kept")

    assert not (tmp_path / "state/job_state").exists()
