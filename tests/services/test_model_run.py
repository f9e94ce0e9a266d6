"""`gpuyard model run` on a real Docker engine, without GPUs."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpuyard.lab.torch_image import ensure_torch_image
from tests.cluster.slurm import eventually
from tests.support.engine import busybox_image, docker, require_engine
from tests.support.projects import by_model, context, copy_example, log_of, make_project, perf_rows

ROOT = Path(__file__).parents[2]
GOOD = 'echo "performance: 12.5 samples_per_second"\n'
JSON = ("--format", "json")


@pytest.fixture(scope="module")
def base():
    with busybox_image() as name:
        yield name


@pytest.fixture
def gpuyard(tmp_path):
    def run(project, *args, env=(), program="gpuyard"):
        done = subprocess.run(
            [Path(sys.executable).with_name(program), *map(str, args)],
            cwd=project,
            env=os.environ | {"GPUYARD_HOME": str(tmp_path / "home")} | dict(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        print(done.stdout, done.stderr)
        return done

    yield run
    for manifest in tmp_path.glob("*/build_manifest.json"):
        for name in json.loads(manifest.read_text())["built_images"]:
            subprocess.run(["docker", "rmi", "--no-prune", name], capture_output=True)


@pytest.fixture
def project(tmp_path, base):
    return lambda scripts, files=(), **fields: make_project(tmp_path / "project", base, scripts, files, **fields)


def test_the_example_trains_and_its_metric_reaches_perf_csv(gpuyard, tmp_path):
    require_engine()
    example = copy_example(tmp_path)
    on_cpus = context(n_gpus=0, docker_build_arg={"BASE_DOCKER": ensure_torch_image()})

    done = gpuyard(example, "model", "run", "--tags", "spirals", "--live-output", *on_cpus)

    (row,) = perf_rows(example)
    assert done.returncode == 0 and "accuracy on new points" in done.stdout
    assert (row["model"], row["status"], row["metric"]) == ("spirals", "SUCCESS", "samples_per_second")
    assert f"performance: {row['performance']} " in log_of(example, "spirals") and float(row["performance"]) > 0
    assert list(example.glob("model_results/*/spirals/spirals_env.txt"))


def test_every_model_runs_and_each_gets_its_true_status(gpuyard, project):
    folder = project(
        {
            "crash": f"{GOOD}echo cannot open the dataset; exit 7",
            "late": f"trap 'exit 0' TERM; {GOOD}sleep 60 & wait",
            "hungry": f"{GOOD}tail /dev/zero",
            "silent": "true",
            "traceback": f"{GOOD}echo 'RuntimeError: no kernel image'",
            "no-data": GOOD,
            "greedy": GOOD,
            "old": GOOD,
            "good": GOOD,
        },
        {"data.json": json.dumps({"gone": {"local": {"path": "/nonexistent"}}})},
        late={"timeout": 2},
        hungry={"additional_docker_run_options": "--memory 32m --memory-swap 32m"},
        greedy={"n_gpus": "64"},
        old={"is_deprecated": True},
        **{"no-data": {"data": "gone"}},
    )

    done = gpuyard(folder, "model", "run", "-t", "all", *JSON, *context(timeout_multiplier=0.5))

    rows = by_model(done)
    expected = {
        "crash": "failed with exit code 7; the log says: cannot open the dataset",
        "late": "timed_out",
        "hungry": "out_of_memory",
        "silent": "no metric",
        "traceback": "RuntimeError",
        "no-data": "/nonexistent",
        "greedy": "needs 64",
    }
    assert done.returncode == 3
    for name, words in expected.items():
        assert (rows[name]["status"], rows[name]["performance"]) == ("FAILURE", "") and words in rows[name]["reason"]
    assert (rows["good"]["status"], rows["good"]["performance"], rows["old"]["status"]) == (
        "SUCCESS",
        "12.5",
        "SKIPPED",
    )
    status = json.loads(gpuyard(folder, "status", *JSON).stdout)
    assert [task["job"] for task in status["tasks"] if task["state"] == "succeeded"] == ["good"]
    assert by_model(gpuyard(folder, "model", "results", *JSON)) == rows
    assert "timed out after 1 s" in log_of(folder, "late")
    assert sorted(row["model"] for row in perf_rows(folder)) == sorted(rows)


def test_the_steps_come_in_order_and_a_wrapper_hides_no_exit_code(gpuyard, project, tmp_path):
    (tmp_path / "host").mkdir()
    (tmp_path / "host" / "note").write_text("from the host\n")
    model = 'echo "step model $* in ${PWD##*/}: $MAD_MODEL_NAME $MAD_RUNTIME_NGPUS $GREETING $(cat /in/note)"; exit 5'
    scripts = {
        "common/pre.sh": 'echo "step pre $1"',
        "common/wrap.sh": 'echo "step wrapper"; "$@"; exit 0',
        "common/post.sh": 'echo "step post $1"',
    }
    folder = project({"steps": model}, scripts, steps={"args": "--replaced"})
    keys = context(
        pre_scripts=[{"path": "common/pre.sh", "args": "'a b'"}],
        encapsulate_script="common/wrap.sh",
        post_scripts=[{"path": "common/post.sh", "args": "-r"}],
        model_args="--size $((2 + 2))",
        docker_env_vars={"GREETING": "it's `me` $HOME"},
        docker_mounts={"/in": str(tmp_path / "host")},
    )

    done = gpuyard(folder, "model", "run", "-t", "steps:more=1", *keys, *JSON)

    assert done.returncode == 3 and "exit code 5" in by_model(done)["steps"]["reason"]
    assert [line for line in log_of(folder, "steps").splitlines() if line.startswith("step ")] == [
        "step pre a b",
        "step wrapper",
        "step model --size 4 --more 1 in run_directory: steps 0 it's `me` $HOME from the host",
        "step post -r",
    ]


def test_runs_at_the_same_time_keep_their_own_results(gpuyard, project):
    script = 'printf "model,performance,metric\\nsmall,%s,tokens\\n" "$1" > ../$MAD_OUTPUT_CSV; sleep 1'
    stale = {"out.csv": "model,performance,metric\nsmall,999,tokens\n"}
    several = {"multiple_results": "out.csv"}
    folder = project({"sweep": script, "idle": "true"}, stale, sweep=several, idle=several)

    def run(figure):
        return gpuyard(folder, "model", "run", "-t", "sweep", *context(model_args=figure)).returncode

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, "123")) == [0, 0, 0]
    assert gpuyard(folder, "model", "run", "-t", "idle").returncode == 3

    found = sorted((row["model"], row["args"], row["performance"]) for row in perf_rows(folder))
    assert found == [("idle", "", ""), *(("sweep_small", figure, figure) for figure in "123")]


def test_a_detached_run_is_collected_once_and_a_cancel_is_no_success(gpuyard, project):
    folder = project({"first": GOOD, "endless": f"trap 'exit 0' TERM; {GOOD}sleep 900 & wait"})
    assert gpuyard(folder, "model", "build", "-t", "all").returncode == 0

    run_id = gpuyard(folder, "model", "run", "-m", "build_manifest.json", "--detach").stdout.strip()
    eventually(lambda: "performance" in gpuyard(folder, "logs", run_id, "--job", "endless").stdout)
    early = gpuyard(folder, "model", "results", run_id, "--no-wait", *JSON)
    gpuyard(folder, "cancel", run_id)
    late = gpuyard("/", "model", "results", run_id, *JSON)

    assert early.returncode != 0 and list(by_model(early)) == ["first"]
    assert late.returncode == 3 and by_model(late)["endless"]["reason"].startswith("cancelled")
    assert [(row["model"], row["status"]) for row in perf_rows(folder)] == [
        ("first", "SUCCESS"),
        ("endless", "FAILURE"),
    ]
    assert not docker("ps", "--all", "--quiet", "--filter", f"name={run_id}")


def test_a_regression_against_the_same_file_fails_the_run(gpuyard, project):
    folder = project({"fast": 'echo "performance: $SPEED samples_per_second"'})

    def run(speed, *more):
        return gpuyard(folder, "model", "run", "-t", "fast", *context(env_vars={"SPEED": speed}), *more)

    assert run("100").returncode == 0
    slower = run("80", "--baseline", "perf.csv")

    assert slower.returncode == 1 and "-20.00%" in slower.stdout


def test_what_a_model_writes_in_its_copy_comes_back_or_stays_on_the_target(gpuyard, project, tmp_path):
    small = 'mkdir -p "a b" .cache; echo weights | tee "a b/model.pt" > .cache/x; echo more >> changed\n'
    small += "mkdir ../saved; echo above > ../saved/model.pt; echo stays > ../mounted/cache\n"
    small += "echo rewritten > ../pre.sh; touch -t 209901010000 ../pre.sh\n"
    # Busybox's find sees only whole seconds.
    small += "touch -t 209901010000 changed\n"
    large = "echo note > note; dd if=/dev/zero of=model.pt bs=1M seek=101 count=0\n"
    files = {"pre.sh": "echo data | tee data > changed", "post.sh": "echo plot > plot"}
    folder = project({"small": small + GOOD, "large": large + GOOD}, files)
    (mounted := tmp_path / "mounted").mkdir()
    scripts = {"pre_scripts": [{"path": "pre.sh"}], "post_scripts": [{"path": "post.sh"}]}
    keys = context(docker_mounts={"/myworkspace/mounted": str(mounted)}, **scripts)

    done = gpuyard(folder, "model", "run", "-t", "all", *keys)

    def fetched(name, place="run_directory"):
        (top,) = folder.glob(f"model_results/*/{name}/{place}")
        return {str(path.relative_to(top)): path.read_text() for path in top.rglob("*") if path.is_file()}

    assert done.returncode == 0
    assert fetched("small") == {"a b/model.pt": "weights\n", "changed": "data\nmore\n", "plot": "plot\n"}
    assert fetched("small", "myworkspace") == {"saved/model.pt": "above\n", "pre.sh": "rewritten\n"}
    assert (mounted / "cache").exists()
    assert fetched("large") == {"note": "note\n", "plot": "plot\n"}
    (left,) = tmp_path.glob("home/work/*/code/*/run_directory")
    assert (left / "model.pt").stat().st_size == 101 << 20 and str(left.parent) in done.stderr


def test_secrets_reach_the_model_and_nothing_else(gpuyard, project, tmp_path):
    secrets = ["planted-in-the-shell", "planted-in-the-file", "planted-in-the-context"]
    script = (
        f'echo "$MAD_SECRETS_HFTOKEN $SITE_PASSWORD $WANDB_API_KEY" | tr a-z A-Z; [ ! -e ../credential.json ] && {GOOD}'
    )
    files = {
        "credential.json": json.dumps({"SITE": {"username": "me", "password": secrets[1]}}),
        "context.json": json.dumps({"env_vars": {"WANDB_API_KEY": secrets[2]}}),
    }
    folder = project({"private": script}, files, private={"cred": "SITE"})
    command = ("model", "run", "-t", "private", "-f", "context.json", "-v", "--keep-model-dir")

    runs = [
        gpuyard(folder, *command, *more, env={"MAD_SECRETS_HFTOKEN": secrets[0]})
        for more in ([], ["--dry-run"], ["--explain"])
    ]

    assert [done.returncode for done in runs] == [0, 0, 0] and " ".join(secrets).upper() in log_of(folder, "private")
    written = [path for path in tmp_path.rglob("*") if path.is_file() and path not in {folder / name for name in files}]
    assert [path for path in written if b"planted-in" in path.read_bytes()] == []
    assert not any("planted-in" in done.stdout + done.stderr for done in runs)


def test_the_playbook_runs_models_on_this_machine(gpuyard, project):
    folder = project({"good": GOOD, "bad": "exit 1"})

    def play(tags, *more):
        variables = json.dumps({"gpuyard_models_project": str(folder), "gpuyard_models_tags": [tags]})
        return gpuyard(ROOT, "playbooks/run_models.yml", "-e", variables, *more, program="ansible-playbook")

    checked = play("good", "--check")
    assert checked.returncode == 0 and "docker run" in checked.stdout and not (folder / "perf.csv").exists()
    assert play("all").returncode != 0
    assert [(row["model"], row["status"]) for row in perf_rows(folder)] == [("good", "SUCCESS"), ("bad", "FAILURE")]
