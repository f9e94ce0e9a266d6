import errno
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from gpuyard.client.backup import archive
from gpuyard.client.backup.bucket import stored
from gpuyard.client.backup.secrecy import Secrets
from gpuyard.core.run import Artifact
from gpuyard.target import extract, work_folder
from tests.support.backups import output_of, tree
from tests.support.messages import without_warnings

ODD = ["a b", "-rf", "new\nline", "back\\slash", "é/日本", os.fsdecode(b"latin-\xe9"), "x" * 200, "$(y)'"]


@pytest.mark.parametrize("source", ["bucket", "cluster"])
def test_a_new_machine_gets_links_modes_odd_names_and_empty_folders(laptop, desktop, tmp_path, source):
    record = laptop.finished({name: os.fsencode(name) for name in ODD} | {"run.sh": b""})
    (output_of(record) / "run.sh").chmod(0o755)
    (output_of(record) / "empty").mkdir()
    (output_of(record) / "latest").symlink_to("é")
    laptop("sync")

    got = desktop.json("retrieve", stored(record)[0].hash[:8], "--from", source)

    assert (got["id"], got["source"], got["final"]) == (record.id, source, True)
    assert tree(tmp_path / record.id) == tree(output_of(record))
    assert (tmp_path / record.id / ".gpuyard/logs/main/output.log").read_text() == "the log\n"


def test_a_damaged_zip_is_refused_and_the_cluster_stands_in(laptop, bucket, tmp_path):
    record = laptop.finished()
    laptop("sync")
    with (bucket / stored(record)[0].name).open("ab") as file:
        file.write(b"!")

    assert "damaged" in laptop("retrieve", record.id, "--from", "bucket", code=1).stderr
    assert sorted(os.listdir(tmp_path)) == ["bucket", "laptop"]
    assert laptop.json("retrieve", record.id)["source"] == "cluster"
    assert "damaged" in laptop("sync", code=1).stderr
    assert laptop.json("retrieve", record.id)["source"] == "bucket"


def test_what_changes_on_the_way_from_the_cluster_is_noticed(laptop, tmp_path, monkeypatch):
    record, output = laptop.finished({"n": b"accuracy 0.91"}), work_folder.output
    monkeypatch.setattr(work_folder, "output", lambda *given: [b"".join(output(*given)).replace(b"0.91", b"0.19")])

    assert "checksums" in laptop("retrieve", record.id, "-local", code=1).stderr
    assert not (tmp_path / record.id).exists()


def test_an_existing_folder_only_gains(laptop, tmp_path, monkeypatch):
    record, out = laptop.finished({"a": b"1", "b": b"2"}), tmp_path / "out"
    out.mkdir()
    (out / "a").write_text("mine")
    (out / "notes").write_text("mine")
    before = tree(out)

    assert "'a'" in laptop("retrieve", record.id, "-o", out, code=1).stderr
    with monkeypatch.context() as patch:
        patch.setattr(extract, "_write", _full_disk)
        assert "No space" in laptop("retrieve", record.id, "-o", out, code=1).stderr
    assert tree(out) == before

    (out / "a").write_text("1")
    laptop("retrieve", record.id, "-o", out)
    assert sorted(tree(out)) == ["a", "b", "notes"]


def _full_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_all_new_takes_each_run_once_and_a_zip_needs_no_record(laptop, desktop, bucket, tmp_path):
    records = [laptop.finished(), laptop.finished()]
    laptop("sync")

    assert len(desktop.json("retrieve", "-all_new", "-o", "all")["retrieved"]) == 2
    assert desktop.json("retrieve", "--all-new")["retrieved"] == []
    assert sorted(os.listdir(tmp_path / "all")) == sorted(record.id for record in records)

    shutil.rmtree(bucket / "records")
    shutil.rmtree(desktop.folder / "home")
    assert desktop.json("retrieve", stored(records[0])[0].hash)["id"] is None
    assert "no run or hash" in desktop("retrieve", "abcdef012", code=1).stderr


def test_the_same_files_give_the_same_zip_also_as_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    (folder := tmp_path / "in").mkdir()
    (folder / "large").write_bytes(os.urandom(1000))
    for name in ("1.zip", "2.zip"):
        archive.pack(folder, tmp_path / name, "id", True, Secrets([]))

    assert without_warnings(archive.unpack)(tmp_path / "1.zip", tmp_path / "out", "1.zip")
    assert tree(tmp_path / "out") == tree(folder)
    assert (tmp_path / "1.zip").read_bytes() == (tmp_path / "2.zip").read_bytes()
    assert b"PK\x06\x06" in (tmp_path / "1.zip").read_bytes()


def test_artifacts_come_along_also_from_a_target_whose_sha256sum_is_plain(laptop, tmp_path, monkeypatch):
    record = laptop.finished(dict.fromkeys(ODD, b"1"), outputs=tuple(Artifact(name, "/x") for name in ("a", "b")))
    for name in ("a/a/weights", "a/.entries", "b/b.tar.gz"):
        (path := Path(record.work, "artifacts", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("2\n")
    (plain := tmp_path / "sha256sum").write_text(f'#!/bin/sh\n[ "$1" != -z ] && exec {shutil.which("sha256sum")} "$@"')
    plain.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    laptop("retrieve", record.id, "-o", "out")

    assert tree(tmp_path / "out") == tree(output_of(record))
    assert sorted(tree(tmp_path / "out/.gpuyard/artifacts")) == ["a", "a/weights", "b.tar.gz"]
