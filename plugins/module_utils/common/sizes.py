"""Numbers of bytes as text."""

from __future__ import annotations


def size_text(count: float) -> str:
    """Give up to four digits and a binary unit: "646 bytes", "2.151 KiB", "8 GiB"."""
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if round(count) < 1024:
            return f"{count:.4g} {unit}"
        count = max(count / 1024, 1)
    return f"{count:.4g} PiB"
