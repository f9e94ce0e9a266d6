"""What a job writes in its snapshot comes back. The job's own script runs, with the real find, cksum and tar."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuyard
from gpuyard.cli import main
from gpuyard.client.backup.gather import gather
from gpuyard.client.client import Client
from gpuyard.core.run import Code, Earlier, Job, Run, Target
from gpuyard.target import snapshot_writes
from tests.support import stand_in_slurm
from tests.support.messages import logged
from tests.support.minio import installed
from tests.unit.jobs.test_code import content, write
from tests.unit.jobs.test_fetch import RepliesOnly

TRAIN = """set -e
mkdir -p outputs __pycache__ .venv "$GPUYARD_OUTPUT/both"
echo model > outputs/model.pt; ln -s model.pt outputs/latest; ln -s /etc data
touch -r edited stamp; printf new > edited; touch -r stamp edited; rm stamp
touch same; rm removed
echo x > __pycache__/x.pyc; echo x > .venv/x
echo snapshot > clash; echo output > "$GPUYARD_OUTPUT/clash"
echo snapshot > both; echo output > "$GPUYARD_OUTPUT/both/file"
"""
FETCHED = {
    **{"outputs/model.pt": "model\n", "outputs/latest": "model\n", "edited": "new"},
    **{"clash": "output\n", ".snapshot/clash": "snapshot\n", "both/file": "output\n", ".snapshot/both": "snapshot\n"},
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    stand_in_slurm.install(tmp_path, monkeypatch)
    write(tmp_path / "project", {"edited": "old", "same": "1", "removed": "", "sub dir/kept": "2"})
    (tmp_path / "project/link").symlink_to("same")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def ran(project, script, client=None, **fields):
    job = Job("a", ("sh", "-c", script), code=Code(str(project)))
    record = (client or Client()).submit(Run("r", (job,), **fields), Target(host="login"))
    assert stand_in_slurm.run_task(record) == ""
    return record


@pytest.mark.parametrize("transport", [None, RepliesOnly()], ids=["stream", "parts"])
def test_new_and_changed_files_come_with_the_output_however_often_it_is_fetched(project, tmp_path, transport):
    said = logged()
    client = Client(transport=transport)
    record = ran(project, TRAIN, client)

    for _ in range(2):
        client.fetch(record, "a", tmp_path / "here")

    assert content(tmp_path / "here") == FETCHED and not said
    assert sorted(os.listdir(tmp_path / "here")) == [".snapshot", "both", "clash", "edited", "outputs"]


def test_a_backup_has_them_and_its_checksums_agree(project, tmp_path):
    assert gather(Client(), ran(project, TRAIN), tmp_path / "backup").all == []
    assert content(tmp_path / "backup") == FETCHED | {".gpuyard/logs/a/output.log": ""}


def test_a_run_that_continues_brings_what_the_earlier_one_wrote_but_not_its_code(project, tmp_path):
    first = ran(project, "echo 1 > first")
    (project / "same").unlink()

    Client().fetch(ran(project, "echo 2 > second", continues=Earlier(first.work, "a")), "a", tmp_path / "here")

    assert content(tmp_path / "here") == {"first": "1\n", "second": "2\n"}


def test_the_code_of_a_run_without_checksums_replaces_none_of_the_users_files(project):
    record = ran(project, 'echo 1 > model; echo 2 > "$GPUYARD_OUTPUT/score"')
    stored = record.folder / "run.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"format": 2}))
    shutil.rmtree(Path(record.work, "cksums"))
    (project / "edited").write_text("a week's work")

    gpuyard.attach(record.id).fetch(project)

    wanted = {"edited": "a week's work", "score": "2\n", ".snapshot/edited": "old", ".snapshot/model": "1\n"}
    assert wanted.items() <= content(project).items()


def test_what_pods_have_saved_is_placed_and_none_replaces_another(project, tmp_path):
    record = ran(project, 'echo theirs > "$GPUYARD_OUTPUT/.snapshot"')
    saved = Path(record.work, "results/a", snapshot_writes.WRITTEN)
    write(saved, {"a.0/model": "0", "a.1/model": "1", "a.1/only": "2"})
    (saved / "a.0/up").symlink_to("../../model")
    said = logged()

    Client().fetch(record, "a", tmp_path / "here")

    aside = {".snapshot-2/a.0/model": "0", ".snapshot-2/a.1/model": "1"}
    assert content(tmp_path / "here") == {".snapshot": "theirs\n", "only": "2", **aside}
    assert "'up' was not fetched" in said[0] and not os.path.lexists(tmp_path / "here/up")


def test_an_experiment_keeps_its_data_there_but_a_killed_trials_files_come(project, tmp_path):
    trial = ".gpuyard/tasks/3"
    record = ran(project, f"touch data; mkdir -p {trial}; cp same {trial}; echo 3 > {trial}/model", kind="experiment")

    Client().fetch(record, "a", tmp_path / "here")

    assert content(tmp_path / "here") == {".snapshot/tasks/3/model": "3\n"}


def test_a_file_that_cannot_be_read_is_an_error_and_the_rest_still_comes(project, tmp_path):
    record = ran(project, "echo 1 > new")
    (tmp_path / "bin/cksum").write_text("#!/bin/sh\necho 'cksum: ./same: Input/output error' >&2; exit 1")
    (tmp_path / "bin/cksum").chmod(0o755)

    with pytest.raises(GpuyardError, match=r"wrote in its snapshot: cksum: \./same: Input/output error"):
        Client().fetch(record, "a", tmp_path / "here")

    assert content(tmp_path / "here") == {"new": "1\n"}


def test_fetching_nothing_fails_and_leaves_no_folder(project):
    record = ran(project, 'mkdir empty "$GPUYARD_OUTPUT/empty"; rmdir "$GPUYARD_OUTPUT/empty"')

    done = CliRunner().invoke(main, ["fetch", record.id])

    assert (done.exit_code, done.stdout) == (1, "") and "nothing to fetch" in done.stderr
    assert not (project / record.id).exists()
    with pytest.raises(GpuyardError, match="nothing to fetch"):
        gpuyard.attach(record.id).fetch("here")


def test_a_fetched_folder_is_not_in_the_next_snapshot(project):
    first = ran(project, "echo 1 > model")
    assert CliRunner().invoke(main, ["fetch", first.id]).stdout == f"{first.id}\n"

    assert (project / first.id / "model").exists()
    assert not Path(ran(project, "true").work, "code/a", first.id).exists()


_NAMES = st.text(" \n\t\\'\"$*-%é\udcffab1", min_size=1, max_size=4)


@pytest.mark.parametrize("tools", ["own", "busybox"])
@settings(max_examples=12)
@given(st.dictionaries(_NAMES, st.sampled_from(["same", "changed", "new"]), max_size=8))
def test_any_name_is_told_and_saved(tools, fates):
    with tempfile.TemporaryDirectory() as name:
        code, sums, saved, programs = (Path(name, each) for each in ("code", "sums", "saved", "bin"))
        code.mkdir()
        env = dict(os.environ)
        if tools == "busybox":
            programs.mkdir()
            subprocess.run([installed("busybox", ".", "kubernetes"), "--install", "-s", programs], check=True)
            env["PATH"] = str(programs)
        write(code, {path: "old" for path, fate in fates.items() if fate != "new"})
        sums.write_bytes(subprocess.check_output(snapshot_writes.command("list", str(code)), shell=True, env=env))
        write(code, written := {path: "new" for path, fate in fates.items() if fate != "same"})

        subprocess.run(snapshot_writes.command("save", *map(str, (code, sums, saved))), shell=True, check=True, env=env)

        assert content(saved) == {path: "old" for path in fates if "\n" in path} | written
