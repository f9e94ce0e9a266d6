import csv
import json
import os
import re
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import ANY

import h5py
import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.performance import readings
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments import notify, ranking
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.cli.experiment.report import report as command
from gpuyard.core.status import RunStatus, State, TaskStatus
from gpuyard.formats.experiments.experiment import Candidate, Experiment, Rules
from gpuyard.formats.experiments.report import collect, metrics, plots

FINITE = st.floats(allow_nan=False, allow_infinity=False)


def results(folder, trials, search="Grid", parameter=None, **rules):
    """`trials` has, for each name, a seed's values of acc, or its exit code."""
    seeds = tuple(range(len(next(iter(trials.values())))))
    candidates = tuple(Candidate(name, "c.json", {"p": parameter or at}) for at, name in enumerate(trials))
    arrays = {"trials": tuple(range(len(trials) * len(seeds)))}
    plan = Experiment("e", "p", "t", search, Rules(**{"metrics": ("acc",), **rules}), candidates, seeds, arrays)
    (folder / "experiment.json").write_text(plan.as_text())
    for trial in plan.trials:
        did, at = trials[trial.name][trial.seed], folder / trial.folder
        at.mkdir(parents=True)
        (at / "c.json").write_text(json.dumps({"of": trial.name}))
        code, values = (did, [99]) if isinstance(did, int) else (0, did)
        (at / "output.log").write_text("".join(f"performance: {value} acc\n" for value in values))
        (at / "exit_status").write_text(f"{code}\n")
    return plan


def test_what_went_wrong_never_outranks_what_did_not(tmp_path):
    trials = {"crash": [1, 1], "nan": [[9, "nan", 9]] * 2, "mute": [[], []], "lucky": [[8], 1]}
    results(tmp_path, trials | {"low": [[1], [2]], "high": [[3], [4]]})

    outcome = collect.of_folder(tmp_path)

    stored = json.loads((tmp_path / "ranking.json").read_text())
    assert [(each["rank"], each["name"], each["state"]) for each in stored["evaluations"]] == [
        (1, "high", "ok"),
        (2, "low", "ok"),
        (3, "lucky", "missing_seeds"),
        (None, "crash", "failed"),
        (None, "nan", "not_finite"),
        (None, "mute", "no_metric"),
    ]
    assert not outcome.passed and "seed 1: exit code 1" in outcome.text() and "Best: high, acc 3.5" in outcome.text()
    assert json.loads((tmp_path / "best_config.json").read_text()) == {"of": "high"}


@pytest.mark.parametrize(
    ("rules", "score"),
    [
        ({}, 5),
        ({"problem_type": "best"}, 7),
        ({"problem_type": "best", "maximize": False}, 1),
        ({"problem_type": "mean", "aggregate": "p50"}, 3),
        ({"aggregate": "p75"}, 6.5),
        ({"metrics": ()}, 5),
    ],
)
def test_the_rules_choose_the_score(tmp_path, rules, score):
    plan = results(tmp_path, {"a": [[[1, 4, 2], [1, 5, 3], [1, 12, 10]][seed] for seed in range(3)]}, **rules)

    assert metrics.ranked(tmp_path, plan).best.scores == {"acc": pytest.approx(score)}


@pytest.mark.parametrize(
    ("given", "passed"),
    [({}, False), ({"metrics": ()}, False), ({"ranked": False}, True), ({"metrics": (), "search": None}, True)],
)
def test_a_search_without_a_metric_is_no_success(tmp_path, given, passed):
    results(tmp_path, {"a": [[]]}, **given)

    assert CliRunner().invoke(command, [str(tmp_path)], catch_exceptions=False).exit_code == (0 if passed else 1)


def test_a_trial_that_timed_out_is_not_saved_by_its_exit_code(tmp_path):
    plan = results(tmp_path, {"late": [[9]], "fine": [[1]]})
    tasks = TaskStatus("trials", 0, State.TIMED_OUT), TaskStatus("trials", 1, State.SUCCEEDED)

    plan = replace(plan, steps=("post",))

    found = metrics.ranked(tmp_path, plan, RunStatus((*tasks, TaskStatus("post", None, State.FAILED, 3))))

    assert [(each.name, each.note) for each in found.evaluations] == [("fine", ""), ("late", "timed out")]
    assert found.problems == ("post_processing: exit code 3.",)


