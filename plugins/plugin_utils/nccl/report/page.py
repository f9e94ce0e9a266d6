"""The report as one HTML page that loads nothing and runs nothing."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import jinja2

from ..results import printable
from ..verdict import Verdict
from . import plot, words


def as_html(verdict: Verdict) -> str:
    return "".join(html_pieces(verdict))


def html_pieces(verdict: Verdict) -> Iterator[str]:
    return _template().generate(verdict=verdict, words=words, drawing=plot)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("page.html.j2")
