"""Stored JSON carries a format number. Older formats still open, and a newer one is refused by name."""

from __future__ import annotations

import json
from typing import Any

from .errors import GpuyardError

UPGRADE = "Upgrade gpuyard."


class NewerFormat(GpuyardError):
    """The record is whole, and a later release wrote it."""


def check(found: int, newest: int, source: object, advice: str = UPGRADE) -> None:
    """Refuse a format above `newest`. `source` names the record in the message."""
    if found > newest:
        raise NewerFormat(f"{source} has format {found}, from a newer gpuyard. This one reads up to {newest}. {advice}")


def loads(text: str | bytes, newest: int, source: object, advice: str = UPGRADE) -> dict[str, Any]:
    """Return a record's fields without its format number.

    A damaged record raises ValueError, KeyError or TypeError, since only the caller knows how to recover from it.
    """
    fields: dict[str, Any] = json.loads(text)
    check(fields["format"], newest, source, advice)
    del fields["format"]
    return fields
