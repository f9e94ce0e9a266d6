"""Where a task starts and in which environment, in a real shell."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from gpuyard.core import shell
from gpuyard.core.run import JOB_OUTPUT, Code, Job
from gpuyard.core.task_script import task_script


@pytest.fixture
def run(tmp_path):
    def run(script, *args, **fields):
        task = tmp_path / "my work/jobs/a/task.sh"
        task.parent.mkdir(parents=True, exist_ok=True)
        task.write_bytes(shell.encoded(task_script(Job("a", ("sh", "-c", script, *args), **fields))))
        env = {"HOME": str(tmp_path), "PATH": os.defpath}
        return subprocess.run(["sh", task], capture_output=True, text=True, env=env)

    return run


@pytest.mark.parametrize(("workdir", "start"), [(None, "my work/code/a"), ("$b c", "my work/code/a/$b c"), ("~", "")])
def test_a_job_starts_in_its_copy_of_the_code_and_knows_its_output_folder(run, tmp_path, workdir, start):
    (tmp_path / "my work/code/a/$b c").mkdir(parents=True)

    done = run('pwd; echo "$0"', JOB_OUTPUT, code=Code("/elsewhere"), workdir=workdir)

    assert done.stdout.splitlines() == [str(tmp_path / start), str(tmp_path / "my work/results/a")]


def test_a_virtual_environment_comes_before_the_jobs_own_path(run, tmp_path):
    venv.create(tmp_path / "my env", symlinks=True)

    done = run("python -c 'import sys; print(sys.prefix)'", venv="my env", environment={"PATH": os.defpath})

    assert done.stdout == f"{tmp_path}/my env\n"


def test_a_conda_environment_needs_no_conda_and_its_scripts_may_need_bash(run, tmp_path):
    (tmp_path / "env/conda-meta").mkdir(parents=True)
    (tmp_path / "env/etc/conda/activate.d").mkdir(parents=True)
    (tmp_path / "env/etc/conda/activate.d/x.sh").write_text("words=(a b); export WORD=${words[1]}")

    done = run('echo "$WORD $CONDA_PREFIX ${PATH%%:*}"', conda=f"{tmp_path}/env")

    assert done.stdout == f"b {tmp_path}/env {tmp_path}/env/bin\n"


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_micromamba_finds_an_environment_by_name(run, tmp_path):
    variables = {"MAMBA_EXE": shutil.which("micromamba"), "MAMBA_ROOT_PREFIX": str(tmp_path)}
    (tmp_path / "envs/mine/conda-meta").mkdir(parents=True)

    assert run('echo "$CONDA_PREFIX"', conda="mine", environment=variables).stdout == f"{tmp_path}/envs/mine\n"
    assert run("true", conda="other", environment=variables).returncode == 1


@pytest.mark.parametrize("fields", [{"venv": "/no such"}, {"conda": "no such"}, {"conda": "/no such"}])
def test_a_missing_environment_stops_the_job_even_if_another_is_active(run, tmp_path, fields):
    (tmp_path / "conda-meta").mkdir()

    done = run("echo ran", environment={"CONDA_PREFIX": str(tmp_path)}, **fields)

    assert (done.returncode, done.stdout) == (1, "")
    assert " has no " in done.stderr and "no such" in done.stderr


def test_what_python_prints_is_in_the_log_even_if_it_is_killed(run):
    killed = f"{sys.executable} -c 'import os; print(1); os.kill(os.getpid(), 9)'"

    assert run(killed).stdout == "1\n"
    assert run(killed, environment={"PYTHONUNBUFFERED": ""}).stdout == ""
