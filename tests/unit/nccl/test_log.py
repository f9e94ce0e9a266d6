import gzip
import itertools
import json
import tracemalloc

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.formats.nccl.log import store
from gpuyard.formats.nccl.log.reader import parse_log
from gpuyard.formats.nccl.report import as_html, as_json, as_table
from gpuyard.formats.nccl.results import Figures
from gpuyard.formats.nccl.verdict import Expectation, judge
from tests.unit.nccl.logs import A3_TABLE, FOOTER, GIB, HEADER, log, parse, problems, row, tagged, verdict


def test_every_capture_gives_its_expected_answers(corpus):
    folder = corpus / "nccl"
    expected = json.loads((folder / "expected.json").read_text())["files"]
    assert set(expected) == {path.name for path in folder.glob("*.log")}

    for name, answers in expected.items():
        report = as_json(judge(parse_log([(folder / name).read_bytes()], name)))
        found = [
            {
                "collective": run["collective"],
                "ranks": run["ranks"],
                "hosts": len(run["hosts"]) or None,
                "rows": len(run["rows"]),
                "largest_size_bytes": run["large_size"],
                "peak_out_of_place_busbw": run["peak_busbw"],
                "reported_avg_busbw": run["avg_busbw"],
                "out_of_bounds": run["out_of_bounds"],
                "validation_requested": run["validation_requested"],
                "data_checked": run["data_checked"],
                "completed": run["completed"],
                "failure_message": bool(run["failures"]),
            }
            for run in report["runs"]
        ]
        assert found == answers["runs"], name
        assert report["passed"] == (answers["all_completed"] and answers["runs"][0]["ranks"] != 1), name


def test_the_published_a3_table_passes_unchecked():
    [run] = as_json(verdict(tagged(A3_TABLE, "\t"), ranks=16, min_busbw=80))["runs"]

    assert (run["avg_busbw"], run["peak_busbw"], run["inferred_ranks"]) == (80.0772, 84.9, 16)
    assert (run["data_checked"], run["completed"], run["problems"]) == (False, True, [])
    assert any("not checked" in note for note in run["notes"])


SAVED = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "colours": lambda text: tagged(text, "\x1b[1;32m").replace("sum", "\x1b[0msum").encode(),
    "hard spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "one space": lambda text: "\n".join(" ".join(line.split()) for line in text.splitlines()).encode(),
    "hole": lambda text: bytes(5000) + text.encode(),
    "gzip": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
}


@pytest.mark.parametrize("form", SAVED)
@given(step=st.integers(1, 300))
def test_neither_the_encoding_nor_the_chunks_change_the_result(form, step):
    data = SAVED[form](log())

    assert parse_log((data[i : i + step] for i in range(0, len(data), step)), "job.log") == parse(log())


TAGS = [" 0: ", "[1,0]<stdout>:", "[0] ", "[default0]:", "a1: ", "2026-01-02T03:04:05.678Z ", "> ", "[pod/x/y] "]


@pytest.mark.parametrize("tag", TAGS)
def test_launchers_prefixes_are_skipped(tag):
    [run], [plain] = parse(tagged(log(), tag)), parse(log())

    assert (run.rows, run.hosts, run.completed) == (plain.rows, plain.hosts, True)


@pytest.mark.parametrize("tag", ["", *TAGS])
@pytest.mark.parametrize("host", ["a1", "10-0-0-1", "e5"])
@pytest.mark.parametrize(
    "noise",
    [
        "{0}:7:7 [0] NCCL INFO AllReduce: 1024 float 1 2 3\n{0}:7:9 [0] NCCL INFO 8 coll channels\n",
        "\n[2026-01-02 03:04:05] {0}:7:7 [0] misc/ibvwrap.cc:9 NCCL WARN Cuda failure x.cc:1 'y' 1 2 3\n\n",
        "NCCL version 2.20.5+cuda12.4\n",
    ],
)
def test_debug_lines_may_split_a_row_at_each_step(tag, host, noise):
    whole, noise = row(wrong="3"), noise.format(host)
    broken = whole.replace("-1", "-1" + noise).replace("    3 ", f"    3{noise} ")

    [run] = parse(tagged(log(hosts=(host, "b"), rows=[broken]), tag))

    assert run.rows == parse(log(rows=[whole]))[0].rows
    assert (run.damaged_rows, run.failures) == (0, [])


