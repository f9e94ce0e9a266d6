"""A verdict as plain text, as JSON or as one HTML page."""

from gpuyard.formats.nccl.report.data import as_json
from gpuyard.formats.nccl.report.page import as_html, html_pieces
from gpuyard.formats.nccl.report.table import as_table, table_lines

__all__ = ["as_html", "as_json", "as_table", "html_pieces", "table_lines"]
