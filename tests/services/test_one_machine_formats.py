"""NCCL's tests on a real Docker engine, and models as real local processes. Neither has GPUs here."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuyard.lab.torch_image import ensure_torch_image
from tests.support.engine import busybox_image, require_engine
from tests.support.projects import by_model, context, log_of, make_project, perf_rows

GOOD = 'echo "performance: 12.5 samples_per_second"\n'


@pytest.fixture
def gpuyard(tmp_path):
    def run(*words, cwd=tmp_path):
        command = [Path(sys.executable).with_name("gpuyard"), *map(str, words), "--format=json"]
        env = os.environ | {"GPUYARD_HOME": str(tmp_path / "home"), "GPUYARD_HOST": "", "GPUYARD_FOLDER": ""}
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
        print(done.stdout, done.stderr)
        return done

    return run


def test_a_collective_runs_on_docker_and_is_judged(gpuyard):
    require_engine()
    shape = "--gpus-per-node=0", "--tasks-per-node=2", "-b1K", "-e4K", "-n2", "-w1"

    done = gpuyard("nccl", "run", "--backend=docker", f"--image={ensure_torch_image()}", *shape)

    report = json.loads(done.stdout)
    assert done.returncode == 0 and report["passed"] and "CPU, gloo" in report["label"]


def test_a_collective_that_cannot_start_on_docker_does_not_pass(gpuyard):
    with busybox_image() as image:
        done = gpuyard("nccl", "run", "--backend=docker", f"--image={image}", "--gpus-per-node=0")

    assert done.returncode == 1 and not json.loads(done.stdout)["passed"]


def test_nccl_tests_are_built_once_on_docker_and_one_task_gets_all_gpus(gpuyard, tmp_path):
    """The image's `make` is a stand-in, since a real build needs CUDA."""
    (source := tmp_path / "source").mkdir()
    (source / "Makefile").touch()
    (tools := tmp_path / "tools").mkdir()
    (tools / "make").write_text("#!/bin/sh\nmkdir -p build && cp /bin/true build/all_reduce_perf\n")
    (tools / "make").chmod(0o755)
    with busybox_image() as image:
        target = "--backend=docker", f"--image={image}"
        build = "nccl", "build", source, *target, f"--mount={tools}:/usr/local/bin", "--make-option=MPI_HOME=/"

        built = [json.loads(gpuyard(*build).stdout)["built"] for _ in range(2)]
        planned = gpuyard("nccl", "run", *target, "--program=nccl-tests", "--gpus-per-node=4", "--dry-run")

    assert built == [True, False] and " -g 4 " in json.loads(planned.stdout)["dry_run"]


def test_models_run_as_local_processes_and_each_gets_its_true_status(gpuyard, tmp_path):
    scripts = {
        "good": f"echo weights > model.pt; {GOOD}",
        "crash": f"{GOOD}exit 7",
        "silent": "true",
        "reads": f'cat "$MAD_DATAHOME/a" /myworkspace/notes /given/a && ! touch "$MAD_DATAHOME/b" && {GOOD}',
    }
    (data := tmp_path / "data").mkdir()
    (data / "a").write_text("the data\n")
    files = {"data.json": json.dumps({"set": {"local": {"path": str(data)}}}), "notes": "the notes\n"}
    reads = {"data": "set", "additional_docker_run_options": f"-v {data}:/given --shm-size=1g"}
    project = make_project(tmp_path / "project", "no-such-image", scripts, files, reads=reads)

    done = gpuyard("model", "run", "-t", "all", "--backend=local", *context(gen_sys_env_details=False), cwd=project)

    statuses = {name: row["status"] for name, row in by_model(done).items()}
    assert statuses == {"good": "SUCCESS", "crash": "FAILURE", "silent": "FAILURE", "reads": "SUCCESS"}
    assert done.returncode == 3 and "no image is built" in done.stderr and "no use for --shm-size=1g" in done.stderr
    assert {row["docker_image"] for row in perf_rows(project)} == {""}
    assert "the data\nthe notes\nthe data\n" in log_of(project, "reads") and os.listdir(data) == ["a"]
    assert [path.read_text() for path in project.glob("**/model.pt")] == ["weights\n"]
    assert not (project / "run_directory").exists() and not (project / "build_manifest.json").exists()
