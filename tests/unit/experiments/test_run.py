"""Experiment files are read, scheduled, and run as local processes."""

import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.cli import main
from gpuyard.client.client import Client
from gpuyard.config.settings import Cluster, Settings
from gpuyard.core import own_folder
from gpuyard.core.run import Array, Target
from gpuyard.formats.experiments.experiment import Experiment
from gpuyard.formats.experiments.read.job import days_hours_minutes
from gpuyard.formats.experiments.run import configs, runner
from tests.support.messages import logged

META = """\
meta_job_args:
  experiment_type: {}
  base_train_fname: train.sh
  base_train_config: base.yaml
  experiment_dir: out/first
"""
SINGLE, SEARCH = META.format("single-config"), META.format("hyperparameter-search")
SEEDS = META.format("multiple-configs") + "multi_config_args: {config_fnames: [base.yaml], random_seeds: [1, 2]}\n"
RANDOM = f"""{SEARCH}param_search_args:
  search_resources: {{num_total_evals: 2, num_seeds_per_eval: 2}}
  search_config:
    search_type: random
    search_params:
      real: {{rate: {{begin: 1e-04, end: 1e-01, prior: log-uniform}}}}
      integer: {{size: {{begin: 1, end: 100, prior: uniform}}}}
      categorical: {{kind: [a, b, c]}}
"""


def grid(parameters, more=""):
    return f"{SEARCH}param_search_args:\n  search_type: grid\n  {more}\n  params_to_search: {parameters}\n"


def sharing(paths):
    return SEEDS.replace("out/first\n", f"out/first\n  shared_paths: {paths}\n")


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "train.sh").write_text('echo "performance: 1 score"')
    (folder / "base.yaml").write_text("train_config: {rate: 1, size: 1, kind: a}\n")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    for name in ("GPUYARD_HOST", "GPUYARD_FOLDER", "GPUYARD_PURPOSE"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def prepare(project):
    def prepared(text, backend="slurm", config=None, **options):
        (project / "e.yaml").write_text(text)
        chosen = runner.Options(dry_run=True, **options)
        arguments = (Target(backend), None, Client(), config or Settings())
        return runner.prepare(Path("e.yaml"), chosen, *arguments)

    prepared.said = logged()
    return prepared


@pytest.fixture
def run(project, monkeypatch):
    pause = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: pause(min(seconds, 0.05)))

    def ran(text, *words):
        (project / "e.yaml").write_text(text)
        result = CliRunner().invoke(main, ["experiment", "run", "e.yaml", *words], catch_exceptions=False)
        print(result.output)
        return result

    return ran


def test_a_random_seed_gives_one_schedule_for_good(prepare):
    plan = prepare(RANDOM).plan

    assert plan.seeds == (961343, 557858)
    assert [each.parameters for each in plan.candidates] == [
        {"kind": "a", "rate": 0.000251339732, "size": 42},
        {"kind": "b", "rate": 0.00418598723, "size": 1},
    ]
    assert prepare(RANDOM, seed=7).plan == prepare(RANDOM, config=Settings(random_seed=7)).plan != plan


def test_a_grid_has_mles_order_and_round_values(prepare):
    text = grid(
        "{real: {rate: {begin: 0.1, end: 0.5, bins: 3}}, integer: {size: {begin: 1, end: 2, bins: 5}}}",
        "num_search_batches: 2\n  num_iter_per_batch: 2",
    )

    prepared = prepare(text)

    assert [(each.name, *each.parameters.values()) for each in prepared.plan.candidates] == [
        *(("b_1_eval_0", 0.1, 1), ("b_1_eval_1", 0.1, 2), ("b_2_eval_0", 0.3, 1), ("b_2_eval_1", 0.3, 2))
    ]
    assert prepared.run.jobs[0].array == Array(4, 2)
    assert "the grid has 6 points, so only its first 4 run" in prepare.said[0]


