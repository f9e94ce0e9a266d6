import gzip
import json
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.cli import main
from gpuyard.formats.nccl.report import as_html, as_table
from gpuyard.formats.nccl.report.plot import plot
from gpuyard.formats.nccl.verdict import judge
from gpuyard.report.plots import BOTTOM, LEFT, RIGHT, TOP
from tests.unit.nccl.logs import A3_TABLE, OWN_TEST, log, parse, row, verdict


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_the_table_ends_with_the_verdict_and_its_caveats():
    text = as_table(verdict(A3_TABLE, min_busbw=90))

    assert "84.9 GB/s at 8 GiB, floor 90, peak 84.9, average 80.0772" in text
    assert text.splitlines()[-1] == "FAILED: 1 of 1 run failed, data not checked"
    assert as_table(judge(parse(OWN_TEST + log()), label="lab")).endswith("PASSED (lab; CPU, gloo): 1 run")


def test_the_page_plots_each_run_and_loads_nothing():
    html = as_html(verdict(log() + log(name="reduce"), min_busbw=90, baseline=parse(log(105))))
    page = Page(html)

    assert (page.tags.count("svg"), page.tags.count("circle")) == (2, 10)
    assert "floor 90" in page.text
    assert not {"script", "link", "img", "iframe", "object"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert "url(" not in html


@given(st.text() | st.sampled_from(["<script>alert(1)</script>", '"><img src=x>', "{{ 7 * 7 }}", "\x1b[2J"]))
def test_users_text_stays_text(text):
    def result(text):
        [run] = parse(log())
        run.source, run.models, run.failures, run.collective = f"x{text}", [f"x{text}"], [text], f"x{text}"
        return judge([run], problems=[text], label=text)

    page = Page(as_html(result(text)))

    assert page.tags == Page(as_html(result("plain"))).tags
    assert not text.isprintable() or text in page.text
    assert all(line.isprintable() for line in as_table(result(text)).split("\n"))


@given(st.lists(st.tuples(st.integers(1, 1 << 40), st.floats(0.001, 2000)), min_size=1), st.floats(0, 1e6))
def test_everything_lies_inside_the_plot(points, floor):
    drawn = plot(verdict(log(rows=[row(*point) for point in points]), min_busbw=floor).runs[0])

    for point in filter(None, [*drawn.lines["out-of-place"], *drawn.x_ticks, *drawn.y_ticks, drawn.floor]):
        assert LEFT <= point.x <= RIGHT
        assert TOP <= point.y <= BOTTOM


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.log").write_text(log())
    (tmp_path / "slow.log.gz").write_bytes(gzip.compress(log(50).encode()))
    (tmp_path / "empty.log").touch()
    return lambda arguments, **more: CliRunner().invoke(main, ["nccl", "report", *arguments.split()], **more)


def test_json_is_all_that_standard_output_holds(report):
    result = report("- --format JSON --ranks 16", input=A3_TABLE)
    document = json.loads(result.stdout)

    assert (result.exit_code, document["passed"], document["format"]) == (0, True, 1)
    assert {"ranks", "rows", "peak_busbw", "avg_busbw", "data_checked", "completed", "problems"} < {
        *document["runs"][0]
    }


def test_a_saved_report_is_a_baseline_but_no_log(report, tmp_path):
    (tmp_path / "before.json").write_text(report("good.log --format json").stdout)

    assert report("good.log --compare before.json").exit_code == 0
    assert "down 50.0%" in report("slow.log.gz --compare before.json").stdout
    assert "this is a report, not a log" in report("before.json").output


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("good.log slow.log.gz", 0, "PASSED: 2 runs"),
        ("good.log slow.log.gz --min-busbw 60 --format html", 1, "FAILED: 1 of 2 runs failed"),
        ("good.log empty.log", 1, "empty.log"),
        ("good.log --nodes 3", 1, "Missing nodes"),
        ("absent.log", 1, "absent.log: No such file"),
        (".", 1, "Is a directory"),
        ("good.log --compare empty.log", 1, "no complete run"),
        ("good.log --min-busbw nan", 2, "Give a bandwidth"),
        ("good.log --tolerance 5", 2, "without --compare"),
        ("good.log --compare good.log --tolerance 100", 2, "under 100"),
        ("good.log --platform A3-High", 2, "No floor is published"),
        ("- -", 2, "only once"),
    ],
)
def test_exit_status_and_message(report, arguments, code, words):
    result = report(arguments)

    assert (result.exit_code, words in result.output) == (code, True), result.output
