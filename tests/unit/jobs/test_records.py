import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner

from gpuyard.cli import main
from gpuyard.core.history import History
from gpuyard.core.records import FORMAT, Record, Records, new_id
from gpuyard.core.run import (
    JOB_ID,
    Array,
    Artifact,
    Checkpoint,
    Code,
    Job,
    Mount,
    Parallel,
    Placement,
    Resources,
    Run,
    Target,
)
from gpuyard.core.status import State, TaskStatus

FULL = Job(
    "a",
    ("x", "é\udcff"),
    image="x.sqsh",
    resources=Resources(2, gpus_per_node=1),
    placement=Placement(nodes=("n1",)),
    environment={"A": None, "B": JOB_ID},
    mounts=(Mount("/a", "/b", True),),
    array=Array(2),
    outputs=(Artifact("o", "/o"),),
    options={"srun": ("--label",)},
)
FULL_2 = replace(
    FULL,
    placement=Placement(gpus=(0, 2), cpus=(1,)),
    checkpoint=Checkpoint("USR2", 60, 1),
    code=Code("/src", leave_out=("a",), keep=("b",)),
    parallel=Parallel(2, 2, 1, 1, 29500, 8000),
    modules=("cuda",),
    venv="/env",
)


def stored(home, *jobs, run_id=None, name="run"):
    run_id = run_id or new_id()
    record = Record(run_id, Run(name, jobs or (FULL_2,)), Target(host="h"), "/w", Records(home).folder(run_id))
    record.create()
    return record


def end(record, job, index=None, state=State.SUCCEEDED, **more):
    record.add_event("ended", tasks=[asdict(TaskStatus(job, index, state, **more))])


def test_a_run_comes_back_whole_from_a_private_folder(tmp_path):
    record = stored(tmp_path)

    assert Records(tmp_path).find(record.id) == record
    assert record.folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("fixture", "job"), [("format-1", FULL), ("format-2", FULL_2)])
def test_every_format_opens(tmp_path, fixture, job):
    shutil.copytree(Path(__file__).with_name(fixture), tmp_path, dirs_exist_ok=True)

    record = Records(tmp_path).find(None)

    assert (record.run.jobs, record.created) == ((job,), "2026-12-25T10:00:00Z")
    assert str(History.of(record).status()) == "failed with exit code 3: a[1] (1 succeeded, 1 failed)"


def test_runs_are_newest_first_and_found_by_either_end_of_their_id(tmp_path):
    ids = ["20270101-000000-000aaaaa", "20261225-100100-000bbbbb", "20261225-100000-999ccccc"]
    for run_id in sorted(ids):
        stored(tmp_path, run_id=run_id)
    records = Records(tmp_path)

    assert list(records.ids()) == ids
    assert [records.find(text).id for text in (None, "bbbbb", "20261225-100000")] == ids
    for text, complaint in [("20261225", "fits 2 runs"), ("../x", "no run"), ("", "no run")]:
        with pytest.raises(GpuyardError, match=complaint):
            records.find(text)


def test_a_schedulers_id_is_never_taken_for_the_end_of_another_runs(tmp_path):
    ends_in_33 = stored(tmp_path, run_id="20261225-100000-000aaa33")
    ends_in_44 = stored(tmp_path, run_id="20261225-100001-000aaa44")
    job_33 = stored(tmp_path, run_id="20261225-100002-000bbbbb")
    job_33.add_event("submitted", ids={"a": "33", "b": "35"})
    (stored(tmp_path).folder / "run.json").write_text("damaged")
    records = Records(tmp_path)

    for text in ("33", "35"):
        with pytest.raises(GpuyardError, match=f"scheduler's id of a job in the run {job_33.id}"):
            records.find(text)
    assert [records.find(text).id for text in ("a33", "44")] == [ends_in_33.id, ends_in_44.id]


def test_many_writers_lose_nothing_and_a_killed_ones_draft_is_passed_over(tmp_path):
    record = stored(tmp_path, Job("a", ("x",), array=Array(40)))

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda index: end(record, "a", index), range(40)))
    (record.folder / "events" / ".0-cut.json").write_text('{"format": 1, "ki')

    assert History.of(record).status().counts == {"succeeded": 40}


@pytest.mark.parametrize(("cancelled", "states"), [(False, ["skipped"] * 2), (True, ["cancelled"] * 2)])
def test_what_waited_for_a_job_is_skipped_unless_the_whole_run_was_cancelled(tmp_path, cancelled, states):
    record = stored(tmp_path, Job("a", ("x",)), Job("b", ("x",), after=("a",)), Job("c", ("x",), after=("b",)))
    for name in "abc":
        end(record, name, state=State.CANCELLED)
    if cancelled:
        record.add_event("cancelled")

    assert [task.state for task in History.of(record).status().tasks[1:]] == states


def test_a_damaged_or_newer_record_is_named_and_hides_no_other(tmp_path):
    good, damaged, newer = (stored(tmp_path, Job("a", ("x",)), name="two\nlines\x1b[2J") for _ in range(3))
    end(good, "a")
    (damaged.folder / "run.json").write_text("{")
    (newer.folder / "run.json").write_text(json.dumps({"format": FORMAT + 1}))
    runner = CliRunner(env={"GPUYARD_HOME": str(tmp_path)})

    listed, table = runner.invoke(main, ["list", "--format=json"]), runner.invoke(main, ["list"])

    assert [(run["id"], run["state"]) for run in json.loads(listed.stdout)["runs"]] == [(good.id, "succeeded")]
    assert f"{damaged.id}/run.json cannot be read" in listed.stderr and "Upgrade gpuyard" in listed.stderr
    assert r"two\nlines\x1b[2J" in table.stdout
