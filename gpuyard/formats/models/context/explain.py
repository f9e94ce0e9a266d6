"""Show each final value of a context, and where it came from. Pure."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from gpuyard.core.secrets.names import MASK, hidden
from gpuyard.formats.models.context.levels import Entry, Key

Row = tuple[str, Any, str]

_WIDEST_VALUE = 48


def shown(key: Key, entry: Entry) -> Any:
    """Return a value as it would be written in a context, with secrets masked."""
    if entry.secret:
        return MASK
    # Times and sizes are clearer as they were written.
    as_read = isinstance(entry.value, str | int | float) and key not in (("slurm", "time"), ("slurm", "mem"))
    return hidden(key[-1], entry.value if as_read else entry.written)


def rows(entries: Mapping[Key, Entry]) -> list[Row]:
    ordered = sorted(entries, key=lambda key: (len(key), key))
    return [(".".join(key), shown(key, entries[key]), entries[key].origin) for key in ordered]


def as_text(explained: Sequence[Row]) -> str:
    lines = [("KEY", "VALUE", "FROM"), *((key, _text(value), origin) for key, value, origin in explained)]
    key_width = max(len(key) for key, _, _ in lines)
    value_width = max(len(value) for _, value, _ in lines if len(value) <= _WIDEST_VALUE)
    return "\n".join(f"{key:{key_width}}  {value:{value_width}}  {origin}" for key, value, origin in lines)


def _text(value: Any) -> str:
    bare = isinstance(value, str) and value and value.isprintable() and value == value.strip()
    return str(value) if bare else json.dumps(value, ensure_ascii=False)
