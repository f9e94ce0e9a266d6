"""Which stages run again, and which run is gone on from."""

import json
import subprocess
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs import versions
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.cli.fetch import fetch
from gpuyard.client.artifacts import whole_artifacts
from gpuyard.client.client import Client
from gpuyard.core.records import Record
from gpuyard.core.run import Artifact, Blob, Resources, Run, Target
from gpuyard.core.secrets.names import hidden
from gpuyard.core.status import State, TaskStatus
from gpuyard.formats.pipelines.pipeline import Pipeline, Stage
from gpuyard.formats.pipelines.run import blobs, report, resume
from gpuyard.formats.pipelines.run.as_run import Everywhere, Mapper
from gpuyard.formats.pipelines.run.ledger import Ledger, entry_for
from gpuyard.target import artifacts
from gpuyard.target.transports import Local
from gpuyard.target.work_folder import output_folder
from tests.support.messages import logged

DOCKER = Target("docker")


def stage(name, *needs):
    """It makes the artifact of its own name, and reads those of the stages that it needs."""
    inputs = tuple(Artifact(need, f"/in/{need}") for need in needs)
    return Stage(name, ("true",), needs, {"TOKEN": "first"}, inputs=inputs, outputs=(Artifact(name, "/out"),))


DIAMOND = Pipeline("p", "1", "image", (stage("a"), stage("b", "a"), stage("c", "a"), stage("d", "b", "c")))


def ledger_of(pipeline, image_id="one"):
    mapper = Mapper(pipeline, {}, Everywhere())
    return Ledger(pipeline.image, image_id, {each.name: entry_for(pipeline, each, mapper) for each in pipeline.stages})


def reasons(now=DIAMOND, gone=(), image_id="one", **states):
    earlier = resume.Earlier("old", ledger_of(DIAMOND), dict.fromkeys("abcd", State.SUCCEEDED) | states)
    return resume.reasons(now, Mapper(now, {}, Everywhere()), ledger_of(now, image_id), earlier, gone)


def with_b(**fields):
    a, b, *rest = DIAMOND.stages
    return replace(DIAMOND, stages=(a, replace(b, **fields), *rest))


@pytest.mark.parametrize(
    ("key", "fields"),
    [
        ("command", {"command": ("true", "")}),
        ("params", {"params": {"TOKEN": "second"}}),
        ("artifacts", {"outputs": (Artifact("b", "/elsewhere"),)}),
        ("blob_storage_config", {"blobs": (Blob("https://storage.blob.core.windows.net", "data", "/data"),)}),
    ],
)
def test_a_change_reruns_the_stage_and_what_follows(key, fields):
    assert reasons(with_b(**fields)) == {"b": f"its {key} changed", "d": 'it depends on "b", which runs again'}


def test_blobs_that_went_to_an_emulator_do_not_count_for_the_account():
    pipeline = with_b(blobs=(Blob("https://storage.blob.core.windows.net", "data", "/data"),))

    def digests(connection):
        mapper = Mapper(pipeline, {"AZURE_STORAGE_CONNECTION_STRING": connection}, Everywhere())
        return entry_for(pipeline, pipeline.stages[1], mapper).digests

    assert digests("AccountName=storage;AccountKey=AAAA") == digests("AccountName=storage;AccountKey=BBBB")
    assert digests("AccountName=storage") != digests("AccountName=storage;BlobEndpoint=http://127.0.0.1:1/storage")


@pytest.mark.parametrize("value", ["AccountName=a;AccountKey=AAAA", "https://a.example/b?sv=1&sig=x", "Host=a; Pwd=x"])
def test_a_param_with_a_credential_inside_is_not_recorded(value):
    pipeline = with_b(params={"SOURCE": value, "PLAIN": "Host=a;Sig=1"})
    mapper = Mapper(pipeline, {}, Everywhere())

    job = mapper.job(pipeline.stages[1], "image", {})

    assert value not in repr(job) and mapper.secrets == {"SOURCE": value} and "PLAIN" in job.environment
    assert hidden("SOURCE", value, by_reference=True) == "${SOURCE}"


@pytest.mark.parametrize("purged", [["a/deep/two"], [".entries"], ["a/one", "a/deep/two", ".entries"]])
def test_an_artifact_that_has_lost_files_is_gone(tmp_path, purged):
    made = tmp_path / "try/box/made/a/a"
    (made / "deep").mkdir(parents=True)
    for name in ("one", "deep/two"):
        (made / name).touch()
    script = Path(artifacts.__file__).with_name("host.sh")
    subprocess.run(["sh", "-c", '. "$0"; _try=try; _keep a', script], cwd=tmp_path, check=True)
    assert whole_artifacts(Local(), str(tmp_path), ["a", "b"]) == {"a"}

    for name in purged:
        (tmp_path / "artifacts/a" / name).unlink()

    assert whole_artifacts(Local(), str(tmp_path), ["a"]) == set()


def test_more_memory_or_another_name_for_the_image_reruns_nothing():
    assert reasons(replace(with_b(resources=Resources(memory_mib=9)), image="alias")) == {}


def test_an_image_counts_by_its_id_and_one_without_keeps_nothing():
    assert len(reasons(image_id="two")) == len(reasons(replace(DIAMOND, image="other"), image_id="")) == 4
    assert set(reasons(image_id="").values()) == {"its image is not known to be the same build"}


