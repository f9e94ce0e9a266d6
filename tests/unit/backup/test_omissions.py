"""A backup that lacks results says what it lacks, also on a machine that never saw the run."""

import json
import os
import shutil
import zipfile
from dataclasses import asdict, replace

import pytest

from gpuyard.backends.base import LOG_GAP_LINE, OutputIncomplete
from gpuyard.backends.gce.states import lacks_output
from gpuyard.backends.registry import BACKENDS
from gpuyard.client.backup import archive, bucket, upload
from gpuyard.client.backup.secrecy import Secrets
from gpuyard.core.records import Record, new_id
from gpuyard.core.run import Artifact, Job, Run, Target
from gpuyard.core.status import State, TaskStatus
from tests.support.backups import output_of
from tests.support.messages import logged


class Ended:
    """A backend without a work folder, after a run's end."""

    lacks_output = staticmethod(lacks_output)

    def __init__(self, log=b"the log\n", lacks=None):
        self.log, self.lacks = log, lacks

    def read_log(self, record, task, offset):
        return self.log[offset:]

    def output(self, record, job):
        yield b""
        if self.lacks:
            raise OutputIncomplete(self.lacks)


@pytest.fixture
def ended_on(laptop, monkeypatch):
    def make(name, backend, reason="", **fields):
        monkeypatch.setattr(f"{__name__}.build", lambda *_: backend, raising=False)
        monkeypatch.setitem(BACKENDS, name, replace(BACKENDS[name], implementation=f"{__name__}:build"))
        run_id, run = new_id(), Run("r", (Job("main", ("true",), **fields),))
        record = Record(run_id, run, Target(name), str(laptop.folder / run_id), laptop.records.folder(run_id))
        record.create()
        state = State.FAILED if reason else State.SUCCEEDED
        record.add_event("ended", tasks=[asdict(TaskStatus("main", None, state, 0, reason, "here"))])
        return record

    return make


def argo_with_artifacts(ended_on):
    return ended_on("argo", Ended(), image="image", outputs=(Artifact("model", "/model"),))


def linked_outside(laptop):
    (output_of(record := laptop.finished()) / "model.pt").symlink_to("/scratch/model.pt")
    return record


def without_output_folder(laptop):
    shutil.rmtree(output_of(record := laptop.finished()))
    return record


CAUSES = {
    "artifact repository": lambda _, ended_on: argo_with_artifacts(ended_on),
    "its pod was gone": lambda _, ended_on: ended_on("k8s", Ended(lacks="its pod was gone")),
    "log of main may lack": lambda _, ended_on: ended_on("k8s", Ended(f"a\n{LOG_GAP_LINE}: rotated.\n".encode())),
    "is gone: it was preempted": lambda _, ended_on: ended_on("gce", Ended(), "its VM a is gone: it was preempted"),
    "reached the bucket": lambda _, ended_on: ended_on("gce", Ended(), "not all that it wrote reached the bucket: 403"),
    "/scratch/model.pt": lambda laptop, _: linked_outside(laptop),
    "the output folder of main": lambda laptop, _: without_output_folder(laptop),
}


@pytest.mark.parametrize("words", CAUSES)
def test_the_zip_and_retrieve_say_what_is_missing(laptop, desktop, tmp_path, ended_on, words):
    record = CAUSES[words](laptop, ended_on)
    assert words in laptop("retrieve", record.id, "--from", "cluster", "-o", "direct", code=1).stderr
    laptop("sync")
    (stored,) = bucket.stored(record)
    (path,) = tmp_path.rglob(f"{stored.hash}.zip")

    with zipfile.ZipFile(path) as zipped:
        about = json.loads(zipped.comment)
    assert (about["final"], stored.final, words in about["missing"][0]) == (False, False, True)
    assert words in desktop("retrieve", record.id, "--from", "bucket", code=1).stderr
    assert (tmp_path / record.id / ".gpuyard/logs/main/output.log").exists()


def test_what_can_never_be_had_is_not_asked_for_again(laptop, monkeypatch):
    linked_outside(laptop)
    laptop("sync")
    laptop("retrieve", "--all-new", code=1)
    monkeypatch.setattr(upload, "gather", None)

    assert laptop.json("sync")["stored"] == {} and laptop.json("retrieve", "--all-new")["retrieved"] == []


def test_a_pipe_or_an_argo_run_without_artifacts_lacks_nothing(laptop, ended_on):
    os.mkfifo(output_of(record := laptop.finished()) / "pipe")

    assert all(laptop.json("retrieve", each.id)["final"] for each in (record, ended_on("argo", Ended())))


def test_a_zip_of_the_first_format_opens_and_is_not_believed_about_argo(laptop, tmp_path, ended_on):
    whole, lacking = laptop.finished(), argo_with_artifacts(ended_on)
    (tmp_path / "bucket/experiments").mkdir(parents=True, exist_ok=True)
    for record in (whole, lacking):
        with zipfile.ZipFile(path := tmp_path / "old.zip", "w") as zipped:
            zipped.writestr("a", "old")
            about = {"format": 1, "run": record.id, "final": True, "changed": 0, "changes": [], "left_out": 0}
            zipped.comment = json.dumps(about).encode()
        record.add_event("stored", hash=(digest := bucket.sha256(path)), final=True)
        path.rename(tmp_path / f"bucket/experiments/{digest}.zip")

    assert laptop.json("retrieve", whole.id)["source"] == "bucket" and (tmp_path / whole.id / "a").read_text() == "old"
    assert "artifact repository" in laptop("retrieve", lacking.id, code=1).stderr


def test_the_note_holds_no_secret_and_fits_however_much_is_missing(tmp_path):
    (tmp_path / "empty").mkdir()
    missing, said = ["planted-4711" + "\N{ROCKET}" * 5000] * 1000, logged()

    archive.pack(tmp_path / "empty", tmp_path / "zip", "run", True, Secrets(["planted-4711"]), missing)

    assert not archive.unpack(tmp_path / "zip", tmp_path / "out", "zip")
    assert "planted" not in str(said) and "995 more" in said[-1]
