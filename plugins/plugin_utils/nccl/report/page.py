"""The report as one HTML page that loads nothing and runs nothing."""

from collections.abc import Iterator
from pathlib import Path

from ...documents import plots
from ...documents.pages import template
from ..results import printable
from ..verdict import Verdict
from . import plot, words


def as_html(verdict: Verdict) -> str:
    return "".join(html_pieces(verdict))


def html_pieces(verdict: Verdict) -> Iterator[str]:
    return template(Path(__file__).with_name("page.html.j2"), printable).generate(
        verdict=verdict, words=words, plot_of=plot.plot, drawing=plots
    )
