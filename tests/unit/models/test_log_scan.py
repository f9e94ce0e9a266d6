import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import log_lines
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.formats.models.context.settings import LogRules
from gpuyard.formats.models.results.log_scan import MODEL_ENDS, MODEL_STARTS, scan, with_last_words


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    log = tmp_path_factory.mktemp("scan") / "log"

    def read(text, before=MODEL_STARTS, **rules):
        log.write_bytes(f"{before}\n".encode() + (text if isinstance(text, bytes) else text.encode()))
        return scan(log, LogRules(**rules))

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("INFO performance: 12.5 samples_per_second, more", "12.5 samples_per_second"),
        ("performance: -1.5e+3 loss\nperformance: 2 loss", "-1.5e+3 loss"),
        ("performance: 14164/s, samples", "14164 samples"),
        ("performance: .5, /s tokens/s\r\n", ".5 tokens/s"),
        ("\x1b[1;32mperformance:\x1b[0m 7 it/s\x1b[0m", "7 it/s"),
        (" 10%|#\r100%|##\rperformance: 3 x\rdone", "3 x"),
        (b"\xff\xfe\0 performance: 3 x", "3 x"),
        (f"performance: 3 x{MODEL_ENDS}", "3 x"),
        ("{'train_samples_per_second': 4.23, 'a': 1}", "4.23 samples_per_second"),
        ("train_samples_per_second = 4\nperformance: 5 x", "5 x"),
        ("[node 1] performance: 1 x\n 50%|[node 2] performance: 2 x\nperformance: 3 x", "3 x"),
        ("performance: nan x\ntrain_samples_per_second = 4", " "),
        ("performance: -inf x\nperformance: 1e999 x", " "),
        ("performance: 1,234 x\nperformance: 12\nwords", " "),
        ("[node 1] bar\rperformance: 1 x", " "),
        (f"{MODEL_ENDS}\nperformance: 1 x", " "),
    ],
)
def test_metric(read, text, expected):
    found = read(text)

    assert f"{found.performance} {found.metric}" == expected


def test_a_torchrun_that_finds_the_first_node_gone_at_the_end_is_no_error(read):
    said = "[node 1] E0101 00:00:00.665000 4974 torch/distributed/elastic/agent/server/api.py:954] "
    lines = ["Error waiting on exit barrier. Elapsed: 0.7 seconds", "Traceback (most recent call last):"]
    text = "".join(f"{said}{line}\n" for line in [*lines, "RuntimeError: Connection reset by peer"])

    assert read(text).error is None
    assert read(f"{text}[node 1] ValueError: the model's").error == "[node 1] ValueError: the model's"
    assert "Traceback" in read(said + lines[1]).error


def test_only_the_model_s_last_attempt_counts(read):
    first = f"{MODEL_STARTS}\nperformance: 1 x\nRuntimeError: old\n50%|gpuyard: attempt 2 on a\nValueError: pre script"
    found = read("performance: 2 x", before=f"{first}\n{MODEL_STARTS}")

    assert (found.performance, found.error) == ("2", None)
    assert read("performance: 2 x", before="never started").performance == ""


@pytest.mark.parametrize(
    ("text", "rules", "error"),
    [
        ("0 FAILED, 3 passed\nRETRY_FAILED=1\nFutureWarning: ValueError: soon", {}, None),
        ("ok\nRuntimeError: bad\nValueError: later", {}, "RuntimeError: bad"),
        ("[node 3] CUDA out of memory", {}, "[node 3] CUDA out of memory"),
        (
            f"[node 1] ValueError: a\n[node 1] {MODEL_STARTS}\n{MODEL_ENDS}\n[node 1] ValueError: b",
            {},
            "[node 1] ValueError: b",
        ),
        ("RuntimeError: bad", {"scan": False}, None),
        ("RuntimeError: (retried)", {"benign": ("(retried)",)}, None),
        ("RuntimeError: bad", {"benign": ("",)}, "RuntimeError: bad"),
        ("RuntimeError: bad\nlost a.*b", {"errors": ("a.*b",)}, "lost a.*b"),
    ],
)
def test_errors(read, text, rules, error):
    assert read(text, **rules).error == error


@pytest.mark.parametrize("filler", ["x", "ab ", "50%\r"])
def test_a_huge_line_hides_nothing_wherever_it_is_cut(read, monkeypatch, filler):
    monkeypatch.setattr(log_lines, "_CHUNK", 10_000)
    for length in [*range(11_740, 11_800, 3), *range(15_840, 15_900, 3), *range(19_930, 19_990, 3)]:
        line = (filler * length)[:length] + " performance: 12345 tokens_per_second " + filler * 20_000

        assert read(line).metric == "tokens_per_second"
        assert read(f"[node 1] {line}").metric == ""


@settings(max_examples=50)
@given(st.binary(), st.floats(allow_nan=False, allow_infinity=False), st.from_regex(r"[a-z][a-z_/%]*", fullmatch=True))
def test_any_number_is_found_amid_any_noise(read, noise, value, metric):
    found = read(noise + f"\nperformance: {value!r} {metric}\n".encode() + noise)

    assert (float(found.performance), found.metric) == (value, metric)


def test_a_failure_under_torchrun_quotes_the_worker_and_not_the_launcher(tmp_path):
    launcher = "E1225 18:00:00.000000 34 torch/distributed/elastic/multiprocessing/api.py:869]"
    lines = [MODEL_STARTS, "no such dataset", f"{launcher} Sending", f"{launcher} failed (exitcode: 1)", MODEL_ENDS]
    log = tmp_path / "log"
    log.write_text("\n".join([*lines, ""]))

    assert with_last_words(scan(log, LogRules()), log).error == "no such dataset"
