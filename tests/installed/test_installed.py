"""Installed outside the checkout, in each of the three ways, the collection provisions a lab."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
LAB = "test-installed"


def run(*command, cwd, env=None):
    clean = {key: value for key, value in os.environ.items() if not key.startswith(("ANSIBLE_", "PYTHONPATH"))}
    done = subprocess.run(
        command, cwd=cwd, env=clean | (env or {}), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The work tree as a repository of its own, so that edits which are not committed yet are tested too."""
    copy = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Test", cwd=copy)
    return copy


def environment(folder, requirement=None):
    """A new environment that borrows this one's libraries, but not its editable collection."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv", cwd=folder)
    python = folder / "venv/bin/python"
    # A plain path in a .pth file does not bring that folder's own .pth files along.
    (next((folder / "venv/lib").glob("*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    if requirement:
        run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", "--quiet", requirement, cwd=folder)
    return python


def build_wheel(folder):
    # From the checkout, whose .dev folder can make a build come out empty.
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def from_wheel(source, folder):
    return environment(folder, build_wheel(folder))


def from_git(source, folder):
    return environment(folder, f"git+{source.as_uri()}")


def from_galaxy(source, folder):
    python = environment(folder)
    galaxy = (python, "-m", "ansible", "galaxy", "collection")
    run(*galaxy, "build", "--output-path", folder, source, cwd=folder)
    run(*galaxy, "install", "--offline", "-p", folder / "collections", next(folder.glob("*.tar.gz")), cwd=folder)
    return python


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