def test_a_ledger_of_format_1_opens_and_keeps_only_stages_without_blobs(tmp_path):
    pipeline = with_b(blobs=(Blob("http://127.0.0.1:1/storage", "data", "/data"),))
    mapper, ledger = Mapper(pipeline, {}, Everywhere()), ledger_of(pipeline)
    stored = {"format": 1, "image": "image", "image_id": "one", "stages": asdict(ledger)["stages"]}
    ended_run(Client(tmp_path), 1, labels={"pipeline": json.dumps(stored)})
    now = replace(ledger, containers={blobs.key(pipeline.stages[1].blobs[0], mapper): 5})

    why = resume.reasons(pipeline, mapper, now, resume.find(Client(tmp_path), "p", DOCKER, ""), ())

    assert list(why) == ["b", "d"] and "no record of what" in why["b"]


ETAGS = st.dictionaries(st.sampled_from("abcd"), st.text(max_size=2))


@settings(max_examples=50, derandomize=True)
@given(ETAGS, st.lists(ETAGS, max_size=3))
def test_the_notes_of_uploads_lead_to_the_containers_version(held, uploads):
    before = {"key": versions.version(held.items())}
    with tempfile.TemporaryDirectory() as folder:
        for uploaded in uploads:
            versions.note(Path(folder), "key", held, uploaded)
            held = held | uploaded
        notes = "".join(path.read_text() for path in Path(folder).iterdir()) + "key cut\n"

    assert versions.after(before, notes) == {"key": versions.version(held.items())}
    assert versions.version((held | {"a": "other"}).items()) != versions.version(held.items())


@pytest.mark.parametrize("state", [state for state in State if not state.active and state != State.SUCCEEDED])
def test_only_a_success_is_kept(state):
    assert list(reasons(c=state)) == ["c", "d"]


def test_a_lost_artifact_is_made_again_only_if_it_is_needed_or_a_result():
    assert reasons(gone={"a", "b"}) == {}
    assert reasons(gone={"d"}) == {"d": 'its artifact "d" is gone'}
    assert list(reasons(gone={"b"}, d=State.FAILED)) == ["b", "d"]
    assert list(reasons(gone={"a", "b"}, d=State.FAILED)) == ["a", "b", "c", "d"]


def ended_run(client, second, target=DOCKER, labels=None, work="/nowhere"):
    mapper, run_id = Mapper(DIAMOND, {}, Everywhere()), f"20250101-0000{second:02}-000aaaaa"
    jobs = tuple(mapper.job(each, "image", {}) for each in DIAMOND.stages)
    run = Run("p", jobs, "pipeline", labels or ledger_of(DIAMOND).labels)
    record = Record(run_id, run, target, str(work), client.records.folder(run_id))
    record.create()
    record.add_event("ended", tasks=[asdict(TaskStatus(job.name, None, State.SUCCEEDED)) for job in jobs])
    return run_id


def test_the_default_is_the_newest_run_on_this_target(tmp_path):
    client = Client(tmp_path)
    _, newest, elsewhere = ended_run(client, 1), ended_run(client, 2), ended_run(client, 3, Target("slurm", "login"))

    assert resume.find(client, "p", DOCKER, "").id == newest
    with pytest.raises(GpuyardError, match="give --backend slurm --host login"):
        resume.find(client, "p", DOCKER, elsewhere)
    with pytest.raises(GpuyardError, match='is of the pipeline "p"'):
        resume.find(client, "q", DOCKER, newest)


def test_a_newer_format_is_refused(tmp_path):
    ended_run(Client(tmp_path), 1, labels={"pipeline": '{"format": 3}'})

    with pytest.raises(GpuyardError, match="Upgrade gpuyard"):
        resume.find(Client(tmp_path), "p", DOCKER, "")


def test_no_resume_begins_while_the_pipeline_is_being_started(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path))

    with (
        resume.turn("p", DOCKER, False),
        pytest.raises(GpuyardError, match="right now"),
        resume.turn("p", DOCKER, True),
    ):
        pass


def test_a_run_under_another_name_of_the_host_is_mentioned_and_can_be_named(tmp_path):
    client, said, other = Client(tmp_path), logged(), Target("docker", "ssh://alice@127.0.0.1:1")
    unseen, older = ended_run(client, 1, other), ended_run(client, 2)
    newer = ended_run(client, 3, other, work=tmp_path)

    assert resume.find(client, "p", DOCKER, "").id == older
    assert resume.find(client, "p", DOCKER, newer).id == newer
    assert len(said) == 1 and f"--resume {newer}" in said[0]
    with pytest.raises(GpuyardError, match="ran elsewhere"):
        resume.find(client, "p", DOCKER, unseen)


def test_a_skip_names_the_stage_that_caused_it():
    ledger = ledger_of(replace(DIAMOND, stages=(Stage("Data prep", ("true",)), Stage("b", ("true",), ("Data prep",)))))
    failed = TaskStatus("Data-prep", None, State.FAILED)
    skipped = TaskStatus("b", None, State.SKIPPED, None, "Data-prep did not succeed")

    assert report.stages(ledger, [failed, skipped])[1].reason == "Data prep did not succeed"


def test_fetch_says_when_it_got_nothing_and_refuses_part_of_an_artifact(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path))
    client = Client(tmp_path)
    record = client.records.find(ended_run(client, 1, work=tmp_path / "work"))
    for name in "abcd":
        Path(output_folder(record, name)).mkdir(parents=True)
    kept = tmp_path / "work/artifacts/a"
    (kept / "a").mkdir(parents=True)
    (kept / "a/one").touch()
    (kept / ".entries").write_text("2\n")
    words = [record.id, str(tmp_path / "got")]

    assert "nothing to fetch. --artifact NAME fetches one of the run's artifacts: a, b, c, d." in str(
        CliRunner().invoke(fetch, words).exception
    )
    assert CliRunner().invoke(fetch, [*words, "--artifact", "a"]).exit_code == 0
    assert (tmp_path / "got/a/one").exists()
    (kept / "a/one").unlink()
    with pytest.raises(GpuyardError, match="no longer has the files"):
        client.fetch_artifact(record, "a", tmp_path / "again")
