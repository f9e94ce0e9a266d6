"""`gpuyard experiment run --backend k8s` against a real API server and scheduler."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from gpuyard.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "experiment"
# The loss is the learning rate, and the highest one crashes with its second seed.
TRAIN = """\
rate=$(sed -n 's/.*"lrate": *\\([0-9.]*\\).*/\\1/p' "$4")
echo "performance: $rate loss"
echo "$rate $6" | tee "$2/model" > note
[ "$rate $6" != "0.5 2" ]
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Path(shutil.copytree(EXAMPLE, tmp_path / "project"))
    (project / "train.sh").write_text(TRAIN)
    grid = (project / "grid.yaml").read_text().replace("train.py", "train.sh").replace("bins: 3", "bins: 2")
    (project / "grid.yaml").write_text(grid)
    monkeypatch.chdir(project)
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("GPUYARD_HOST", raising=False)
    return project


def gpuyard(*words):
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    print(done.output)
    return done


@pytest.fixture
def run(yard):
    target = "--backend=k8s", f"--kubeconfig={yard.target.kubeconfig}", f"--image={yard.image}"
    return lambda *more: gpuyard("experiment", "run", "grid.yaml", *target, "--format=json", *more)


def test_the_trials_results_come_back_and_are_ranked(run, project, yard):
    done = run()

    report, results = json.loads(done.stdout), project / "experiments/grid"
    assert done.exit_code == 1 and "--resume" not in done.stderr
    assert [task["state"] for task in report["tasks"]] == ["succeeded", "succeeded", "succeeded", "failed"]
    assert json.loads((results / "best_config.json").read_text())["train_config"]["lrate"] == 0.1
    for name in ("model", "workdir/note"):
        notes = sorted(path.read_text() for path in results.glob(f"*/seed_*/{name}"))
        assert notes == ["0.1 1\n", "0.1 2\n", "0.5 1\n", "0.5 2\n"]

    again = gpuyard("experiment", "report", report["id"], "--output", project / "again")

    assert (project / "again/ranking.csv").read_text() == (results / "ranking.csv").read_text(), again.output
    assert "Kubernetes cannot run --resume" in run("--resume").stderr


@pytest.mark.parametrize("step", ["pre", "post"])
def test_a_processing_step_is_refused_by_name(run, project, yard, step):
    with (project / "grid.yaml").open("a") as file:
        yaml.safe_dump({f"{step}_processing_args": {"processing_fname": "train.sh"}}, file)

    done = run()

    assert done.exit_code == 1 and f"Kubernetes cannot run {step}-processing ({step}_processing_args)" in done.stderr
    assert not yard.left()
