"""`gpuyard submit --dry-run`, and what is refused before anything is queued."""

import os
import re
import shutil
import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner

from gpuyard.cli import main
from gpuyard.client.client import Client
from gpuyard.core.run import Array, Artifact, Job, Run, Target


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # With no PATH, a dry run that called ssh or Slurm would fail.
    runner = CliRunner(env={"GPUYARD_HOME": str(tmp_path / "home"), "PATH": ""})
    yield lambda *args: runner.invoke(main, ["submit", "--dry-run", *args])
    assert not (tmp_path / "home").exists()


def files(text):
    parts = re.split(r"^# ---- (\S+) ----\n", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def test_options_become_sbatchs(dry_run):
    options = ["--nodelist=g[1-2]", "--gpus=a100:2", "--cpus=4", "--memory=2G", "--time=10-1:02:03", "--exclusive"]

    text = dry_run(*options, "--constraint=a", "--constraint=b", "--sbatch=--comment=x y", "python", "-u").stdout

    assert text.splitlines()[-1].split(" ", 3)[3] == (
        "--output=output.log --open-mode=append --nodes=2 --ntasks-per-node=1 --gres=gpu:a100:2 --cpus-per-task=4 "
        "--mem=2048M --time=10-01:02:03 '--constraint=a&b' --nodelist=g1,g2 --exclusive '--comment=x y'"
    )
    assert "exec python -u\n" in text


def test_a_container_starts_in_this_folder_and_a_mount_of_it_is_respected(dry_run, tmp_path):
    assert f" {tmp_path}:{tmp_path}:rw" in dry_run("--image=x.sqsh", "true").stdout

    text = dry_run("--image=x.sqsh", "--mount=.:/code:ro", "true").stdout

    assert f"{tmp_path}:/code:ro" in text and f"{tmp_path}:rw" not in text and "cd /code ||" in text
    assert f"_image={tmp_path}/x.sqsh " in text


def test_a_container_with_a_snapshot_does_not_get_the_original(dry_run, tmp_path):
    text = dry_run("--image=x.sqsh", "--snapshot", "--workdir=src", "true").stdout

    assert "cd /code/src ||" in text and f"{tmp_path}:{tmp_path}" not in text


def test_docker_takes_its_image_as_it_is_and_further_options(dry_run):
    result = dry_run("--backend=docker", "--image=mine:1", "--docker=--shm-size=1g", "true")

    assert result.exit_code == 0 and "--shm-size=1g" in result.stdout and ".sqsh" not in result.stdout


def test_a_dry_run_for_another_host_says_what_it_assumed(dry_run):
    text = dry_run("--host=login", "--image=nvcr.io/nvidia/pytorch:23.10-py3", "--secret=UNSET", "true").stdout

    assert "# Assumed: your home folder there is /home/USER." in text
    assert "/images/nvcr.io/nvidia+pytorch+23.10-py3.sqsh" in text


@pytest.mark.skipif(not shutil.which("shellcheck") and os.environ.get("CI") != "true", reason="needs shellcheck")
@pytest.mark.parametrize("options", [[], ["--image=ubuntu", "--stage-image", "--secret=A", "--launcher=ranks"]])
def test_the_scripts_pass_shellcheck(dry_run, tmp_path, options):
    for name, text in files(dry_run(*options, "-e", "A1=b c", "true").stdout).items():
        shell = "bash" if name.endswith("batch.sh") else "sh"
        # Left out: functions that are called by a computed name, and files that exist only on the target.
        check = ["shellcheck", f"--shell={shell}", "--exclude=SC1091,SC2317,SC2329", "-"]
        done = subprocess.run(check, input=text, capture_output=True, text=True)

        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("options", "code", "complaint"),
    [
        (["--gpus=two"], 2, "not a number of GPUs"),
        (["--time=soon"], 2, "not a time"),
        (["--secret=TOKEN=hunter2"], 2, "A command line is public"),
        (["--env=NOT_SET_ANYWHERE"], 2, "is not set here"),
        (["--env=A-B=1"], 1, "'A-B' cannot name a variable"),
        (["--env=UID=1"], 1, "belongs to the shell"),
        (["--mount=/a"], 1, "need a container"),
        (["--image=x.sqsh", "--mount=/a,b:/c"], 1, "holds ','"),
        (["--image=x.sqsh", "--mount=/a:/c", "--mount=/b:/c"], 1, "Two things are mounted"),
        (["--image=x.sif", "--runtime=enroot"], 1, "Choose from: apptainer"),
        (["--image=docker://me:hunter2@host/x"], 1, "seems to hold a password"),
        (["--sbatch=--out=x"], 1, "gpuyard's own to set"),
        (["--sbatch=-Jx"], 1, "gpuyard's own to set"),
        (["--srun=label"], 1, "not an option of srun"),
        (["--folder=/100%"], 1, "as a pattern"),
        (["--array=9-1"], 2, "is not an array"),
        (["--array=5%0"], 2, "is not an array"),
        (["--checkpoint-signal=KILL"], 2, "cannot be the checkpoint signal"),
        (["--checkpoint", "--time=1"], 1, "would never get to work"),
        (["--venv=a", "--conda=b"], 1, "Keep one"),
        (["--venv=/a:b"], 1, "goes on PATH"),
        (["--tensor-parallel=2"], 1, "takes no processes, parallel sizes or ports"),
        (["--launcher=megatron", "--gpus=2", "--tensor-parallel=3"], 1, "tensor"),
        (["--interactive", "--detach"], 2, "Leave out --detach"),
        (["--docker=--ipc=host"], 1, "options for docker"),
        (["--backend=docker", "--image=x", "--sbatch=--x"], 1, "sbatch"),
    ],
)
def test_bad_input_is_refused_by_name(dry_run, options, code, complaint):
    result = dry_run(*options, "true")

    assert (result.exit_code, complaint in result.stderr) == (code, True), result.output
    assert "hunter2" not in result.output


def test_all_of_a_graphs_faults_come_at_once(tmp_path):
    jobs = (
        Job("a", ("x",), after=("b",), array=Array(10**9)),
        Job("b", (), "x.sqsh", inputs=(Artifact("model", "/m"),)),
    )

    with pytest.raises(GpuyardError) as refusal:
        Client(tmp_path).dry_run(Run("r", jobs), Target())

    assert re.search(
        "(?s)a: It waits for.*b: The command.*b: It reads the artifact.*limit is 100,000", str(refusal.value)
    )
