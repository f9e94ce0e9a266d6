"""The report as one HTML page that loads nothing and runs nothing."""

from collections.abc import Iterator
from pathlib import Path

from gpuyard.formats.nccl.report import messages, plot
from gpuyard.formats.nccl.results import printable
from gpuyard.formats.nccl.verdict import Verdict
from gpuyard.report import plots
from gpuyard.report.pages import template


def as_html(verdict: Verdict) -> str:
    return "".join(html_pieces(verdict))


def html_pieces(verdict: Verdict) -> Iterator[str]:
    return template(Path(__file__).with_name("page.html.j2"), printable).generate(
        verdict=verdict, words=messages, plot_of=plot.plot, drawing=plots
    )