def test_a_large_sweep_is_split_into_arrays_that_keep_the_cap_between_them(prepare):
    text = grid("{real: {rate: {begin: 0, end: 1, bins: 1500}}}") + "post_processing_args: {processing_fname: train.sh}"

    first, second, post = prepare(text, max_running=5).run.jobs

    assert (first.array, second.array, second.after_any) == (Array(1001, 5), Array(499, 5), ("trials-1",))
    assert (post.after, second.shares, set(second.files)) == (
        ("trials-1", "trials-2"),
        "trials-1",
        {"run.sh", "trials"},
    )
    assert prepare(text).run.jobs[1].after_any == ()


def test_all_faults_come_at_once_with_their_lines(prepare):
    text = grid("{real: {rate: {begin: 2, end: 1}}}", "problem_type: last") + "single_job_args:\n  time_per_job: 5\n"

    with pytest.raises(GpuyardError) as refusal:
        prepare(text + "  num_gpu: 1\n")

    assert sorted(int(line.split(":")[1]) for line in str(refusal.value).splitlines()) == [8, 9, 9, 11]
    assert 'The nearest known one is "num_gpus"' in prepare.said[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (RANDOM.replace("random", "hyperband"), "search type Hyperband is not supported"),
        (META.format("population-based-training"), "search type PBT"),
        (RANDOM.replace("evals: 2", "evals: 50001"), "limit is 100,000 jobs, and this makes 100,002"),
        (RANDOM.replace("1e-04", "0"), "has to begin above 0"),
        (SEEDS.replace("[1, 2]", "[1, 1]"), "each only once"),
        (SINGLE.replace("out/first", "."), "holds the code"),
        (SINGLE.replace("train.sh", "../train.sh"), "That is outside"),
        (SINGLE + "single_job_args: {use_conda_venv: true}", "there is no env_name"),
        (SINGLE + "single_job_args: {log_file: ../x}", "without a folder"),
        (RANDOM.replace("random", "bayes"), r"Choose from: Grid, Random\.$"),
        (META.format("sweep"), r"Choose from: single-config, multiple-configs, hyperparameter-search\.$"),
        (sharing("[../data]"), "inside the code's folder"),
        (sharing("[out]"), "holds the script, a config or the results"),
        (
            grid("{categorical: {kind: a}}", "eval_metrics: objective"),
            'max_objective: is missing, and the name "objective"',
        ),
        (SINGLE + "single_job_args: {time_per_job: 00:30:00}", "Write 30h for 30 hours, or 30m for 30 minutes"),
        (SINGLE + "single_job_args: {time_per_job: 01:45:30}", "Write 1d45h30m for .*, or 1h45m30s for 1 hour"),
        (SINGLE + "single_job_args: {time_per_job: 12:00:00}", "Write 12d for 12 days, or 12h for 12 hours"),
        (SINGLE + "single_job_args: {memory_per_job: 16}", "Write 16G, or 16M"),
        (SINGLE + "single_job_args: {memory_per_cpu: 0.5}", "Write 0.5G, or 0.5M"),
        (grid("\n    categorical:\n      rate: 0.1, 0.2"), r'\[0.1, 0.2\] for several, or \["0.1, 0.2"\]'),
        (grid("{categorical: [a]}"), "Write keys and their values"),
        ("[]", "Write keys and their values"),
    ],
)
def test_what_cannot_run_is_refused(prepare, text, words):
    with pytest.raises(GpuyardError, match=words):
        prepare(text)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("00:23:59", 1439), ("07:00:00", 10080), ("00:00:90", 90), ("30h", 1800), ("12d", 17280), ("1d45h30m", 4170)],
)
def test_a_time_that_has_one_reading_is_taken(prepare, text, minutes):
    job = prepare(SINGLE + f"single_job_args: {{time_per_job: {text}}}").run.jobs[0]

    assert job.resources.time_limit_s == minutes * 60


@settings(max_examples=200, derandomize=True)
@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 99) | st.just(0))
def test_both_readings_of_a_refused_time_can_be_written(first, second, third):
    try:
        assert days_hours_minutes(f"{first:02}:{second:02}:{third:02}") == ((first * 24 + second) * 60 + third) * 60
        assert second < 24
    except GpuyardError as error:
        readings = [days_hours_minutes(each) for each in re.findall(r"(\w+) for [0-9]", str(error))]
        meant = [((first * 24 + second) * 60 + third) * 60, (first * 60 + second) * 60 + third]
        assert readings == (meant if any(meant) else [])


