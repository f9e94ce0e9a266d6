"""The Python API, and the commands that share its parts. Slurm is a stand-in, but the jobs' scripts really run."""

import json
import re
import subprocess
import sys
import venv
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

import gpuyard
from gpuyard.cli import main
from gpuyard.client.client import Client
from gpuyard.core.run import Array, Checkpoint, Parallel
from gpuyard.formats.command.options import Options
from tests.support import stand_in_slurm
from tests.support.stand_in_slurm import printing, queue_row, run_task


@pytest.fixture(autouse=True)
def queued(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return stand_in_slurm.install(tmp_path, monkeypatch)


def cli(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def newest():
    return Client().records.find(None)


def test_a_run_from_submission_to_its_output(tmp_path):
    Path("job.sh").write_text('echo "$A ${#TOKEN}"; printf end; echo 1 > "$GPUYARD_OUTPUT/result"; exit 3')
    run = gpuyard.submit(["sh", Path("job.sh")], snapshot=True, env={"A": "é"}, secrets={"TOKEN": "hunter2"})
    Path("job.sh").write_text("echo edited")
    run_task(newest())

    again = gpuyard.attach(run.id[-5:])
    status = again.wait()

    assert (again.id, status.state, status.exit_code) == (run.id, gpuyard.State.FAILED, 3)
    assert list(again.logs(follow=True)) == ["é 7\n", "end"]
    assert (again.fetch(tmp_path / "out") / "result").read_text() == "1\n"
    assert cli("fetch").stdout == f"{run.id}\n" and Path(run.id, "result").exists()
    assert f"Output: {newest().work}/results/sh\n" in cli("status").stdout
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file())


def test_a_wait_that_runs_out_leaves_the_job_alone(queued):
    run = gpuyard.submit(["true"])
    queued.with_name("squeue").write_text(
        "#!/bin/sh\n" + printing(queue_row(f"true.{run.id}", 7, "PENDING", reason="Priority"))
    )

    with pytest.raises(TimeoutError, match="is pending"):
        run.wait(timeout=0)

    assert run.status().state == "pending"


def test_an_arrays_logs_come_in_order_each_under_a_heading():
    run = gpuyard.submit(["sh", "-c", "printf $GPUYARD_ARRAY_INDEX"], array="0-1%1")
    for index in (1, 0):
        run_task(newest(), index)

    assert cli("logs", "-f").stdout == "".join(run.logs()) == "==> sh[0] <==\n0\n==> sh[1] <==\n1"
    assert list(run.logs(index=1)) == ["1"] and [task.name for task in run.status().tasks] == ["sh[0]", "sh[1]"]


def test_the_command_and_the_api_build_the_same_run():
    flags = "--gpus=a100:2 --time=1h --memory=2G --array=10%2 --checkpoint-signal=sigusr2 --checkpoint-before=90"
    cli("submit", *flags.split(), "--launcher=torchrun", "--processes=2", "--port=2000", "--nodelist=g[1-2]", "x.py")
    by_command = newest().run

    run = gpuyard.submit(
        ["x.py"],
        gpus="a100:2",
        time=timedelta(hours=1),
        memory=2048,
        array="0-9%2",
        checkpoint_signal="USR2",
        checkpoint_before="90s",
        launcher="torchrun",
        processes=2,
        port=2000,
        nodelist=["g1", "g2"],
    )

    job = by_command.jobs[0]
    assert Client().records.find(run.id).run == by_command
    assert (job.array, job.checkpoint, job.parallel) == (Array(10, 2), Checkpoint("USR2", 90), Parallel(2, port=2000))


def test_every_option_of_the_command_is_one_of_the_api_and_of_the_manual():
    parameters = [each for each in main.get_command(None, "submit").params if not getattr(each, "hidden", False)]
    names = {each.name for each in parameters} - {
        "command",
        "wait",
        "interactive",
        "dry_run",
        "style",
        "debug",
        "help_all",
    }
    manual = Path(__file__).parents[3].joinpath("docs/user/jobs.md").read_text()

    assert names == set(Options.__annotations__)
    assert [each.name for each in parameters if each.name in names and each.opts[0] not in manual] == []


def test_a_servers_port_is_where_it_listens():
    gpuyard.submit(["model"], launcher="vllm", gpus=1, port=8000)

    assert newest().run.jobs[0].parallel == Parallel(serve_port=8000)


def test_a_virtual_environment_is_entered_and_a_missing_one_queues_nothing(queued):
    venv.create("env", symlinks=True)

    for missing in ({"venv": "typo"}, {"conda": "./env"}):
        with pytest.raises(gpuyard.GpuyardError, match=r"has no \w+ environment.*Nothing was queued"):
            gpuyard.submit(["true"], **missing)
    assert not queued.read_text()

    gpuyard.submit(["python", "-c", "import sys; print(sys.prefix)"], venv="env", snapshot=True)
    assert run_task(newest()) == f"{Path.cwd()}/env\n"


def test_a_snapshot_records_its_commit():
    Path("a.py").touch()
    subprocess.run("git init -q && git -c user.name=t -c user.email=t@t commit -qm m --allow-empty", shell=True)

    gpuyard.submit(["python", Path("a.py").absolute()], snapshot=True)

    found = json.loads(cli("status", "--format=json").stdout)["git"]
    assert re.fullmatch("[0-9a-f]{40}", found["commit"]) and found["dirty"] is True


@pytest.mark.parametrize(
    ("command", "options", "error", "complaint"),
    [
        ("python train.py", {}, gpuyard.GpuyardError, "list of strings"),
        ([], {}, gpuyard.GpuyardError, "no program"),
        (["x"], {"gpu": 1}, TypeError, "Did you mean gpus"),
        (["x"], {"time": 60}, gpuyard.GpuyardError, "time takes str"),
        (["x"], {"nodes": 0}, gpuyard.GpuyardError, "at least 1"),
        (["x"], {"env": {"A": 1}}, gpuyard.GpuyardError, "env takes"),
        (["x"], {"sbatch": "--x"}, gpuyard.GpuyardError, "sbatch takes"),
        (["x"], {"snapshot": "nowhere"}, gpuyard.GpuyardError, "no folder"),
        (["x"], {"backend": "pbs"}, gpuyard.GpuyardError, "no backend"),
    ],
)
def test_bad_input_is_refused_by_name(command, options, error, complaint):
    with pytest.raises(error, match=complaint):
        gpuyard.dry_run(command, **options)


def test_the_command_does_not_load_the_api_or_anything_heavy():
    program = "import sys, gpuyard.cli.submit; print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    assert not {"gpuyard.api.jobs", "ansible", "docker", "jinja2", "pydantic", "rich", "yaml"} & set(loaded)
    assert all(getattr(gpuyard, name) for name in gpuyard.__all__)
