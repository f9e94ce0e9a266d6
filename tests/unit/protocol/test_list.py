import json
import subprocess
from dataclasses import asdict

import pytest

from gpuyard.client import origin
from gpuyard.core.records import Record, Records, default_home
from gpuyard.core.run import Job, Run, Target
from gpuyard.core.status import TaskStatus

ENTRY = {
    "purpose": "first try",
    "project_name": "mnist",
    "e-hash": "a" * 32,
    "git_hash": "no-git-repo",
    "job_status": "running",
    "start_time": "03/01/22 14:05",
    "config_fname": ["a.yaml", "b.yaml"],
    "job_spec_args": {"random_seeds": [3, 4]},
    "unheard_of": {"loss": float("nan")},
}


def store(day, name, state, kind="command", backend="slurm", **labels):
    run_id = f"202601{day:02}-120000-000aaaaa"
    run = Run(name, (Job("job", ("true",)),), kind, labels)
    record = Record(run_id, run, Target(backend), "/nowhere", Records(default_home()).folder(run_id))
    record.create()
    if state:
        record.add_event("ended", tasks=[asdict(TaskStatus("job", None, state))])
    return record


def listed(gpuyard, *flags):
    return json.loads(gpuyard("list", "--format", "json", *flags).stdout)["runs"]


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ((), "cba"),
        (("-n", 2), "cb"),
        (("--state", "failed", "-n", 1), "a"),
        (("--state", "FAILED", "--state", "cancelled"), "ca"),
        (("--kind", "experiment"), "b"),
        (("--backend", "docker"), "c"),
        (("--purpose", "WARM"), "ba"),
        (("--purpose", "warm", "--project", "vision"), "b"),
        (("--config", "grid"), "b"),
        (("--commit", "ABC"), "a"),
        (("--seed", 0), "b"),
        (("--seed", 1), ""),
        (("--since", "2026-01-10"), "cb"),
        (("--until", "2026-01-10"), "a"),
    ],
)
def test_filters(gpuyard, flags, names):
    store(5, "a", "failed", purpose="Warm-up", git_commit="abcdef")
    store(15, "b", "succeeded", "experiment", purpose="warm", project="vision", config="grid.yaml", seeds="0,12")
    store(25, "c", "cancelled", backend="docker")
    assert "".join(run["name"] for run in listed(gpuyard, *flags)) == names


def test_the_table_has_what_the_records_have(gpuyard):
    store(1, "a", "failed", purpose="x\x1b[2J", git_commit="1234567890", git_dirty="true", config="c.yaml", seeds="7")
    heading, row = (line.split() for line in gpuyard("list", "--long").stdout.splitlines())
    assert heading[-5:] == ["COMMIT", "PURPOSE", "CONFIG", "SEEDS", "STATE"]
    assert row[-5:] == ["12345678+", "x\\x1b[2J", "c.yaml", "7", "failed"]
    assert gpuyard("list", "--since", "yesterday").exit_code == 2


def test_a_run_gets_its_purpose_and_no_commit_of_the_current_folder(config):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "start", "--allow-empty"], check=True)
    labels = origin.labelled(Run("a", (Job("a", ("true",)),)), {"purpose": "why"}).labels
    assert "git_commit" not in labels and labels["purpose"] == "why"


def test_another_machines_run_is_neither_judged_nor_cancelled_here(gpuyard):
    record = store(1, "a", None, machine="that-laptop")
    (run,) = listed(gpuyard)
    assert run["state"] == "unknown" and "that-laptop" in run["reason"]
    assert gpuyard("status", "--wait").exit_code == 1
    assert "out of reach" in gpuyard("cancel", record.id).stderr and not record.events()


def test_a_real_protocol_is_imported_whole_and_left_untouched(config, gpuyard, corpus):
    data = (corpus / "workloads" / "experiments" / "protocol-db--mle_protocol_test.json").read_bytes()
    (file := config.parent / "local_mle_protocol.db").write_bytes(data)
    before = file.stat().st_mtime_ns
    config.write_text("")
    runs = listed(gpuyard)
    assert [run["mle"] for run in reversed(runs)] == list(json.loads(data).values())
    assert [run["state"] for run in runs] == ["unknown", "cancelled"] and listed(gpuyard) == runs
    assert (runs[0]["purpose"], runs[0]["git"]["commit"][:7]) == ("Test Protocol", "7b551b3")
    assert (file.read_bytes(), file.stat().st_mtime_ns) == (data, before)


def test_a_later_import_follows_the_file_and_loses_nothing(gpuyard, tmp_path):
    def imported(entries):
        (tmp_path / "p.db").write_text(json.dumps(entries))
        return listed(gpuyard, "--import", "p.db")

    (first,) = imported({"1": ENTRY, "summary": {"day": ["kept"]}})
    assert (first["seeds"], first["config"], first["created"]) == ([3, 4], "a.yaml,b.yaml", "2022-03-01T14:05:00Z")
    (second,) = imported({"1": ENTRY | {"job_status": "completed"}})
    assert (second["id"], second["state"]) == (first["id"], "succeeded") and "git" not in second
    # The number of a deleted run is given again.
    assert len(imported({"1": {"e-hash": "b" * 32}})) == 2
    assert any("kept" in copy.read_text() for copy in (default_home() / "imported").iterdir())


@pytest.mark.parametrize("text", ['{"1": {"purpose"', "[1]", '{"name": "x"}'])
def test_another_file_is_refused(gpuyard, tmp_path, text):
    (tmp_path / "p.db").write_text(text)
    done = gpuyard("list", "--import", "p.db")
    assert done.exit_code == 1 and "is not mle-toolbox's protocol" in done.stderr