def test_the_configs_defaults_fill_the_gaps(prepare, monkeypatch):
    monkeypatch.setenv("WORKON_HOME", "/envs")
    defaults = {"num_logical_cores": 2, "gpu_type": "tesla", "memory_per_job": 900, "env_name": "site"}
    config = Settings(use_conda=True, slurm=Cluster(partitions=("a", "b"), job_defaults=defaults))
    block = "single_job_args: {time_per_job: 12:01:02, memory_per_cpu: 500, use_venv_venv: true}"

    job = prepare(SINGLE + block, config=config).run.jobs[0]

    assert (job.resources.time_limit_s, job.resources.memory_mib) == (12 * 86400 + 3720, 1000)
    assert (job.resources.gpu_type, job.placement.partition, job.venv, job.conda) == (None, "a,b", "/envs/site", None)
    assert prepare(SINGLE, config=config).run.jobs[0].conda == "site"


def test_a_vm_is_preemptible_unless_the_file_says_not(prepare):
    assert prepare(SINGLE, "gce").run.jobs[0].vm.spot
    vm = prepare(SINGLE + "single_job_args: {preemptible: false, use_tpus: true}", "gce").run.jobs[0].vm
    assert (vm.spot, vm.tpu) == (False, "v5litepod-8")


_TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=60)
@given(_VALUES)
def test_json_and_yaml_read_a_value_alike(value):
    text = configs.literal(value)

    assert repr(json.loads(text)) == repr(yaml.safe_load(f"key: {text}")["key"]) == repr(value)
    assert len(text.splitlines()) == 1


def test_values_keep_their_type_and_meaning_in_a_trials_config(run, project):
    (project / "base.yaml").write_text(
        "train_config: &a {rate: 1, decay: 1e-05, tag: '1e-05', 7: x, opt: {a: 1, b: 2}}\nother: *a\n"
    )
    nasty = 'it\'s "$(x)" %s \\n\né'
    choices = f"rate: 1e-04, 'model:v': [['1e-04', 007, NO, 0.10, null]], opt: {{b: 3}}, text: {json.dumps(nasty)}"

    assert run(grid(f"{{categorical: {{{choices}}}}}")).exit_code == 0

    config = yaml.safe_load((project / "out/first/b_1_eval_0/seed_0/base.yaml").read_text())
    base = {"rate": 1, "decay": 1e-5, "tag": "1e-05", 7: "x", "opt": {"a": 1, "b": 2}}
    assert config["train_config"] == base | {"rate": 1e-4, "opt": {"a": 1, "b": 3}, "text": nasty}
    assert (config["other"], config["model_config"]) == (base, {"v": ["1e-04", "007", "NO", 0.1, None]})


def test_resume_keeps_what_succeeded_and_steps_share_the_experiment_dir(run, project, tmp_path, monkeypatch):
    monkeypatch.setattr(own_folder, "MOST_BYTES", 100_000)
    subprocess.run(["git", "init", "-q"], check=True)
    for name, text in {"data/in": "ignored\n", "big/in": "x" * 200_000, ".gitignore": "/data\n/out\n"}.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    (project / "pre.sh").write_text(f'mkdir "$4" && cp data/in "$4" && [ -L big ] && echo pre >> {tmp_path}/ran')
    (project / "post.sh").write_text("cat out/first/figures/in out/first/base/*/exit_status > out/first/summary")
    train = f'echo "$6" >> {tmp_path}/ran; echo "said $6"; echo "warned" >&2\n'
    (project / "train.sh").write_text(train + '[ "$6" = 1 ] || exit 3')
    text = f"""{sharing("big")}single_job_args: {{log_file: log, err_file: err}}
pre_processing_args: {{processing_fname: pre.sh, extra_cmd_line_input: {{figures: out/first/figures}}}}
post_processing_args: {{processing_fname: post.sh}}"""
    results = project / "out/first"

    failed = run(text, "--format=json", "--purpose", "a", "try")
    assert [task["state"] for task in json.loads(failed.stdout)["tasks"]] == ["succeeded"] * 2 + ["failed", "skipped"]
    assert (failed.exit_code, (results / "base/seed_2/exit_status").read_text()) == (1, "3\n")
    assert "other configs" in run(text.replace("[1, 2]", "[1, 3]"), "--resume").stderr
    (project / "train.sh").write_text(train)

    assert run(text, "--resume").exit_code == 0

    assert sorted((tmp_path / "ran").read_text().split()) == ["1", "2", "2", "pre"]
    assert (results / "summary").read_text() == "ignored\n0\n0\n"
    logs = [(results / "base/seed_2" / name).read_text() for name in ("log.txt", "err.err", "output.log")]
    assert (logs[:2], sorted(logs[2].splitlines())) == (["said 2\n", "warned\n"], ["said 2", "warned"])
    assert Experiment.of_folder(results).purpose == "a try"
    assert "nothing to resume" in run(text, "--resume").stderr
    assert "resumed already" in run(text, "--resume", json.loads(failed.stdout)["id"]).stderr


