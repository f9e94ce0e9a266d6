"""A burn-in's result as plain text, as JSON or as one HTML page."""

import json

from ..results import BurnIn
from .data import as_json
from .page import as_html
from .table import as_table

__all__ = ["as_html", "as_json", "as_table", "rendered"]


def rendered(burn_in: BurnIn, style: str) -> str:
    if style == "json":
        return json.dumps(as_json(burn_in), indent=2) + "\n"
    return as_html(burn_in) if style == "html" else as_table(burn_in) + "\n"
