"""Snapshots, environments, arrays, shells and the Python API, from outside the lab and over SSH."""

import json
import os
import sys
from pathlib import Path

import pytest

import gpuyard as api
from tests.cluster.slurm import eventually
from tests.support.terminal import Terminal

SUBMIT = ("submit", "--host=controller", "--memory=100M")


@pytest.fixture(autouse=True)
def _as_alice(gpuyard, monkeypatch):
    monkeypatch.setenv("GPUYARD_SSH", gpuyard.ssh)
    monkeypatch.setenv("GPUYARD_HOME", str(gpuyard.home))


@pytest.fixture
def shell():
    return lambda *more: Terminal([Path(sys.executable).with_name("gpuyard"), *SUBMIT, "--interactive", *more])


def test_a_queued_job_does_not_see_later_edits_and_its_output_comes_back(alice, tmp_path):
    script = tmp_path / "project" / "my job.sh"
    script.parent.mkdir()
    script.write_text('#!/bin/sh\necho as submitted "${#TOKEN}"; ls -A > "$GPUYARD_OUTPUT/files"\n')
    script.chmod(0o755)
    script.with_name("notes").write_text("the token is hunter2")
    options = {"host": "controller", "memory": "100M", "sbatch": ["--hold"], "secrets": {"TOKEN": "hunter2"}}

    run = api.submit(["./my job.sh"], name="snap", snapshot=script.parent, **options)
    script.write_text("#!/bin/sh\necho edited\n")
    with pytest.raises(TimeoutError, match="pending"):
        run.wait(timeout=0)
    alice.check_output(f"scontrol release $(squeue --noheader --name=snap.{run.id} --format=%A)")

    assert list(api.attach(run.id).logs(follow=True)) == ["as submitted 7\n"]
    assert run.wait().state == api.State.SUCCEEDED
    assert (run.fetch(tmp_path / "out") / "files").read_text() == "my job.sh\n"


def test_the_api_cancels():
    run = api.submit(["true"], host="controller", memory=100, sbatch=["--hold"])

    assert run.cancel().state == "cancelled"


def test_a_job_runs_in_a_virtual_environment_and_a_missing_one_is_refused(gpuyard, alice):
    folder = f"env {os.urandom(4).hex()}"
    command = ("--wait", f"--venv={folder}", "python", "-c", "import sys; print(sys.prefix)")
    refused = gpuyard(*SUBMIT, *command)
    alice.check_output("python3 -m venv --without-pip %s", folder)
    try:
        done = gpuyard(*SUBMIT, *command)
    finally:
        alice.check_output("rm -r %s", folder)

    assert refused.returncode == 1 and "Nothing was queued" in refused.stderr
    assert (done.returncode, done.stdout) == (0, f"/home/alice/{folder}\n")


def test_an_array_keeps_to_its_cap_and_one_failure_fails_the_wait(gpuyard):
    alone = 'cd "$GPUYARD_OUTPUT"; mkdir busy && sleep 1 && rmdir busy && echo alone; exit $GPUYARD_ARRAY_INDEX'

    done = gpuyard(*SUBMIT, "--array=0-1%1", "--wait", "sh", "-c", alone)

    lines = [line for line in done.stdout.splitlines() if not line.startswith("srun:")]
    assert lines == ["==> sh[0] <==", "alone", "==> sh[1] <==", "alone"]
    assert done.returncode == 1 and "(1 succeeded, 1 failed)" in done.stderr


def test_a_shell_has_a_terminal_and_a_gpu_and_outlives_ctrl_c(shell, gpuyard):
    with shell("--gpus=1", "--env=A=b c") as terminal:
        run = terminal.expect(r"Starting (\S+)\.")[1]
        terminal.expect(r"@compute-\d+.*\$ ")
        terminal.type('[ -t 0 ] && echo "<$A:$CUDA_VISIBLE_DEVICES>" && sed "s/^/got /"\n')
        terminal.expect(r"<b c:\d>")
        # bash loses a Ctrl-C that comes while it starts a program, so wait until the program answers.
        terminal.type("it\n")
        terminal.expect("got it")
        terminal.type("\x03")
        terminal.expect(r"\$ ")
        terminal.type("exit 3\n")

        assert terminal.process.wait(60) == 1
    found = json.loads(gpuyard("status", run, "--format=json").stdout)
    assert (found["state"], found["exit_code"]) == ("failed", 3)


def test_srun_in_a_shell_reaches_all_of_its_nodes(shell):
    with shell("--nodes=2", "--gpus=1") as terminal:
        terminal.expect(r"@compute-\d+.*\$ ")
        terminal.type('echo "<$(srun hostname | sort -u | grep -c compute)>"; exit\n')
        terminal.expect("<2>", seconds=30)

        assert terminal.process.wait(60) == 0


@pytest.mark.slow
def test_a_closed_terminal_frees_the_node(shell, alice):
    with shell("sh", "-c", "trap '' HUP; echo at work; sleep 300") as terminal:
        run = terminal.expect(r"Starting (\S+)\.")[1]
        terminal.expect("at work")

    eventually(lambda: run not in alice.check_output("squeue --noheader --format=%j"))


def test_a_batch_script_runs_once_and_its_srun_reaches_both_nodes(gpuyard, tmp_path):
    script = tmp_path / "job.sbatch"
    lines = ["--nodes=2", "--gres=gpu:1", "--time=00:02:00", "--array=0-1"]
    body = 'echo "once $SLURM_ARRAY_TASK_ID"\nsrun sh -c \'echo "$SLURM_NODEID $SLURM_GPUS_ON_NODE"\' | sort\n'
    script.write_text("#!/bin/bash\n" + "".join(f"#SBATCH {line}\n" for line in lines) + body)

    done = gpuyard(*SUBMIT, "--wait", str(script))

    assert done.returncode == 0, done.stderr
    assert done.stdout == "".join(f"==> job.sbatch[{n}] <==\nonce {n}\n0 1\n1 1\n" for n in (0, 1))
