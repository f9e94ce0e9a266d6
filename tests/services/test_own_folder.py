"""Trials, as real processes, each work in a folder of their own, and what they write there comes back."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuyard.cli import main
from gpuyard.client.client import Client
from gpuyard.core import own_folder
from tests.support.engine import busybox_image
from tests.unit.experiments import test_run
from tests.unit.experiments.test_run import SEEDS, sharing

project, run = test_run.project, test_run.run
LARGE = "x" * 200_000


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(own_folder, "MOST_BYTES", 100_000)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def written(project, seed):
    return read(project / f"out/first/base/seed_{seed}/workdir")


def test_what_each_trial_and_post_processing_write_comes_back_and_nothing_else(run, project):
    train = 'mkdir -p outputs; cat made > outputs/model.pt; echo "$6" >> outputs/model.pt; echo "$6" >> notes'
    steps = {"pre.sh": "echo pre > made", "post.sh": "cat notes > plot"}
    write(project, {"train.sh": train, "notes": "old\n", "lib/unchanged.py": "", **steps})
    more = "pre_processing_args: {processing_fname: pre.sh}\npost_processing_args: {processing_fname: post.sh}"

    assert run(SEEDS + more).exit_code == 0

    for seed in (1, 2):
        assert written(project, seed) == {"outputs/model.pt": f"pre\n{seed}\n", "notes": f"old\n{seed}\n"}
    assert read(project / "out/first/post_processing/workdir") == {"plot": "old\n"}
    assert os.listdir(Path(Client().records.find(None).work, "code/pre/.gpuyard/tasks")) == []


@pytest.mark.parametrize("inside", [True, False])
def test_trials_that_write_one_path_in_the_results_each_keep_their_own(run, project, tmp_path, inside):
    results, kept = (project / "out/first", "out/first") if inside else (tmp_path / "results", "gpuyard_output")
    pre = 'cd "$GPUYARD_OUTPUT"; mkdir plots; echo pre > plots/in; head -c 200000 /dev/urandom > large'
    train = f'test -s "$GPUYARD_OUTPUT/large" && cat "$8/in" > {kept}/by-path || exit\n'
    train += 'echo "$6" | tee "$8/plot" "${10}" > "$GPUYARD_OUTPUT/model.pt"'
    write(project, {"pre.sh": pre, "train.sh": f'{train}; test "$6" = 1 || test -e {tmp_path}/mended'})
    text = SEEDS.replace("out/first", str(results)) + "pre_processing_args: {processing_fname: pre.sh}\n"
    words = f"{{plots: {results}/plots, to: $GPUYARD_OUTPUT/word, wb_project: null, wb_group: null}}"
    text += f"single_job_args: {{extra_cmd_line_input: {words}}}"

    assert run(text).exit_code == 1
    (tmp_path / "mended").touch()
    assert run(text, "--resume").exit_code == 0

    for seed in (1, 2):
        own = dict.fromkeys(("model.pt", "plots/plot", "word"), f"{seed}\n") | {"by-path": "pre\n"}
        assert read(results / f"base/seed_{seed}/workdir") == {f"{kept}/{name}": own[name] for name in own}
    assert read(results / "plots") == {"in": "pre\n"}


@pytest.mark.parametrize("backend", ["local", "docker"])
def test_post_processing_finds_in_the_results_each_path_that_only_one_trial_wrote(run, project, backend):
    train = 'mkdir "out/first/a b"; echo "$6" | tee "out/first/a b/$6.csv" > "$GPUYARD_OUTPUT/model.pt"'
    write(project, {"train.sh": train, "post.sh": 'cd "$2"; cat "a b"/*.csv > all; test ! -e model.pt'})

    with busybox_image() if backend == "docker" else contextlib.nullcontext() as image:
        words = [f"--backend={backend}", *([f"--image={image}"] if image else [])]
        assert run(SEEDS + "post_processing_args: {processing_fname: post.sh}", *words).exit_code == 0

    assert (project / "out/first/all").read_text() == "1\n2\n"
    assert read(project / "out/first/a b") == {"1.csv": "1\n", "2.csv": "2\n"}
    assert [written(project, seed)["out/first/model.pt"] for seed in (1, 2)] == ["1\n", "2\n"]


def test_post_processing_reads_a_trials_file_and_not_what_an_earlier_attempt_left_at_its_path(run, project):
    write(project, {"train.sh": 'echo new > "out/first/$6"', "post.sh": 'rm "$2/1"; echo old > "$2/1"; exit 1'})
    text = SEEDS + "post_processing_args: {processing_fname: post.sh}"
    assert run(text).exit_code == 1
    write(project, {"post.sh": 'cat "$2/1" "$2/2" > "$2/all"'})

    assert run(text, "--resume").exit_code == 0

    assert [(project / "out/first" / name).read_text() for name in ("all", "1.previous")] == ["new\nnew\n", "old\n"]


def test_post_processing_does_not_start_on_a_file_that_trials_meant_to_fill_together(run, project):
    steps = {"pre.sh": 'echo head > "$2/all.csv"; touch -t 202001010000 "$2/all.csv"', "post.sh": 'cat "$2/all.csv"'}
    write(project, {"train.sh": 'echo "$6" >> out/first/all.csv', **steps})
    more = "pre_processing_args: {processing_fname: pre.sh}\npost_processing_args: {processing_fname: post.sh}"

    result = run(SEEDS + more)

    assert result.exit_code == 1 and "all.csv" in (project / "out/first/post_processing/output.log").read_text()


def test_trials_share_the_results_where_the_file_says_so(run, project):
    write(project, {"train.sh": 'echo "$6" >> out/first/all; echo "$6" >> "$GPUYARD_OUTPUT/all"'})

    assert run(sharing("[out/first]")).exit_code == 0

    assert sorted((project / "out/first/all").read_text().split()) == ["1", "1", "2", "2"]


def test_trials_in_containers_keep_their_own_files(run, project):
    write(project, {"train.sh": 'mkdir outputs; echo "$6" > outputs/model.pt; echo "$6" >> notes', "notes": "old\n"})

    with busybox_image() as image:
        assert run(SEEDS, "--backend=docker", f"--image={image}").exit_code == 0

    assert [written(project, n) for n in (1, 2)] == [
        {"outputs/model.pt": f"{n}\n", "notes": f"old\n{n}\n"} for n in (1, 2)
    ]


def test_what_git_ignores_and_what_a_link_leads_to_stay_as_they_are(run, project, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    originals = {"outputs/model.pt": "mine\n", "data/in": "data\n", "lib/local.log": "log\n", "logs/all": "all\n"}
    (tmp_path / "scratch").mkdir()
    (project / "logs").symlink_to(tmp_path / "scratch")
    train = 'cat data/in > outputs/model.pt; for f in outputs/model.pt lib/local.log logs/all; do echo "$6" >> $f; done'
    ignored = "/outputs\n/data\n/out\n*.log\n"
    write(
        project,
        {**originals, ".gitignore": ignored, "lib/a.py": "", "train.sh": train, "pre.sh": "echo pre >> data/in"},
    )

    assert run(SEEDS + "pre_processing_args: {processing_fname: pre.sh}").exit_code == 0

    assert {name: (project / name).read_text() for name in originals} == originals
    assert written(project, 2) == {
        "outputs/model.pt": "data\npre\n2\n",
        "lib/local.log": "log\n2\n",
        "logs/all": "all\n2\n",
    }


@pytest.mark.parametrize("in_git", [True, False])
def test_a_large_original_is_shared_only_where_the_file_names_it(run, project, in_git):
    if in_git:
        subprocess.run(["git", "init", "-q"], check=True)
    train = 'test -s data/in && mkdir outputs && echo "$6" > outputs/model.pt'
    write(project, {"data/in": LARGE, "outputs/model.pt": LARGE, ".gitignore": "/data\n/outputs\n", "train.sh": train})

    refused = run(SEEDS)

    assert refused.exit_code == 1 and "data, outputs" in refused.stderr and 'shared_paths: ["data"]' in refused.stderr
    assert list(Client().records.ids()) == []
    assert run(sharing("[data]")).exit_code == 0
    assert (written(project, 1), (project / "outputs/model.pt").read_text()) == ({"outputs/model.pt": "1\n"}, LARGE)


@pytest.mark.parametrize(
    ("text", "writes", "code"), [(SEEDS, False, 0), (SEEDS, True, 1), (sharing("lib/set"), True, 0)]
)
def test_large_data_of_pre_processing_is_not_copied_and_a_write_to_it_fails_the_trial(run, project, text, writes, code):
    pre = "mkdir lib/set; head -c 200000 /dev/urandom > lib/set/in"
    # A file's time may be as coarse as the clock's tick.
    train = "test -L lib/set && test -s lib/set/in && ! test -L lib/a.py || exit 9\n"
    write(project, {"pre.sh": pre, "lib/a.py": "", "train.sh": train + "sleep 0.1; : > lib/set/model.pt" * writes})

    result = run(text + "pre_processing_args: {processing_fname: pre.sh}")

    log = (project / "out/first/base/seed_1/output.log").read_text()
    assert (result.exit_code, "lib/set changed while this task ran" in log) == (code, bool(code))


@pytest.mark.parametrize("end", ["exit 1", "kill -KILL $PPID"])
def test_a_resumed_trial_finds_what_it_wrote_and_the_mended_code(run, project, end):
    write(project, {"train.sh": f'mkdir ckpt; echo "$6" > ckpt/last; {end}'})
    assert run(SEEDS).exit_code == 1
    write(project, {"train.sh": "cat ckpt/last > model.pt"})
    later = (project / "train.sh").stat().st_mtime + 2
    os.utime(project / "train.sh", (later, later))

    assert run(SEEDS, "--resume").exit_code == 0

    assert written(project, 2) == {"ckpt/last": "2\n", "model.pt": "2\n"}


@pytest.mark.parametrize(
    ("backend", "more", "aside"),
    [("local", [], ".snapshot"), ("docker", [], ".snapshot"), ("local", ["--tasks-per-node=2"], ".snapshot/tasks")],
)
def test_the_tasks_of_a_plain_array_do_not_overwrite_each_other(project, tmp_path, backend, more, aside):
    write(project, {"sub/model.pt": "old"})
    script = "echo $GPUYARD_ARRAY_INDEX > model.pt; exit $((GPUYARD_ARRAY_INDEX * 3))"
    with busybox_image() if backend == "docker" else contextlib.nullcontext() as image:
        words = [f"--backend={backend}", *more, *([f"--image={image}"] if image else []), "--workdir=sub"]
        done = CliRunner().invoke(
            main, ["submit", *words, "--snapshot", "--array=2", "--wait", "--", "sh", "-c", script]
        )
    client = Client()
    record = client.records.find(None)

    client.fetch(record, record.run.jobs[0].name, tmp_path / "fetched")

    assert [task.exit_code for task in client.status(record).tasks] == [0, 3], done.output
    assert read(tmp_path / "fetched") == {f"{aside}/task-{index}/sub/model.pt": f"{index}\n" for index in (0, 1)}


NAMES = st.text("ab .-*[$'\n\\é", min_size=1, max_size=3).filter(lambda name: name not in (".", ".."))
FILES = st.sets(st.tuples(NAMES, NAMES).map(lambda each: f"{each[0]}/{each[1]}f") | NAMES.map("{}f".format), max_size=4)


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(FILES, FILES)
def test_files_of_any_name_are_copied_and_exactly_the_written_ones_are_kept(tmp_path, old, new):
    shutil.rmtree(root := tmp_path / "case", ignore_errors=True)
    (root / "code").mkdir(parents=True)
    write(root / "code", dict.fromkeys(old, "old"))
    for name in old:
        os.utime(root / "code" / name, (1e9, 1e9))
    (root / "new").mkdir()
    write(root / "new", dict.fromkeys(new, "new"))
    work = 'enter_own_folder 1 "$0/kept" && cp -R . "$0/seen" && cp -R "$0/new/." . && leave_own_folder'

    subprocess.run(["sh", "-c", own_folder.functions() + work, root], cwd=root / "code", check=True)

    assert (read(root / "seen"), read(root / "kept")) == (dict.fromkeys(old, "old"), dict.fromkeys(new, "new"))
    assert all((root / "code" / name).read_text() == "old" for name in old)
