"""The report as one HTML page that loads nothing and runs nothing, so that it can be sent to a supplier."""

from pathlib import Path

from gpuyard.burn_in.report import messages, plot
from gpuyard.burn_in.results import BurnIn
from gpuyard.formats.nccl.results import printable
from gpuyard.report import plots
from gpuyard.report.pages import template


def as_html(burn_in: BurnIn) -> str:
    return template(Path(__file__).with_name("page.html.j2"), printable).render(
        burn_in=burn_in, groups=plot.groups(burn_in), words=messages, drawing=plots, bottom=plot.BOTTOM
    )
