"""A burn-in's result as plain text, as JSON or as one HTML page."""

import json

from gpuyard.burn_in.report.data import as_json
from gpuyard.burn_in.report.page import as_html
from gpuyard.burn_in.report.table import as_table
from gpuyard.burn_in.results import BurnIn

__all__ = ["as_html", "as_json", "as_table", "rendered"]


def rendered(burn_in: BurnIn, style: str) -> str:
    if style == "json":
        return json.dumps(as_json(burn_in), indent=2) + "\n"
    return as_html(burn_in) if style == "html" else as_table(burn_in) + "\n"
