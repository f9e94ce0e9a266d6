import json

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner

from gpuyard.cli import main
from gpuyard.formats.models.results.compare import compare
from gpuyard.formats.models.results.verdict import Result


def row(model, performance="", metric="it/s", **more):
    status = "SUCCESS" if performance else "FAILURE"
    return {"model": model, "performance": performance, "metric": performance and metric, "status": status, **more}


def verdicts(current, baseline, **options):
    return [(change.setup.model, change.verdict) for change in compare(current, baseline, 5, **options).changes]


@pytest.mark.parametrize(
    ("old", "new", "metric", "verdict"),
    [
        ("1.1", "1.045", "it/s", "ok"),
        ("100", "94.9", "it/s", "regressed"),
        ("100", "106", "it/s", "improved"),
        ("100", "106", "latency_ms", "regressed"),
        ("-10", "-11", "reward", "regressed"),
        ("0", "0.1", "loss", "regressed"),
        ("0", "0", "loss", "ok"),
    ],
)
def test_verdict(old, new, metric, verdict):
    assert verdicts([row("a", new, metric)], [row("a", old, metric)]) == [("a", verdict)]


def test_direction_follows_the_name_unless_it_is_given():
    assert verdicts([row("a", "2", "s/it")], [row("a", "1", "s/it")]) == [("a", "regressed")]
    assert verdicts([row("a", "2")], [row("a", "1")], lower_is_better=["IT/s"]) == [("a", "regressed")]
    with pytest.raises(GpuyardError, match="Choose from: it/s"):
        verdicts([row("a", "2")], [row("a", "1")], lower_is_better=["its"])


def test_the_newest_row_of_each_configuration_counts():
    baseline = [
        row("a", "1", n_gpus="1"),
        row("a", "10", n_gpus="1.0"),
        row("a", n_gpus="1"),
        row("a", "80", n_gpus="8"),
    ]
    current = [row("a", n_gpus="1"), row("a", "5", n_gpus="1"), row("a", "80", n_gpus="8"), row("a", n_gpus="8")]

    assert verdicts(current, baseline) == [("a", "regressed"), ("a", "failed")]


def test_a_file_misses_every_model_and_a_run_only_those_it_selected():
    baseline = [row("m_a", "1"), row("m_b", "1"), row("m_large", "1", tags="big"), row("other", "1")]

    assert [verdict for _, verdict in verdicts([row("m_a", "1")], baseline)] == ["ok", "missing", "missing", "missing"]
    assert verdicts([Result(row("other", "1"), "SUCCESS")], baseline) == [("other", "ok")]
    assert verdicts([Result(row("m_a", "1"), "SUCCESS", part_of="m")], baseline) == [("m_a", "ok"), ("m_b", "missing")]


def test_nothing_in_common_is_an_error_that_names_the_difference():
    with pytest.raises(GpuyardError, match='For a, n_gpus is "2" and was "1"'):
        compare([Result(row("a", "1", n_gpus="2"), "SUCCESS")], [row("a", "1", n_gpus="1")])


@pytest.mark.parametrize(
    ("line", "flags", "code", "said"),
    [
        ("a,90,it/s,SUCCESS", [], 1, "-10.00%  REGRESSED"),
        ("a,90,it/s,SUCCESS", ["--tolerance", "10"], 0, "PASSED"),
        ("a,nan,it/s,SUCCESS", [], 1, "1 failed"),
        ("a,fast,it/s,SUCCESS", [], 1, 'now.csv:2: the performance is "fast"'),
        ("b,90,it/s,SUCCESS", [], 1, "Nothing to compare"),
        ("a,90,it/s,SUCCESS", ["--tolerance", "nan"], 4, "0 or more"),
        ("a,90,it/s,SUCCESS", ["--format", "json"], 1, '"change_percent": -10.0'),
    ],
)
def test_command(tmp_path, line, flags, code, said):
    now, old = tmp_path / "now.csv", tmp_path / "old.csv"
    now.write_text(f"model,performance,metric,status\n{line}\n")
    old.write_text("model,performance,metric,status\na,100,it/s,SUCCESS\n")
    result = CliRunner().invoke(main, ["model", "compare", str(now), str(old), *flags])

    assert result.exit_code == code
    assert said in result.output
    if "json" in flags:
        assert json.loads(result.stdout)["passed"] is False


def test_a_name_is_the_same_however_its_accents_are_encoded():
    assert verdicts([row("be\u0301rt", "1")], [row("b\xe9rt", "1")]) == [("b\xe9rt", "ok")]


@pytest.mark.parametrize(("new", "verdict"), [("80", "unclear"), ("20", "unclear"), ("41", "ok")])
def test_a_change_of_unknown_direction_fails_and_says_what_to_give(new, verdict):
    now, old = [row("a", new, "peak_memory_gb")], [row("a", "40", "peak_memory_gb")]
    result = compare(now, old)

    assert (verdicts(now, old), result.passed) == ([("a", verdict)], verdict == "ok")
    assert ("--lower-is-better" in result.table()) == (verdict == "unclear")
    assert compare(now, old, lower_is_better=["peak_memory_gb"]).passed == (new != "80")


def test_a_row_that_the_baseline_has_too_is_no_new_result():
    last_week = [row("gone", "9", test_duration="61"), row("a", "9", test_duration="61")]

    assert verdicts([*last_week, row("a", "9", test_duration="62")], last_week) == [("gone", "stale"), ("a", "ok")]


@pytest.mark.parametrize(
    ("submitted", "flags", "code"),
    [
        ("2026-03-01T02:00:00Z", [], 1),
        ("", [], 1),
        ("2026-03-01T23:00:00Z", [], 0),
        ("2026-03-01 23:00", [], 0),
        ("2026-03-01T02:00:00Z", ["--max-age", "2d"], 0),
    ],
)
def test_a_model_that_stopped_running_does_not_pass_on_its_old_row(tmp_path, submitted, flags, code):
    now, old = tmp_path / "now.csv", tmp_path / "old.csv"
    now.write_text(f"model,performance,metric,submitted\ngone,9,it/s,{submitted}\na,9,it/s,2026-03-02T02:00:00Z\n")
    old.write_text("model,performance,metric\ngone,9,it/s\na,9,it/s\n")

    result = CliRunner().invoke(main, ["model", "compare", str(now), str(old), *flags])

    assert (result.exit_code, "1 stale" in result.output) == (code, bool(code))


def test_a_figure_taken_on_a_stale_mirror_does_not_pass():
    result = Result(row("a", "9", data_provider_type="local,minio (stale mirror)"), "SUCCESS")

    assert verdicts([result], [row("a", "9")]) == [("a", "stale")]
