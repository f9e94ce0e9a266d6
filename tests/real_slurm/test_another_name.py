"""Slurm's backend, registered again as "pbs", runs jobs on a real Slurm and serves every command around them.

This Slurm has no container runtime, so pipelines, models and NCCL are compared as dry runs, in tests/unit/backends.
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.backend_contract import REGISTER_AGAIN
from tests.support.slurm_site import USER, slurm_site

EXAMPLE = Path(__file__).parents[2] / "examples/experiment"
PBS = ("--backend=pbs", "--host=login")


@pytest.fixture(scope="module")
def site():
    with slurm_site("debian13") as started:
        yield started


@pytest.fixture
def gpuyard(site, tmp_path):
    project = shutil.copytree(EXAMPLE, tmp_path / "project", ignore=shutil.ignore_patterns("experiments"))
    (ssh := tmp_path / "ssh").write_text(
        f'for last; do :; done; exec docker exec -i --user={USER} {site.container} sh -c "$last"'
    )
    env = os.environ | {"GPUYARD_SSH": f"sh {ssh}", "GPUYARD_HOST": "", "GPUYARD_FOLDER": ""}
    env |= {"GPUYARD_HOME": str(tmp_path / "home"), "GPUYARD_CONFIG": str(tmp_path / "config.toml")}
    (tmp_path / "config.toml").touch()

    def run(*words):
        command = [sys.executable, "-c", f"{REGISTER_AGAIN}\nfrom gpuyard.cli import main; main()", *map(str, words)]
        done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout) if "--format=json" in words else done.stdout

    return run


def test_a_job_is_configured_run_backed_up_watched_and_cleaned(gpuyard, tmp_path):
    gpuyard("init", "--force", *PBS, "--partition=spot", f"--backup={tmp_path / 'bucket'}")
    script = 'echo "$SLURM_JOB_PARTITION" > "$GPUYARD_OUTPUT/partition"'

    # The config file has the host and the partition.
    gpuyard("submit", "--backend=pbs", "--snapshot", "--wait", "--", "sh", "-c", script)
    gpuyard("sync")

    (backup,) = (tmp_path / "bucket").rglob("*.zip")
    assert zipfile.ZipFile(backup).read("partition") == b"spot\n"
    view = gpuyard("monitor", "--backend=pbs", "--format=json")
    assert [node["name"] for node in view["cluster"]["data"]["nodes"]] == ["n1", "n2", "n3"]
    assert view["cluster"]["data"]["queue"] == [] and '"backend": "pbs"' in json.dumps(view["runs"])
    cleaned = gpuyard("clean", "--backend=pbs", "--older-than=0", "--yes", "--format=json")
    assert cleaned["removed"] and "snapshot" in [item["kind"] for item in cleaned["items"]]


def test_an_experiment_runs_and_is_ranked(gpuyard, tmp_path):
    # These nodes count no memory.
    grid = tmp_path / "project/grid.yaml"
    grid.write_text(grid.read_text().replace("  memory_per_job: 200\n", ""))

    report = gpuyard("experiment", "run", "grid.yaml", *PBS, "--format=json")

    assert report["counts"] == {"ok": 6}
    assert [each["parameters"]["lrate"] for each in report["evaluations"]] == [0.5, 0.3, 0.1]
