"""`gpuyard pipeline start`, as far as it goes without a target."""

import itertools
import json
import os
import re
import sys

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.pipeline import pipeline_text
from gpuyard.cli import main
from gpuyard.core.validate import job_name
from gpuyard.formats.pipelines.run.as_run import valid_names
from tests.support.modelhub import serve
from tests.support.pipelines import EXAMPLE, write

BACKENDS = ("docker", "slurm", "argo", "modelhub")
ONE = [{"name": "a", "command": "true"}]


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GPUYARD_HOST", "MODELHUB_", "AZURE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))


def dry_run(file, *more):
    return CliRunner().invoke(main, ["pipeline", "start", "-f", str(file), "--dry-run", *more], catch_exceptions=False)


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.text("aA-_ é/", max_size=3) | st.text(max_size=80), unique=True))
def test_any_names_become_valid_and_distinct(names):
    valid = valid_names(names)

    assert len({name.lower() for name in valid.values()}) == len(names)
    assert all(job_name(name) == name for name in valid.values())


def test_a_valid_name_is_not_taken_by_one_that_had_to_change():
    valid = valid_names(["data prep", "data-prep", "Train model"])

    assert (valid["data-prep"], valid["Train model"]) == ("data-prep", "Train-model")


def test_the_guides_complete_pipelines_dry_run_everywhere(corpus, tmp_path):
    """tests/kubernetes/test_argo.py has Argo lint their Workflows."""
    guide = (corpus.parent / "seeds" / "pipelines.md").read_text(encoding="utf-8")
    complete = re.findall(r"```yaml\n(name: .*?)```", guide, re.DOTALL)
    for text in complete:
        (tmp_path / "guide.yaml").write_text(text)
        results = {backend: dry_run(tmp_path / "guide.yaml", "--backend", backend) for backend in BACKENDS}

        assert all(done.exit_code == 0 and "registry.example.com" in done.stdout for done in results.values())
    assert len(complete) == 2


def test_for_argo_it_prints_only_a_workflow_with_the_flags_in_it():
    flags = ("--backend", "argo", "--namespace", "team", "--service-account", "runner", "--time", "1h")

    done = dry_run(EXAMPLE / "pipeline.yaml", *flags)

    workflow = yaml.safe_load(done.stdout)
    assert (workflow["kind"], workflow["metadata"]["namespace"]) == ("Workflow", "team")
    assert "serviceAccountName: runner" in done.stdout and done.stdout.count("activeDeadlineSeconds: 3600") == 4


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_dry_run_shows_no_secret_and_writes_nothing(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELHUB_CLIENT_SECRET", "planted-client")
    stages = [
        {"name": name, "command": "true", "params": {"HF_TOKEN": f"planted-{number}", "EPOCHS": "seventeen"}}
        for number, name in enumerate(["1 é", "1_É"])
    ]

    done = dry_run(write(tmp_path, stages), "--backend", backend)

    assert done.exit_code == 0 and "seventeen" in done.stdout and "planted" not in done.output
    assert not (tmp_path / "home").exists()


def test_what_a_backend_cannot_honour_is_one_line_with_the_files_key(tmp_path):
    stages = [{"name": f"s {n}", "command": "true", "node_selector": {"gpu": "true"}} for n in range(9)]

    (line,) = dry_run(write(tmp_path, stages)).stderr.splitlines()

    assert line.startswith("Warning: node_selector of stages 's 0', 's 1', 's 2', 's 3', 's 4' and 4 more: Docker")


def test_an_invalid_file_starts_nothing(tmp_path):
    file = write(tmp_path, [{"name": "a"}])

    text, data = dry_run(file), dry_run(file, "--format", "json")

    assert (text.exit_code, text.stdout) == (1, "") and "Stage 'a' must have a 'command' field." in text.stderr
    assert data.exit_code == 1 and json.loads(data.stdout)["valid"] is False


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--backend k8s", 2, "docker, local, argo."),
        ("--partition gpu", 2, "--partition is for slurm or sge, and --backend is docker"),
        ("--backend modelhub --resume", 2, "--resume is for docker or slurm or sge or local or argo"),
        ("--backend argo --host login", 2, "--host is for docker or slurm"),
        ("--secret NOT_SET_HERE", 1, "NOT_SET_HERE is not set"),
        ("--resume", 1, "has no run to resume with --backend docker"),
        ("--validate --mode cicd", 0, "--mode cicd has no effect"),
        ("--pyproject pyproject.toml", 0, "pyproject has no effect on docker"),
    ],
)
def test_a_flag_takes_effect_or_is_named(flags, code, words, tmp_path):
    done = dry_run(write(tmp_path, ONE), *flags.split())

    assert done.exit_code == code and words in done.stderr


def test_the_stages_go_to_the_cluster_that_is_named(tmp_path):
    done = dry_run(write(tmp_path, ONE), "--backend", "slurm", "--clusters", "wice")

    assert done.exit_code == 0 and "wice" in done.stdout
    assert "--clusters is for slurm" in dry_run(write(tmp_path, ONE), "--clusters", "wice").stderr


@pytest.mark.parametrize("backend", ["docker", "slurm", "sge", "argo"])
@pytest.mark.parametrize("shape", ["a chain", "wide"])
def test_a_dry_runs_work_grows_in_line_with_the_stages(tmp_path, backend, shape):
    def lines_run(count):
        (tmp_path / "p.yaml").write_text(pipeline_text(shape, count))
        counter, before = itertools.count(), sys.gettrace()

        def trace(*_):
            next(counter)
            return trace

        sys.settrace(trace)
        try:
            assert dry_run(tmp_path / "p.yaml", "--backend", backend).exit_code == 0
        finally:
            sys.settrace(before)
        return next(counter)

    # The first fills the caches.
    _, few, more, most = map(lines_run, (15, 15, 55, 95))

    # One line that runs for each pair of stages would make this 1,600.
    assert (most - more) - (more - few) < 800


def test_a_bare_image_tag_is_not_looked_for_on_docker_hub(tmp_path):
    file = tmp_path / "pipeline.yaml"
    file.write_text(json.dumps({"name": "p", "experiment_id": "1", "image_tag": "1.0.0", "stages": ONE}))

    assert "only ModelHub knows" in dry_run(file).stderr
    assert dry_run(file, "--image", "localhost:1/mine:1.0.0").exit_code == 0


def test_modelhub_gets_the_pipeline_once(tmp_path):
    words = ["pipeline", "start", "-f", str(write(tmp_path, ONE)), "--backend", "modelhub"]

    with serve() as service:
        done = CliRunner().invoke(main, words, env=service.environ, catch_exceptions=False)

    assert done.exit_code == 0 and json.loads(done.stdout)["name"] == "test" and len(service.runs) == 1