def test_hdf5_is_read_without_following_links_and_damage_is_the_trials_alone(tmp_path, monkeypatch):
    plan = results(tmp_path, {"a": [[]], "b": [[]]})
    for name in "ab":
        (tmp_path / name / "seed_0/c/logs").mkdir(parents=True)
    with h5py.File(tmp_path / "other.hdf5", "w") as file:
        file["x"] = [1.0]
    with h5py.File(tmp_path / "a/seed_0/c/logs/log_seed_0.hdf5", "w") as file:
        file.create_dataset("seed_0/stats/acc", data=[0.1, 0.9], dtype="float32")
        file["seed_0/stats/train/loss"], file["seed_0/stats/words"] = [2], [b"x"]
        file["seed_0/stats/link"] = h5py.ExternalLink(tmp_path / "other.hdf5", "x")
    (tmp_path / "b/seed_0/c/logs/log_seed_0.hdf5").write_text("cut short")

    assert metrics.series(tmp_path, plan.trials[0]) == {"acc": [0.1, 0.9], "train/loss": [2]}
    assert "cannot be read" in metrics.ranked(tmp_path, plan).evaluations[1].note
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(GpuyardError, match=r"pip install 'gpuyard\[hdf5\]'"):
        metrics.ranked(tmp_path, plan)


def test_users_text_stays_text(tmp_path):
    text = '=cmd("<script>\x1b")'
    results(tmp_path, {"a": [[-1, -2]]}, parameter=text)

    outcome = collect.of_folder(tmp_path)

    [row] = csv.DictReader((tmp_path / "ranking.csv").read_text().splitlines())
    assert (row["parameter.p"], row["metric.acc"], row["format"]) == (f"'{text}", "-2.0", "1")
    assert not re.search("<script|https?:|\x1b", outcome.page.read_text()) and "\x1b" not in outcome.text()


def test_a_report_replaces_its_own_files_and_no_others(tmp_path):
    results(tmp_path, {"a": [[1]]})
    for name in ("report.html", "best_config.yaml"):
        (tmp_path / name).write_text("mine")
    collect.of_folder(tmp_path)
    (tmp_path / "a/seed_0/exit_status").write_text("1")

    collect.of_folder(tmp_path)

    assert [path.read_text() for path in tmp_path.glob("*.own-*")] == ["mine"]
    assert [path.name for path in tmp_path.glob("best_config*")] == ["best_config.yaml"]


def test_nan_is_shown_where_nothing_is_ranked(tmp_path):
    results(tmp_path, {"a": [[1, "nan"]]}, search=None, metrics=())

    assert "acc is nan at point 2" in collect.of_folder(tmp_path).text()


def test_an_earlier_runs_results_stay(tmp_path):
    plan = results(tmp_path, {"a": [[1]]})
    job = SimpleNamespace(files={"experiment.json": plan.as_text()})
    record = SimpleNamespace(id="new", run=SimpleNamespace(kind="experiment", jobs=[job]))

    claimed = [collect._claim(None, record, tmp_path / "a") for _ in range(2)]

    assert claimed == [tmp_path / "a-new"] * 2 and not (tmp_path / "a/run_id").exists()


@given(st.lists(st.floats(), min_size=1, max_size=5))
def test_every_printed_number_is_read(values):
    found = readings(f"step 1 performance: {value} loss, more" for value in values)

    assert list(map(str, found["loss"])) == list(map(str, values))


@settings(max_examples=150)
@given(st.lists(st.tuples(FINITE, st.lists(FINITE, min_size=1, max_size=3)), min_size=1, max_size=4), st.booleans())
def test_any_numbers_are_ranked_in_order_and_drawn_inside_the_plot(trials, maximize):
    rules = ranking.Rules(("m",), maximize, "mean")
    read = [ranking.reading(str(at), 0, {"m": values}, rules) for at, (_, values) in enumerate(trials)]

    found = ranking.rank(read, {str(at): {"p": value} for at, (value, _) in enumerate(trials)}, rules)

    scores = [each.scores["m"] for each in found.evaluations]
    assert scores == sorted(scores, reverse=maximize)
    for plot in plots.curves(found) + plots.against_parameters(found):
        assert all(70 <= x <= 470 and 12 <= y <= 240 for mark in plot.marks for x, y in mark.points)


