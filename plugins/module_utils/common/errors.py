"""The one exception that reaches users as a message instead of a traceback."""

from __future__ import annotations


class GpuyardError(Exception):
    """Says where, what was found and what to do."""
