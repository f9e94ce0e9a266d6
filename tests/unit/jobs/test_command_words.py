"""What a command's words lead to: its output folder, and its snapshot's copy of the code."""

import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

import gpuyard
from gpuyard.cli import main
from gpuyard.client.client import Client
from tests.support import stand_in_slurm


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project/src").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    stand_in_slurm.install(tmp_path, monkeypatch)
    return Path.cwd()


def said(run):
    return stand_in_slurm.run_task(Client().records.find(run.id))


@pytest.mark.parametrize(
    "command",
    [
        ["touch", "$GPUYARD_OUTPUT/made"],
        ["dd", "if=/dev/null", "status=none", "of=${GPUYARD_OUTPUT}/made"],
        ["sh", "-c", 'touch "$PLACE"'],
        ["sh", "-c", 'touch "$GPUYARD_OUTPUT/made"'],
        ["env", "bash", "-o", "pipefail", "-ec", 'touch "${GPUYARD_OUTPUT}"/made'],
        ["sh", "-c", 'touch "$1"', "sh", "$GPUYARD_OUTPUT/made"],
    ],
)
def test_the_output_variable_means_that_folder_whatever_its_name(tmp_path, command):
    run = gpuyard.submit(command, env={"PLACE": "$GPUYARD_OUTPUT/made"}, folder=tmp_path / 'a "b" $c')

    assert said(run) == ""
    assert (run.fetch(tmp_path / "out") / "made").exists()


def test_no_other_variable_is_replaced():
    assert said(gpuyard.submit(["echo", "$GPUYARD_OUTPUTS", "$HOME"])) == "$GPUYARD_OUTPUTS $HOME\n"


@pytest.mark.parametrize("backend", ["slurm", "sge", "docker", "k8s", "gce"])
def test_every_backend_leaves_the_variable_to_the_tasks_shell(backend):
    cloud = ["--project=p", "--zone=us-central1-a", "--bucket=bucket"] * (backend == "gce")
    words = ["submit", "--dry-run", f"--backend={backend}", *cloud, "--image=i", "x", "--out=$GPUYARD_OUTPUT"]

    result = CliRunner().invoke(main, words)

    assert '--out="$GPUYARD_OUTPUT"' in result.stdout.replace("$$", "$").replace('\\"', '"'), result.output


@pytest.mark.parametrize("command", ["{}/src/bin/run", "sh {}/src/bin/run", "sh {}/../link/src/bin/run"])
@pytest.mark.parametrize("workdir", [None, "src/bin"])
def test_a_full_path_into_a_snapshot_runs_the_copy(project, command, workdir):
    (project.parent / "link").symlink_to(project)
    Path("src/bin").mkdir()
    Path("src/bin/run").write_text("#!/bin/sh\necho as submitted\n")
    Path("src/bin/run").chmod(0o755)

    run = gpuyard.submit(command.format(project).split(), snapshot=True, workdir=workdir)
    Path("src/bin/run").write_text("#!/bin/sh\necho edited\n")

    assert said(run) == "as submitted\n"


def test_a_path_to_what_the_snapshot_leaves_behind_stays(project):
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".gitignore").write_text("data\n")
    Path("data").write_text("large")

    assert said(gpuyard.submit(["cat", project / "data"], snapshot=True)) == "large"


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (["sh", "-c", "python {}/src/a.py"], {}),
        (["sh", "-c", "cd '{}' && python src/a.py"], {}),
        (["python", "{}/src/a.py"], {"workdir": "/tmp"}),
        (["python", "-m", "a"], {"env": "/lib:{}/src"}),
        (["job.sbatch"], {}),
    ],
)
def test_a_full_path_that_cannot_be_led_to_the_copy_is_refused(project, command, options):
    Path("src/a.py").touch()
    Path("job.sbatch").write_text(f"#!/bin/sh\ncd {project}\n")
    if "env" in options:
        options = {"env": {"PYTHONPATH": options["env"].format(project)}}

    with pytest.raises(gpuyard.GpuyardError, match="is the original"):
        gpuyard.dry_run([word.format(project) for word in command], snapshot=True, **options)


def test_the_configs_partition_is_the_default_for_its_own_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GPUYARD_CONFIG", str(tmp_path / "config.toml"))
    done = CliRunner().invoke(main, ["init", "--host=login", "--partition=gpu"])
    assert done.exit_code == 0, done.output

    assert " --partition=gpu" in gpuyard.dry_run(["true"], host="login")
    assert " --partition=cpu" in gpuyard.dry_run(["true"], host="login", partition="cpu")
    assert " --partition=" not in gpuyard.dry_run(["true"], host="other")


def test_a_misspelt_command_suggests_the_right_one():
    assert "Did you mean 'submit'?" in CliRunner().invoke(main, ["sumbit"]).stderr
