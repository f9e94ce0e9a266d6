"""What is not whole is never called so, and the best copy is the one that comes back."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from gpuyard.client import backup
from gpuyard.client.backup.bucket import stored
from gpuyard.client.client import Client
from gpuyard.config.settings import Backup, Settings
from gpuyard.core.run import Artifact
from tests.support.backups import Machine, output_of, tree
from tests.support.messages import logged


def purge(record):
    """As a site's clean-up does, which leaves the folders."""
    for path in list(Path(record.work).rglob("*")):
        if path.is_file():
            path.unlink()


def test_what_a_zip_lacks_for_a_secrets_sake_comes_from_the_cluster(laptop, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "planted-4711")
    record = laptop.finished({"model.pt": b"\0weights planted-4711", "n": b"1"})
    laptop("sync")

    assert laptop.json("retrieve", record.id, "--from", "bucket", "-o", "part", code=1)["final"] is False
    assert laptop.json("retrieve", record.id)["source"] == "cluster"
    assert tree(tmp_path / record.id) == tree(output_of(record))


def test_a_purged_work_folder_is_not_called_whole(laptop):
    purge(record := laptop.finished())

    assert "purge" in laptop("retrieve", record.id, code=1).stderr
    assert "purge" in laptop("sync").stderr
    assert not any(each.final for each in stored(record))


@pytest.mark.parametrize("left", [(), ("a/a/one", "a/.entries")])
def test_an_artifact_that_has_lost_files_is_not_called_whole(laptop, left):
    record = laptop.finished(image="image", outputs=(Artifact("a", "/x"),))
    for name in left:
        (path := Path(record.work, "artifacts", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("3\n")

    assert 'artifact "a"' in laptop("retrieve", record.id, code=1).stderr


def test_a_fetched_copy_beats_what_a_purge_has_left_now_and_later(laptop, tmp_path):
    (fetched := tmp_path / "fetched").mkdir()
    purge(record := laptop.finished(labels={"results_dir": str(fetched)}))
    for name, text in {"run_id": record.id, "ranking.json": "{}", "model.txt": "".join(map(str, range(999)))}.items():
        (fetched / name).write_text(text)
    laptop("sync")
    expected = tree(fetched)
    shutil.rmtree(fetched)
    laptop("sync")

    laptop("retrieve", record.id, code=1)

    assert tree(tmp_path / record.id) == expected


@pytest.mark.parametrize("trouble", ["a stray file", "a disk that is not mounted"])
def test_trouble_at_the_submission_does_not_cost_the_results_their_backup(laptop, tmp_path, trouble):
    bucket, said = tmp_path / "disk/bucket", logged()
    client, settings = Client(laptop.records.home), Settings(backup=Backup(str(bucket), True, True))
    if trouble == "a stray file":
        (bucket / "records").mkdir(parents=True)
        (bucket / "records/notes.txt").touch()
    backup.automatic(client, settings, [])
    bucket.parent.mkdir(exist_ok=True)

    backup.automatic(client, settings, [record := laptop.finished()])

    assert [(bucket / each.name).exists() for each in stored(record)] == [True]
    assert sum("Warning" in line for line in said) == 1


def test_no_secret_reaches_the_bucket_in_an_event_or_deep_in_a_file(laptop, desktop, bucket, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "planted-4711")
    key = b"-----BEGIN " + b"PRIVATE KEY-----\n" + b"A" * 64
    record = laptop.finished({"long.txt": b"x" * (1 << 21) + key}, workdir="/planted-4711")
    record.add_event("rejected", job="main", reason="RuntimeError: planted-4711 has expired")
    laptop("sync")

    assert not [path for path in bucket.rglob("*.json") if "planted-4711" in path.read_text()]
    with zipfile.ZipFile(bucket / stored(record)[0].name) as zipped:
        assert "long.txt" not in zipped.namelist()
    desktop("sync")
    assert "* has expired" in desktop("status", record.id, "--format", "json", code=1).stdout


@pytest.mark.parametrize("first", [["retrieve", "-e_id", "2", "-o", "out"], ["sync"]])
def test_the_local_mle_protocol_counts_before_any_list(tmp_path, bucket, first):
    machine = Machine(tmp_path / "new", bucket, more='[general]\nlocal_protocol_fname = "mle.db"')
    (machine.folder / "mle.db").write_text(json.dumps({"2": {"e-hash": "5e" * 16, "job_status": "completed"}}))
    (bucket / "experiments").mkdir(parents=True)
    with zipfile.ZipFile(bucket / f"experiments/{'5e' * 16}.zip", "w") as zipped:
        zipped.writestr("a.txt", "old")

    machine(*first)

    assert (tmp_path / "out/a.txt").exists() or list(bucket.glob("records/*/run.json"))
