"""Installed outside the checkout, in each of the three ways, the collection provisions a lab."""

import json
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.support.engine import busybox_image
from tests.support.installs import ROOT, build_wheel, from_galaxy, from_git, from_wheel, galaxy_player, run, work_tree
from tests.support.projects import make_project, perf_rows

BIN = Path(sys.executable).parent
LAB = "test-installed"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return work_tree(tmp_path_factory.mktemp("source"))


def test_the_wheel_holds_every_file(tmp_path):
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        held = {name.removeprefix("ansible_collections/gpuyard/cluster/") for name in wheel.namelist()}

    tracked = run("git", "ls-files", "gpuyard", "meta", "playbooks", "plugins", "roles", cwd=ROOT).splitlines()
    assert tracked and not {name for name in tracked if (ROOT / name).exists()} - held


@pytest.mark.parametrize("install", [from_wheel, from_git, from_galaxy])
@pytest.mark.slow
def test_the_installed_collection_provisions_a_single_host(install, source, tmp_path):
    python = install(source, tmp_path)
    gpuyard = BIN / "gpuyard" if install is from_galaxy else python.with_name("gpuyard")
    (tmp_path / "lab.yml").write_text(
        f"name: {LAB}\nnodes:\n  - {{name: solo, groups: [slurm_controller, slurm_compute], gpus: 'a100:2'}}\n"
    )
    # The address is that of inventories/workstation.
    options = ("-i", "inventories/lab", "-e", "slurm_host_address=localhost")
    playbook = (python, "-m", "ansible", "playbook", *options, "gpuyard.cluster.site")
    try:
        run(gpuyard, "lab", "up", "lab.yml", cwd=tmp_path)
        output = run(*playbook, cwd=tmp_path, env={"ANSIBLE_COLLECTIONS_PATH": str(tmp_path / "collections")})
    finally:
        run(gpuyard, "lab", "down", "--name", LAB, cwd=tmp_path)

    assert "Nodes: 1 passed, 0 failed" in output
    assert f"included: {tmp_path}" in output and str(ROOT) not in output


def test_a_galaxy_install_runs_a_pipeline_and_a_model_with_its_own_code(tmp_path):
    play = galaxy_player(tmp_path)
    with busybox_image() as image:
        stage = {"name": "a", "type": "custom", "command": "sh -c 'echo ran $((6 * 7))'"}
        (tmp_path / "p.yaml").write_text(
            json.dumps({"name": "p", "experiment_id": "1", "image": image, "stages": [stage]})
        )
        project = make_project(tmp_path / "project", image, {"good": "echo 'performance: 42 things'"})

        play("pipeline", {"gpuyard_pipeline_file": str(tmp_path / "p.yaml")})
        logs = run(BIN / "gpuyard", "logs", cwd=tmp_path, env={"GPUYARD_HOME": str(tmp_path / "home")})
        play("run_models", {"gpuyard_models_project": str(project), "gpuyard_models_tags": ["good"]})

    assert logs == "ran 42\n"
    assert [(row["status"], row["performance"]) for row in perf_rows(project)] == [("SUCCESS", "42")]


def test_an_execution_environment_gets_the_requirements_that_pip_would(source, tmp_path):
    from_galaxy(source, tmp_path)

    found = yaml.safe_load(run(BIN / "ansible-builder", "introspect", tmp_path / "collections", cwd=tmp_path))

    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    python, system = ({line.partition("#")[0].strip() for line in found[kind]} for kind in ("python", "system"))
    assert python and python <= set(declared)
    assert "openssh-client [platform:dpkg]" in system
