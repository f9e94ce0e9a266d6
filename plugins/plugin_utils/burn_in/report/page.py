"""The report as one HTML page that loads nothing and runs nothing, so that it can be sent to a supplier."""

from pathlib import Path

from ...documents import plots
from ...documents.pages import template
from ...nccl.results import printable
from ..results import BurnIn
from . import plot, words


def as_html(burn_in: BurnIn) -> str:
    return template(Path(__file__).with_name("page.html.j2"), printable).render(
        burn_in=burn_in, groups=plot.groups(burn_in), words=words, drawing=plots, bottom=plot.BOTTOM
    )
