"""What the HTML reports share. Their templates may extend frame.html.j2, or include page.css."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

import jinja2


@cache
def template(path: Path, printable: Callable[[str], str]) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([path.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template(path.name)


def round_step(least: float) -> float:
    """The distance between an axis's ticks."""
    unit = 10.0 ** math.floor(math.log10(least))
    return next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= least)