def test_of_a_trials_two_logs_the_later_attempts_counts(tmp_path):
    plan = results(tmp_path, {"a": [[]]})
    for day, value in ((1, 9.0), (2, 1.0)):
        path = tmp_path / f"a/seed_0/day_{day}/logs/log_seed_0.hdf5"
        path.parent.mkdir(parents=True)
        with h5py.File(path, "w") as file:
            file["seed_0/stats/acc"] = [value]
        os.utime(path, (day * 86400,) * 2)

    assert metrics.ranked(tmp_path, plan).best.scores == {"acc": 1}


@pytest.mark.parametrize(
    "trials",
    [
        {"a": [[1], [3]], "b": [[1], [3]], "c": [[5, 1], [3]]},
        # The scores differ only because a seed is missing.
        {"a": [[1], [3]], "b": [1, [3]]},
    ],
)
def test_trials_that_all_score_alike_have_no_best_anywhere(tmp_path, trials):
    results(tmp_path, trials | {"z": [[9], [9]]})
    assert collect.of_folder(tmp_path).ranking.best.name == "z"
    for seed in (0, 1):
        (tmp_path / f"z/seed_{seed}/output.log").write_text("performance: nan acc\n")

    outcome = collect.of_folder(tmp_path)

    stored = json.loads((tmp_path / "ranking.json").read_text())
    assert (stored["best"], {each["rank"] for each in stored["evaluations"]}) == (None, {None})
    assert not list(tmp_path.glob("best_config*"))
    slack = "\n".join(notify.ended("title", outcome.ranking))
    for text in (outcome.text(), outcome.page.read_text(), slack, stored["no_best"]):
        assert "There is no best" in text and "parameters may not reach the script" in text and "Best:" not in text


def test_a_tie_for_the_first_place_is_named(tmp_path):
    results(tmp_path, {"a": [[1]], "b": [[2]], "c": [[2]]})

    assert "It is tied with c." in collect.of_folder(tmp_path).text()


@pytest.mark.parametrize(
    ("metric", "maximize", "best", "words"),
    [
        ("test_loss", None, "low", "Lower counts as better for test_loss, going by its name"),
        ("acc", None, "high", "Higher counts as better for acc, going by its name"),
        ("objective", None, None, "Set max_objective"),
        ("test_loss", True, "high", "although its name suggests the opposite"),
    ],
)
def test_a_direction_is_never_guessed_in_silence(tmp_path, metric, maximize, best, words):
    results(tmp_path, {"high": [[2]], "low": [[1]]}, metrics=(), maximize=maximize)
    for log in tmp_path.glob("*/*/output.log"):
        log.write_text(log.read_text().replace("acc", metric))

    outcome = collect.of_folder(tmp_path)

    assert (outcome.as_json()["best"], outcome.passed) == (best, bool(best))
    assert words in outcome.text() and words in "".join(notify.ended("title", outcome.ranking))


def test_a_plan_of_format_1_is_read(tmp_path):
    plan = results(tmp_path, {"a": [[1]], "b": [[2]]}, maximize=True)
    (tmp_path / "experiment.json").write_text(json.dumps(json.loads(plan.as_text()) | {"format": 1}))

    assert (Experiment.of_folder(tmp_path), collect.of_folder(tmp_path).ranking.best.name) == (plan, "b")


def test_a_failure_shows_its_error_once_and_the_way_to_its_log(tmp_path):
    plan = results(tmp_path, {"a": [2, 2], "b": [1, [1]], "c": [1, [1]]})
    error = "train.py: error: unrecognized arguments: -exp_dir"
    for seed in (0, 1):
        (tmp_path / f"a/seed_{seed}/output.log").write_text(f"usage: train.py\n\x1b[31m{error}\x1b[0m\nwandb: done\n\n")
    (tmp_path / "c/seed_0/output.log").unlink()
    (tmp_path / "run_id").write_text("20270101-000000-abcdefgh")

    outcome = collect.of_folder(tmp_path)

    for text in (outcome.text(), outcome.page.read_text()):
        assert text.count(error) == 1 and f"a/seed_0 and 1 more failed: {error}" in text
        assert "a/seed_0/output.log" in text and "b/seed_0 failed: performance: 99 acc" in text
        assert "gpuyard logs 20270101-000000-abcdefgh --job trials --index 4" in text
    assert f"{tmp_path}/a/seed_0/output.log" in outcome.text() and plan.trials[4].folder == "c/seed_0"
    assert outcome.as_json()["failures"][0] == {"folders": ["a/seed_0", "a/seed_1"], "error": error, "log": ANY}