@pytest.mark.parametrize(
    "broken", [row()[:70] + "\n", row().replace("100.00", "nan"), row().replace(".", ","), row()[:-8] + "\n"]
)
def test_a_row_that_cannot_be_read_fails_the_run(broken):
    assert "1 row could not be read" in problems(log(rows=[row(GIB // 2), broken]))


@pytest.mark.parametrize(
    ("names", "cells", "figures"),
    [
        ("size count type redop root {0} {0} timestamp", "sum -1 {0} {0} 2026-01-02 03:04:05", None),
        ("size count type redop root cpu{0} cpu{0}", "sum -1 {0} {0}", None),
        ("size count type redop root {0} {1} {0} {1}", "sum -1 {0} {1} {0} {1}", None),
        ("size count type redop root {0} {0}", "-1 {0} {0}", None),
        ("size count type redop root {0}", "sum -1 {0}", None),
        ("bytes N type op {2} {2}", "sum {2} {2}", Figures(2500.0, 3.0, 4.5, error=2e-07)),
        ("size count type root {3} {3}", "0 {2} {2}", Figures(2.5, 3.0, 4.5, error=2e-07)),
    ],
)
def test_columns_are_mapped_by_the_header(names, cells, figures):
    groups = "time algbw busbw #wrong", "i_min i_max i_p99 i_cv%", "time algbw busbw res", "time algbw busbw error"
    values = "2.5 3.00 4.50 0", "7.1 9.2 9.1 1.5%", "2.5 3.00 4.50 2e-07"

    [run] = parse(f"# {names.format(*groups)}\n 1024 256 float {cells.format(*values)}\n{FOOTER}")

    assert run.rows[0].out_of_place == (figures or Figures(2.5, 3.0, 4.5, wrong=0))
    assert run.rows[0].in_place in (None, run.rows[0].out_of_place)
    assert run.damaged_rows == 0


def test_rows_without_their_header_are_read():
    assert parse(A3_TABLE.removeprefix(HEADER))[0].rows == parse(A3_TABLE)[0].rows


def test_old_versions_junk_is_no_check():
    [run] = parse(log().replace("validation: 1", "validation: 0").replace("#wrong", "error"))

    assert not run.data_checked


def test_rccl_tests_layout():
    text = log(model="AMD Instinct MI300X").replace("Group  0 ", "").replace("1b:00]", "05:00.0]")
    text = text.replace("# Using", "rccl-tests: Version develop:ae3e635\n# Using")
    text = text.replace("# Out of", "# Errors with asterisks indicate errors that exceeded the threshold.\n# Out of")
    starred = log(rows=[row(wrong="3e-01*")]).replace("#wrong", "error")

    assert verdict(text, ranks=4).passed
    assert parse(text)[0].models == ["AMD Instinct MI300X"]
    assert "Wrong values" in problems(starred)


def test_tagged_tables_are_kept_apart_when_their_lines_alternate():
    first, second = tagged(log(50, ["a1"]), "0: "), tagged(log(70, ["a2"]), "1: ")
    lines = itertools.chain(*zip(first.splitlines(True), second.splitlines(True), strict=True))

    assert [(run.hosts, run.large_busbw) for run in parse("".join(lines))] == [({"a1": 2}, 50), ({"a2": 2}, 70)]


def test_a_damaged_archive_fails_even_after_a_good_run():
    data = gzip.compress((log() + "noise\n" * 5000).encode())

    assert "damaged or cut short" in judge(parse_log([data[:-4]])).all_problems[0]


def json_output(spelling="bandwidth", wrong=0):
    figures = {"time": 16106.1, "alg_bw": 66.67, "bus_bw": 66.67, "nwrong": wrong}
    leading = {"size": GIB, "count": GIB // 4, "type": "float", "redop": "sum", "root": "    -1"}
    return json.dumps(
        {
            "args": ["/opt/build/all_reduce_perf", "-J", "x.json"],
            "env": ["TOKEN=planted-secret", "X=Test NCCL failure planted-secret"],
            "config": {"validation": 1, "devices": [{"rank": i, "hostname": f"a{i}"} for i in range(2)]},
            "results": [{**leading, "out_of_place": figures, "in_place": {**figures, "nwrong": None}}],
            "out_of_bounds": {"count": wrong, "okay": "false" if wrong else "true"},
            f"average_bus_{spelling}": {spelling: 66.67, "okay": "unchecked"},
        }
    )


@pytest.mark.parametrize("spelling", ["bandwidth", "bandwidith"])
def test_nccl_tests_json(spelling):
    result = verdict(json_output(spelling), ranks=2, hosts=2, min_busbw=66)

    assert result.passed
    assert (result.runs[0].measurement.operation, result.runs[0].measurement.avg_busbw) == ("all_reduce", 66.67)
    assert "Wrong values: 2" in problems(json_output(spelling, wrong=2))


@pytest.mark.parametrize("text", [json_output(), json_output()[:150], json_output()[:-30], log() + json_output()])
def test_the_environment_in_json_is_never_shown(text):
    result = verdict(text)

    assert result.passed == text.endswith("}}")
    assert "planted-secret" not in as_table(result) + as_html(result) + json.dumps(as_json(result))


def test_other_json_is_refused_without_being_quoted():
    with pytest.raises(GpuyardError, match=r"job\.log: this JSON is not as nccl-tests") as caught:
        parse('{"config": {"devices": [{"rank": "planted-secret"}]}}')

    assert "planted-secret" not in str(caught.value)


@given(st.integers(0, log().index("80.0772")))
def test_a_log_cut_anywhere_never_passes(end):
    assert not verdict(log()[:end]).passed


@given(st.lists(st.sampled_from([*log().splitlines(True), *log().split(), " ", "0: ", "1e99", "9" * 19]) | st.text()))
def test_any_text_gives_a_report(pieces):
    result = judge(parse_log(piece.encode() for piece in ["\n", "x", *pieces]), Expectation(platform="p5", ranks=4))

    assert not result.passed
    assert "FAILED" in as_table(result)
    assert "FAILED" in as_html(result)
    json.dumps(as_json(result), allow_nan=False)


@pytest.fixture
def small_limits(monkeypatch):
    for name in "ROW_LIMIT", "RUN_LIMIT", "HOST_LIMIT":
        monkeypatch.setattr(store, name, 10)


def test_rows_beyond_the_limit_are_still_judged(small_limits):
    rows = [*[row()] * 50, row(busbw=7), row(GIB // 2, in_place_wrong="1"), *[row()] * 50]

    [result] = verdict(log(rows=rows)).runs

    assert (result.measurement.row_count, len(result.measurement.rows), result.large_busbw) == (102, 11, 7)
    assert "Wrong values: 1" in result.problems[0]


@pytest.mark.parametrize("bad", [log(7), log(rows=[row(wrong="1")]), log().removesuffix(FOOTER), log(each=1)])
def test_one_bad_run_beyond_the_limit_is_still_found(small_limits, bad):
    good = verdict(log() * 100, min_busbw=50, ranks=4)

    assert good.passed
    assert sum(run.measurement.stands_for for run in good.runs) == 100
    assert not verdict(log() * 50 + bad + log() * 50, min_busbw=50, ranks=4).passed


@pytest.mark.parametrize("text", [log(hosts=range(11)), "".join(log(sizes=[GIB + 4 * i]) for i in range(30))])
def test_what_does_not_fit_fails_instead_of_going_unjudged(small_limits, text):
    assert "Not all was judged" in problems(text)


@pytest.mark.parametrize(
    "filler", ["x" * 100, "a1:7:7 [0] NCCL INFO via NET/Socket/0\n", row(), log(), "Test failure\n"]
)
def test_memory_does_not_grow_with_the_log(small_limits, filler):
    def peak(size):
        tracemalloc.start()
        parse_log(itertools.repeat(filler.encode(), size // len(filler)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(400_000) < peak(40_000) + 100_000
