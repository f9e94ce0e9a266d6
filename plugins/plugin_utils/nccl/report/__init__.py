"""A verdict as plain text, as JSON or as one HTML page."""

from .data import as_json
from .page import as_html
from .table import as_table

__all__ = ["as_html", "as_json", "as_table"]
