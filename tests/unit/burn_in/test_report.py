import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.burn_in.events import Identity, Reading
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.burn_in.report import as_html, as_table, rendered, save
from gpuyard.burn_in.report.plot import BOTTOM, groups
from gpuyard.burn_in.results import BurnIn, Card, NodeResult
from gpuyard.formats.nccl.results import printable
from gpuyard.report.plots import LEFT, RIGHT, TOP
from tests.unit.burn_in.logs import SECOND, SOUND, burn, log


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, *dict(attributes)))

    def handle_data(self, data):
        self.text += data


def one_card(words="x", result=SOUND, readings=(), duration_s=60):
    card = Card(words, Identity(words, "card", words, words, words, words), result, list(readings), problems=[words])
    return BurnIn("run", "now", duration_s, [NodeResult(words, driver=words, cards=[card], notes=[words])])


@pytest.fixture
def slow_card(tmp_path):
    return burn(tmp_path, {"a3": log("a3", results=lambda card, at: {"tensor_tflops": 320} if card == SECOND else {})})


def test_the_page_has_every_serial_number_and_sets_the_bad_card_beside_its_peers(slow_card):
    page = Page(as_html(slow_card))

    assert all(card.identity.serial in page.text for card in slow_card.cards())
    assert f"Failed: a3, GPU {SECOND} (serial a3-3b)" in page.text and "tensor (TFLOPS)320640" in page.text
    assert "It was not run, so this report says nothing of the fabric" in page.text
    assert not {"script", "link", "img", "src", "href"} & {name for tag in page.tags for name in tag}


def test_the_bad_card_is_plotted_below_its_peers(slow_card):
    [group] = groups(slow_card)
    *peers, bad = next(plot for plot in group.plots if "tensor" in plot.title).traces

    assert len(group.plots) == 5 and bad.card.identity.serial == "a3-3b"
    assert BOTTOM - bad.points[0].y == pytest.approx((BOTTOM - peers[0].points[0].y) / 2, abs=0.2)


def test_each_file_gets_the_style_of_its_name(slow_card, tmp_path):
    save(slow_card, [tmp_path / name for name in ("r.JSON", "r.html", "r.txt")])

    data = json.loads((tmp_path / "r.JSON").read_text())
    assert (data["format"], data["passed"], data["outcome"], data["searches"]) == (1, False, "failed", [])
    assert [(each["outcome"], each["fabric"]) for each in data["nodes"]][1:3] == [
        ("passed", "not_run"),
        ("failed", "not_run"),
    ]
    assert data["nodes"][2]["gpus"][1]["load"]["tensor_tflops"] == 320
    assert (tmp_path / "r.html").read_text().startswith("<!DOCTYPE html>")
    assert (tmp_path / "r.txt").read_text().endswith("FAILED: a3 failed. The fabric was not tested.\n")


@pytest.mark.parametrize("style", ["table", "html"])
def test_only_simulated_figures_are_labelled_so(style):
    assert "(simulated GPUs)" in rendered(one_card(result=replace(SOUND, simulated=True)), style)
    assert "imulated" not in rendered(one_card(), style)


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["<script>", '"><b ', "{{ 7*7 }}", "&lt;", "\n", "\x1b[2J", "\ud800"]) | st.text()))
def test_a_nodes_text_stays_text(parts):
    words = "x" + "".join(parts)

    page = Page(as_html(one_card(words)).encode().decode())
    lines = as_table(one_card(words)).split("\n")

    assert page.tags == Page(as_html(one_card())).tags and printable(words) in page.text
    assert all(map(str.isprintable, lines)) and len(lines) == len(as_table(one_card()).split("\n"))


@settings(max_examples=40)
@given(st.lists(st.tuples(*[st.floats(0, 1e7)] * 3), max_size=100), st.floats(0, 1e9), st.integers(1, 30 * 86400))
def test_every_point_is_inside_its_plot(readings, speed, duration_s):
    result = one_card("x", replace(SOUND, memory_gbps=speed), [Reading("card", *each) for each in readings], duration_s)

    for plot in groups(result)[0].plots:
        points = [*plot.traces[0].points, *plot.x_ticks, *plot.y_ticks]
        assert all(LEFT <= point.x <= RIGHT and TOP <= point.y <= BOTTOM for point in points)
        assert len(plot.traces[0].points) <= 61 and len(plot.x_ticks) <= 8