def test_a_corrected_metric_ranks_again_and_reruns_nothing(run, project):
    text = grid("{categorical: {kind: [a]}}", "eval_metrics: scroe\n  max_objective: true")
    assert run(text).exit_code == 1

    again = run(text.replace("scroe", "score"), "--resume")

    assert (again.exit_code, len(list(Client().records.ids()))) == (0, 1) and "score 1" in again.stdout


@pytest.mark.parametrize(("name", "load"), [("base.json", json.loads), ("base.yaml", yaml.safe_load)])
def test_an_infinite_number_stays_one(prepare, project, name, load):
    (project / "base.json").write_text('{"rate": 1, "clip": 1e999}')
    (project / "base.yaml").write_text("{rate: 1, clip: .inf}")
    plan = prepare(grid("{categorical: {rate: [-.inf]}}").replace("base.yaml", name)).plan

    template = configs.template(project / name, ["rate"])

    before, _, after = template.parts
    filled = before + template.filling("rate", plan.candidates[0].parameters["rate"]) + after
    assert load(filled) == {"rate": -math.inf, "clip": math.inf}


def test_ctrl_c_leaves_the_run_going_and_a_cancelled_trial_is_no_success(run, project, tmp_path):
    (project / "train.sh").write_text(f"sleep 300 & trap 'echo saved; exit 0' TERM; : > {tmp_path}/began; wait")
    (project / "e.yaml").write_text(SINGLE)
    program = "import signal; signal.signal(2, signal.default_int_handler); from gpuyard.cli import main; main()"
    argv = [sys.executable, "-c", program, "experiment", "run", "e.yaml"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as waiting:
        assert any(": running" in line for line in waiting.stderr)
        os.kill(waiting.pid, signal.SIGINT)
        said = waiting.stderr.read()
    client = Client()
    record = client.records.find(None)
    try:
        assert f"goes on. To get its results: gpuyard experiment report {record.id}" in said
        assert "still going" in run(SINGLE, "--resume").stderr
        assert any((tmp_path / "began").exists() for _ in client.watch(record))
    finally:
        client.cancel(record)

    client.wait(record)
    folder = Path(record.work, "results/trials/base")
    assert [(folder / name).read_text() for name in ("exit_status", "output.log")] == ["143\n", "saved\n"]


def test_every_corpus_file_gives_a_dry_run_or_names_its_search_type(run, corpus):
    texts = [path.read_text() for path in (corpus / "workloads/experiments").glob("*.yaml")]
    results = [run(text, "--dry-run", "-resource", "slurm-cluster") for text in texts if "meta_job_args" in text]

    refused = [result.stderr.partition("the search type ")[2].split()[0] for result in results if result.exit_code]
    assert sorted(refused) == ["Halving", "Nevergrad", "PBT", "SMBO", "SMBO"]
    assert sum(" --array=0-" in result.stdout for result in results) == len(results) - 5 > 0
    assert not any("unknown key" in result.stderr for result in results)
