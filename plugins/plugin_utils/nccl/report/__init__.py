"""A verdict as plain text, as JSON or as one HTML page."""

from .data import as_json
from .page import as_html, html_pieces
from .table import as_table, table_lines

__all__ = ["as_html", "as_json", "as_table", "html_pieces", "table_lines"]
