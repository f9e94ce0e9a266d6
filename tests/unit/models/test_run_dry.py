"""Every context and model list of the corpus and the guide gives a dry run, or a refusal that names its reason."""

import json
import re
import shutil

import pytest
from click.testing import CliRunner

from gpuyard.cli import main
from tests.support.projects import all_contexts, copy_example, make_project, shellcheck

OUTSIDE_THE_GUIDE = re.compile(r'"(sglang-disagg|slurm_multi|primus)"')


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))

    def run(project, *args):
        monkeypatch.chdir(project)
        before = sorted(tmp_path.rglob("*"))
        result = CliRunner().invoke(main, ["model", "run", "--dry-run", *map(str, args)], catch_exceptions=False)
        assert sorted(tmp_path.rglob("*")) == before
        return result

    return run


def docker_and_slurm_contexts(corpus):
    return [context for context in all_contexts(corpus) if "k8s" not in context]


def scripts_of(text):
    parts = re.split(r"^# ---- (\S+) ----\n", text, flags=re.MULTILINE)
    return {name: body for name, body in zip(parts[1::2], parts[2::2], strict=True) if name.endswith(".sh")}


def test_every_context_gives_a_dry_run_or_names_what_is_outside_the_guide(corpus, dry_run, tmp_path):
    project, scripts, refused = copy_example(tmp_path), set(), 0
    contexts = docker_and_slurm_contexts(corpus)
    for context in contexts:
        result = dry_run(project, "-t", "spirals", "-c", json.dumps(context))
        if result.exit_code:
            assert result.exit_code == 4 and OUTSIDE_THE_GUIDE.search(result.stderr), (context, result.stderr)
            refused += 1
            continue
        on_slurm = "slurm" in context or context.get("distributed", {}).get("nnodes", 1) > 1
        assert ("sbatch" if on_slurm else "docker run") in result.stdout, (context, result.stdout)
        scripts.update(scripts_of(result.stdout).values())

    assert len(contexts) > 40 and refused == sum(bool(OUTSIDE_THE_GUIDE.search(json.dumps(c))) for c in contexts)
    assert shellcheck(sorted(scripts), tmp_path) == ""


@pytest.mark.parametrize(
    "context", [{"gpu_vendor": "AMD"}, {"gpu_vendor": "AMD", "slurm": {}}], ids=["docker", "slurm"]
)
def test_every_model_list_gives_a_dry_run(corpus, dry_run, tmp_path, context):
    lists = sorted((corpus / "workloads" / "models").glob("*--models.json"))
    for file in lists:
        project = tmp_path / file.stem
        project.mkdir()
        shutil.copy(file, project / "models.json")
        # The corpus has the lists, and not the Dockerfiles that they name.
        keys = json.dumps(context | {"MAD_CONTAINER_IMAGE": "rocm/pytorch"})

        result = dry_run(project, "-t", "all", "--ignore-deprecated", "-c", keys)

        assert result.exit_code == 0, (file.name, result.stderr)
        assert result.stdout.count("/files/run.sh ----") == len(json.loads(file.read_text())), file.name
    assert len(lists) == 6


def test_a_hand_written_manifest_gives_a_dry_run_or_names_its_launcher(corpus, dry_run, tmp_path):
    for file in (corpus / "workloads" / "models").glob("build-manifest--*"):
        result = dry_run(tmp_path, "-m", file)

        assert "sbatch" in result.stdout or OUTSIDE_THE_GUIDE.search(result.stderr), (file.name, result.stderr)


def test_the_examples_scripts_pass_shellcheck_with_every_step(dry_run, tmp_path):
    project = copy_example(tmp_path)
    steps = {
        "pre_scripts": [{"path": "scripts/spirals/run.sh"}],
        "post_scripts": [{"path": "scripts/spirals/run.sh", "args": "-r"}],
        "encapsulate_script": "scripts/wrapper.sh -v",
        "tools": [{"name": "rocprof"}, {"name": "gpu_info_power_profiler"}],
        "gpu_vendor": "AMD",
    }

    result = dry_run(project, "-t", "spirals", "-f", "slurm.json", "-c", json.dumps(steps))

    assert result.exit_code == 0 and "--nodes=2" in result.stdout and "--exclusive" not in result.stdout
    assert shellcheck(scripts_of(result.stdout).values(), tmp_path) == ""


@pytest.mark.parametrize(
    ("flags", "keys", "own", "seconds"),
    [
        ([], {}, {}, 7200),
        ([], {"timeout_multiplier": 2.5}, {"timeout": 100}, 250),
        ([], {}, {"timeout": -1}, 7200),
        (["--timeout", 7200], {}, {"timeout": 100}, 7200),
        (["--timeout", 0], {}, {"timeout": 100}, 0),
        ([], {"slurm": {"time": "48:00:00"}}, {}, 0),
    ],
)
def test_the_time_out_is_the_flags_then_the_models_then_the_default(dry_run, tmp_path, flags, keys, own, seconds):
    project = make_project(tmp_path / "project", "scratch", {"one": "true"}, one=own)

    result = dry_run(project, "-t", "one", *flags, "-c", json.dumps(keys))

    assert f"export _GPUYARD_TIMEOUT={seconds}\n" in result.stdout


def test_sizes_that_do_not_fit_are_refused_for_all_models_at_once(dry_run, tmp_path):
    project = make_project(tmp_path / "project", "scratch", {"one": "true", "two": "true"})
    keys = {"slurm": {"gpus_per_node": 2}, "distributed": {"launcher": "vllm"}, "vllm": {"tensor_parallel_size": 8}}

    result = dry_run(project, "-t", "all", "-c", json.dumps(keys))

    assert result.exit_code == 4 and "one, two: distributed (vllm)" in result.stderr


def test_dockers_own_options_keep_their_mounts_and_variables_on_slurm(dry_run, tmp_path):
    own = {"additional_docker_run_options": "-v /data:/in:ro -e A=b --ipc=host"}
    project = make_project(tmp_path / "project", "scratch", {"one": "true"}, one=own)

    result = dry_run(project, "-t", "one", "-c", '{"slurm": {}}')

    assert "/data:/in:ro" in result.stdout and "export A=b" in result.stdout and "--ipc=host" in result.stderr
