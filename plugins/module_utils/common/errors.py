"""The one exception that reaches users as a message instead of a traceback."""

from __future__ import annotations

from collections.abc import Collection


class GpuyardError(Exception):
    """Says where, what was found and what to do."""


def raise_if_any(messages: Collection[str]) -> None:
    """Raise them as one error, with a line for each."""
    if messages:
        raise GpuyardError("\n".join(messages))
