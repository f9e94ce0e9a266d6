import json
import shutil
import sys
import zipfile

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard import buckets
from gpuyard.buckets.folder import Folder
from gpuyard.client.backup import bucket as layout
from gpuyard.client.backup.secrecy import Secrets
from tests.support.backups import Machine, tree


def test_two_machines_end_with_all_records_and_then_transfer_nothing(laptop, desktop, bucket):
    first, second = laptop.finished(), desktop.finished()

    for machine in (laptop, desktop, laptop):
        machine("sync")

    assert set(laptop.records.ids()) == set(desktop.records.ids()) == {first.id, second.id}
    assert laptop.records.load(second.id).events() == second.events()
    (made,) = layout.stored(first)
    assert layout.sha256(bucket / made.name) == made.hash
    again = desktop.json("sync")
    assert (again["sent"], again["received"], again["stored"]) == ([], [], {})


def test_bad_objects_are_named_and_skipped_and_the_rest_arrives(laptop, desktop, bucket):
    good, cut, newer, misnamed = (laptop.finished() for _ in range(4))
    (laptop.folder / "config.toml").write_text("")
    laptop("sync", "--to", bucket)
    records = bucket / "records"
    (records / cut.id / "run.json").write_text('{"format": 2, "ru')
    (records / newer.id / "run.json").write_text('{"format": 99}')
    path = records / misnamed.id / "run.json"
    path.write_text(path.read_text().replace('"main"', '"../main"'))
    (records / good.id / "events/1-a.json").write_text('{"format": 2, "kind": "ended", "tasks": [1]}')
    (records / good.id / "notes.txt").write_text("")

    problems = "\n".join(desktop.json("sync", code=1)["problems"])

    for words in (cut.id, misnamed.id, "format 99", "1-a.json", "notes.txt"):
        assert words in problems
    assert list(desktop.records.ids()) == [good.id]
    assert "succeeded" in desktop("list").stdout
    assert cut.id in laptop("sync", "--to", bucket, code=1).stderr
    assert laptop.records.load(cut.id).run == cut.run


def test_another_machines_local_run_gets_no_end_here(laptop, desktop):
    record = laptop.finished(ended=False, labels={"machine": "elsewhere"})
    shutil.rmtree(record.work)
    laptop("sync")

    assert "elsewhere" in desktop.json("sync")["not_stored"][record.id]
    assert desktop.records.load(record.id).events() == []


def test_a_dry_run_writes_nothing_and_needs_no_bucket(laptop, bucket):
    record = laptop.finished()
    before = tree(laptop.folder)

    assert f"Would store the results of {record.id}" in laptop("sync", "--dry-run").stdout
    assert "Assumed: the bucket is empty" in laptop("sync", "--dry-run", "--to", bucket / "not/mounted").stdout
    assert not bucket.exists()
    assert tree(laptop.folder) == before


def test_an_upload_that_arrives_damaged_is_not_recorded_and_is_made_again(laptop, monkeypatch):
    record, put = laptop.finished(), Folder.put
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "put", lambda s, n, c: put(s, n, c if isinstance(c, bytes) else bytes(c.stat().st_size)))
        assert "does not read back" in laptop("sync", code=1).stderr
    assert layout.stored(record) == []

    assert list(laptop.json("sync")["stored"]) == [record.id]


def test_no_secret_reaches_the_bucket(laptop, bucket, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "planted-4711")
    files = {"env.txt": b"a planted-4711 b", "state.bin": b"\0planted-4711", ".env": b"X=1", "ok": b"fine"}
    record = laptop.finished(files, environment={"HF_TOKEN": "planted-é-0815", "LR": "0.1"})

    said = laptop("sync").stderr

    with zipfile.ZipFile(bucket / layout.stored(record)[0].name) as zipped:
        kept = {name: zipped.read(name) for name in zipped.namelist() if not name.startswith(".gpuyard")}
    assert kept == {"env.txt": b"a ************ b", "ok": b"fine"}
    assert all(name in said for name in ("env.txt", "state.bin", ".env"))
    assert "planted-4711" not in said
    sent = bucket / "records" / record.id / "run.json"
    assert json.loads(sent.read_text())["run"]["jobs"][0]["environment"] == {"HF_TOKEN": "*" * 15, "LR": "0.1"}
    assert sent.stat().st_size == (record.folder / "run.json").stat().st_size


@settings(max_examples=40)
@given(st.lists(st.sampled_from([b"abcabc", b"abc", b"bcabcx", b"x", b" "])), st.integers(1, 9))
def test_a_mask_does_not_depend_on_where_chunks_end(parts, size):
    secrets, text = Secrets(["abcabc", "bcabcx"]), b"".join(parts)

    masked = b"".join(secrets.masked(text[start : start + size] for start in range(0, len(text), size)))

    assert masked == b"".join(secrets.masked([text]))
    assert len(masked) == len(text)
    assert not secrets.is_in(masked)


def test_a_fetched_copy_stands_in_for_a_purged_target_and_is_not_called_final(laptop, desktop, tmp_path):
    fetched = tmp_path / "fetched"
    record, lost = laptop.finished(labels={"results_dir": str(fetched)}), laptop.finished()
    fetched.mkdir()
    (fetched / "run_id").write_text(record.id)
    (fetched / "ranking.json").write_text("{}")
    shutil.rmtree(laptop.folder / "home/work")

    outcome = laptop.json("sync")

    assert (list(outcome["stored"]), list(outcome["not_stored"])) == ([record.id], [lost.id])
    assert desktop.json("retrieve", record.id, code=1)["final"] is False
    assert laptop.json("sync")["stored"] == {}


def test_mle_toolboxs_protocol_and_zips_are_read_and_left_untouched(tmp_path, bucket):
    machine, e_hash = Machine(tmp_path / "new", bucket, more='[gcp]\nprotocol_fname = "mle.db"'), "5e" * 16
    (bucket / "experiments").mkdir(parents=True)
    entry = {"e-hash": e_hash, "job_status": "completed", "start_time": "01/02/22 10:00", "purpose": "old"}
    (bucket / "mle.db").write_text(protocol := json.dumps({"2": entry}))
    with zipfile.ZipFile(bucket / f"experiments/{e_hash}.zip", "w") as zipped:
        zipped.writestr("logs/a.txt", "old")
        zipped.writestr("../outside.txt", "")

    assert len(machine.json("sync")["imported"]) == 1
    assert "outside.txt" in machine("retrieve", "-e_id", "2", "-dir_name", "one").stderr
    machine("retrieve", e_hash, "-o", "two")

    assert tree(tmp_path / "one") == tree(tmp_path / "two") == {"logs": None, "logs/a.txt": (b"old", False)}
    assert not list(tmp_path.rglob("outside.txt"))
    assert (bucket / "mle.db").read_text() == protocol
    assert machine.json("sync")["sent"] == []


@pytest.mark.parametrize("url", ["", "gs://", "gs:/bucket", "ftp://user:hidden@host/x", "s3://bucket/../x"])
def test_what_is_no_store_is_refused(url):
    with pytest.raises(GpuyardError, match="Give gs://BUCKET") as error:
        buckets.open_store(url)
    assert "hidden" not in str(error.value)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, f"{buckets.__name__}.gcs", None)
    with pytest.raises(GpuyardError, match=r"pip install 'gpuyard\[gcs\]'"):
        buckets.open_store("gs://bucket")
