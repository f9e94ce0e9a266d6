"""Sync and retrieve through a GCS emulator and a real MinIO."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.buckets import Missing, open_store, read
from tests.support.backups import Machine, output_of, tree
from tests.support.gcs import NO_CALL_OUTS, Gcs, running_gcs
from tests.support.minio import KEY, SECRET, free_port, running_minio, wait_for


@pytest.fixture(scope="module", params=["gs", "s3"])
def url(request, tmp_path_factory):
    folder, is_gcs = tmp_path_factory.mktemp("server"), request.param == "gs"
    with (running_gcs if is_gcs else running_minio)(folder) as server, pytest.MonkeyPatch.context() as patch:
        variables = server.environment if is_gcs else _for_minio(server)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield server.bucket() if is_gcs else f"s3://{server.bucket({}).name}"


def _for_minio(minio):
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": ""}
    files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    return {"AWS_ENDPOINT_URL_S3": minio.access.endpoint, **keys, **files, **NO_CALL_OUTS}


def test_a_store_keeps_small_files_and_those_of_several_parts(url, tmp_path):
    store, large = open_store(f"{url}/plain"), os.urandom(17 << 20)
    (tmp_path / "large").write_bytes(large)

    store.put("a b+é/c", b"hello")
    store.put("empty", b"")
    store.put("large", tmp_path / "large")

    assert store.list() == {"a b+é/c": 5, "empty": 0, "large": len(large)}
    assert (read(store, "empty"), read(store, "large") == large) == (b"", True)
    assert [b"".join(store.get("a b+é/c", offset)) for offset in (0, 2, 5)] == [b"hello", b"llo", b""]
    store.delete("large")
    store.delete("large")
    assert (store.size("large"), store.size("emp"), store.size("empty")) == (None, None, 0)
    with pytest.raises(Missing):
        read(store, "large")
    with pytest.raises(GpuyardError, match=r"not exist|NoSuchBucket"):
        open_store(f"{url}-absent").list()


def test_two_machines_sync_at_once_and_a_third_retrieves_from_both(url, tmp_path):
    *machines, new = (Machine(tmp_path / name, f"{url}/team") for name in ("a", "b", "new"))
    records = [machine.finished(labels={"machine": machine.folder.name}) for machine in machines for _ in range(2)]
    wanted = {record.id: tree(output_of(record)) for record in records}

    command = [Path(sys.executable).with_name("gpuyard"), "sync"]
    running = [subprocess.Popen(command, env=os.environ | machine.environment) for machine in machines]
    assert [each.wait(120) for each in running] == [0, 0]
    for machine in machines:
        machine("sync")
        assert set(machine.records.ids()) == set(wanted)
    again = machine.json("sync")
    assert (again["sent"], again["received"], again["stored"]) == ([], [], {})
    for machine in machines:
        shutil.rmtree(machine.folder)

    new("retrieve", "--all-new", "-o", tmp_path / "out")

    assert {folder.name: tree(folder) for folder in (tmp_path / "out").iterdir()} == wanted


def test_a_bucket_that_is_down_costs_a_submission_one_warning(tmp_path, monkeypatch):
    for name, value in Gcs(free_port()).environment.items():
        monkeypatch.setenv(name, value)
    machine = Machine(tmp_path / "a", "gs://down", ("use_protocol_sync", "use_results_storage"))

    said = machine("submit", "--backend", "local", "--wait", "--", "true").stderr

    assert said.count("Warning: the backup is not up to date") == 1


def test_a_bad_key_file_is_named_and_not_quoted(tmp_path, monkeypatch):
    for name, value in {**NO_CALL_OUTS, "STORAGE_EMULATOR_HOST": "", "GOOGLE_APPLICATION_CREDENTIALS": ""}.items():
        monkeypatch.setenv(name, value)
    (key := tmp_path / "key.json").write_text('{"type": "service_account", "private_key": "planted"}')

    with pytest.raises(GpuyardError, match=r"key\.json is not a key file") as error:
        open_store("gs://bucket", key).list()

    assert "planted" not in str(error.value)


@pytest.mark.slow
def test_a_killed_retrieve_leaves_nothing_and_deletes_nothing(tmp_path):
    machine, out = Machine(tmp_path / "a", tmp_path / "bucket"), tmp_path / "out"
    record = machine.finished()
    out.mkdir()
    (out / "notes").write_text("mine")
    # This tar stalls the transfer for as long as the file "stalled" is there.
    stalled = tmp_path / "stalled"
    (tmp_path / "tar").write_text(f'#!/bin/sh\n: > "{stalled}"\nwhile [ -e "{stalled}" ]; do sleep 0.1; done')
    (tmp_path / "tar").chmod(0o755)
    variables = os.environ | machine.environment | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    command = [Path(sys.executable).with_name("gpuyard"), "retrieve", record.id, "-o", out]
    with subprocess.Popen(command, env=variables) as process:
        try:
            wait_for(stalled.exists)
            assert len(os.listdir(out)) == 2
        finally:
            process.kill()
            stalled.unlink(missing_ok=True)

    wait_for(lambda: os.listdir(out) == ["notes"])
    machine("retrieve", record.id, "-o", out)
    assert tree(out) == {**tree(output_of(record)), "notes": (b"mine", False)}


def test_a_submission_backs_itself_up_and_offline_only_warns_once(tmp_path):
    desktop = Machine(tmp_path / "desktop", bucket := tmp_path / "bucket")
    both = ("use_protocol_sync", "use_results_storage")
    online, offline = Machine(tmp_path / "a", bucket, both), Machine(tmp_path / "b", tmp_path / "not/mounted", both)
    job = ("submit", "--backend", "local", "--wait", "--", "sh", "-c", 'echo 7 > "$GPUYARD_OUTPUT/n"; echo said')

    online(*job)
    assert offline(*job).stderr.count("Warning: the backup") == 1

    desktop("retrieve", next(online.records.ids()), "--from", "bucket", "-o", tmp_path / "out")
    assert (tmp_path / "out/n").read_text() == "7\n"
    assert "said" in next((tmp_path / "out/.gpuyard/logs").glob("*/output.log")).read_text()


def test_a_running_job_is_neither_stored_nor_retrieved(tmp_path):
    laptop = Machine(tmp_path / "laptop", tmp_path / "bucket")
    run_id = laptop("submit", "--backend", "local", "--", "sleep", "100").stdout.strip()
    try:
        assert "still" in laptop.json("sync")["not_stored"][run_id]
        assert "gpuyard fetch" in laptop("retrieve", run_id, "-o", tmp_path / "out", code=1).stderr
    finally:
        laptop("cancel", run_id)
