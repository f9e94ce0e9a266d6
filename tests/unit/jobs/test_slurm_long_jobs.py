"""What is rendered for long jobs, and what is made of their evidence. tests/cluster runs them on a real Slurm."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.backends.base import PollRequest
from gpuyard.backends.batch import module_lines
from gpuyard.backends.slurm.backend import Slurm
from gpuyard.backends.slurm.evidence import Entry, StateFile, judge
from gpuyard.client.client import Client
from gpuyard.core.run import Array, Checkpoint, Code, Job, Placement, Resources, Run, Target
from gpuyard.target.transports import Local
from tests.support.stand_in_slurm import printing, queue_row

INTERACTIVE = {"interactive": "true"}
LIMIT = "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***"


@pytest.fixture
def prepare(tmp_path):
    def prepare(labels=None, **fields):
        return Client(tmp_path).prepare(
            Run("a", (Job("a", ("true",), **fields),), labels=labels or {}), Target(), False
        )

    return prepare


def judged(slurm, lines, log=()):
    file = StateFile.parse(["started 7 a", *lines.split(", ")])
    found = judge(("a", None), slurm and Entry("7", slurm, reason="BeginTime"), file, log)
    return f"{found.state}: {found.reason}"


@pytest.mark.parametrize("slurm", [None, "FAILED", "TIMEOUT", "PREEMPTED", "COMPLETED"])
@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("interrupted time 1 last", "timed_out: it reached its time limit"),
        ("attempt 4, interrupted time 4 last, stopped 0", "timed_out: it reached its time limit 4 times"),
        ("attempt 3, interrupted preemption 2 last, stopped 0", "cancelled: it was preempted 2 times, in 3 attempts"),
        ("interrupted time 1 again, interrupted time 1 last, stopped 0", "timed_out: it reached its time limit"),
    ],
)
def test_the_last_attempt_says_what_ended_it(slurm, lines, said):
    assert judged(slurm, lines) == said


@pytest.mark.parametrize(
    ("slurm", "lines", "said"),
    [
        ("PENDING", "interrupted time 1 again, stopped 0", "pending: it reached its time limit, and attempt 2 follows"),
        ("PENDING", "attempt 2", "pending: Slurm requeued it, and attempt 3 follows; its start time"),
        ("RUNNING", "attempt 2", "running: attempt 2"),
        ("CANCELLED", "interrupted time 1 again, stopped 0", "cancelled"),
        ("FAILED", "stopped 0", "cancelled"),
        (None, "interrupted time 1 again, stopped 0", "unknown"),
    ],
)
def test_between_attempts(slurm, lines, said):
    assert judged(slurm, lines, [LIMIT] if "time" in lines else []).startswith(said)


@pytest.mark.parametrize("code", [0, 9])
@pytest.mark.parametrize(("why", "shown"), [("JobLaunchFailure", " (JobLaunchFailure)"), ("None", ""), ("", "")])
def test_an_attempt_that_slurm_could_not_launch_is_a_failure_and_no_cancel(code, why, shown):
    file = StateFile.parse(["started 7 a", "interrupted preemption 1 again", f"stopped {code}"])

    found = judge(("a", None), Entry("7", "FAILED", 1, "a", why), file)

    assert (found.state, found.exit_code) == ("failed", None)
    assert found.reason == f"it was preempted, and Slurm did not start attempt 2{shown}"


def test_a_jobs_own_time_limit_counts_only_if_that_attempt_failed():
    line = "gpuyard: timed out after 5 s."

    assert judged("FAILED", "exited 124", [line]) == "timed_out: it timed out after 5 s"
    assert judged(None, "exited 124", [f"[node 1] {line}"]).startswith("timed_out")
    assert judged("COMPLETED", "exited 0", [line]).startswith("succeeded")
    assert judged("FAILED", "attempt 2, exited 1", [line, "gpuyard: attempt 2 of job 7"]).startswith("failed")


@given(
    st.sampled_from([None, "COMPLETED", "FAILED", "CANCELLED"]),
    st.sampled_from(["time", "preemption", "signal"]),
    st.sampled_from(["again", "last"]),
    st.sampled_from(["", ", exited 0", ", stopped 0"]),
)
def test_an_interrupted_attempt_is_never_a_success(slurm, cause, then, ending):
    assert not judged(slurm, f"interrupted {cause} 1 {then}{ending}").startswith("succeeded")


@pytest.mark.parametrize(
    ("written", "state", "shown"),
    [
        ("http://a:8000\n", "RUNNING", "http://a:8000"),
        ("http://[::1]:8000/v1\n./a/state:exited 0\n", "RUNNING", "http://[::1]:8000/v1"),
        ("http://a:8000\x1b[2J\n", "RUNNING", ""),
        ("http://a:8000\n", "PENDING", ""),
        ("http://a:8000\n", "CANCELLED", ""),
    ],
)
def test_only_a_running_job_has_an_endpoint(prepare, tmp_path, monkeypatch, written, state, shown):
    record = prepare()[0]
    for path, text in {"jobs/a/state": "started 7 a\n", "results/a/.endpoint": written}.items():
        Path(record.work, path).parent.mkdir(parents=True)
        Path(record.work, path).write_text(text)
    for name in ("sbatch", "squeue"):
        (tmp_path / name).write_text("#!/bin/sh\n" + printing(queue_row(f"a.{record.id}", 7, state, "0", "a")))
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")

    (task,) = Slurm(Local(), record.target).poll([PollRequest(record, [("a", None)])]).tasks[record.id]

    assert (task.state, task.endpoint) == (state.lower(), shown)


@pytest.mark.parametrize(("requeues", "option"), [(0, "--no-requeue"), (2, "--requeue")])
def test_requeueing_is_not_left_to_the_sites_default(prepare, requeues, option):
    assert option in prepare(checkpoint=Checkpoint(requeues=requeues))[1].script.split()


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"placement": Placement(gpus=(0,))}, "Ask only for how many"),
        ({"modules": ("gcc cuda",)}, "one at a time"),
        ({"checkpoint": Checkpoint(), "resources": Resources(time_limit_s=120)}, "120 s before"),
        ({"checkpoint": Checkpoint(), "options": {"sbatch": ("--no-req",)}}, "would undo"),
        ({"labels": INTERACTIVE, "array": Array(2)}, "no array"),
    ],
)
def test_what_slurm_cannot_honour_is_refused(prepare, fields, said):
    with pytest.raises(GpuyardError, match=said):
        prepare(**fields)


def test_a_module_that_does_not_load_is_the_jobs_reason():
    script = (
        module_lines(Job("a", ("true",), modules=("gcc",)))[0]
        + 'module() { [ "$2" = gcc ]; }; _load_modules gcc cuda/99'
    )

    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)

    assert done.returncode == 1
    assert "cannot load the module cuda/99" in judged("FAILED", "exited 1", done.stderr.splitlines())


@pytest.mark.skipif(not shutil.which("shellcheck") and os.environ.get("CI") != "true", reason="needs shellcheck")
@pytest.mark.parametrize(
    "fields",
    [
        {"checkpoint": Checkpoint(), "image": "a.sqsh", "code": Code("."), "conda": "x", "modules": ("gcc",)},
        {"labels": INTERACTIVE, "venv": "x", "secrets": ("A",)},
    ],
)
def test_the_scripts_pass_shellcheck(prepare, fields):
    request = prepare(**fields)[1]

    for name, text in {**request.files, "submit.sh": request.script}.items():
        if name.endswith(".py"):
            continue
        shell = "bash" if name.endswith("batch.sh") else "sh"
        check = ["shellcheck", f"--shell={shell}", "--exclude=SC1091,SC2317,SC2329", "-"]
        done = subprocess.run(check, input=text, capture_output=True, text=True)

        assert done.returncode == 0, f"{name}: {done.stdout}"
