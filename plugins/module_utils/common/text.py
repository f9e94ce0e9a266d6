"""Clean text from a file's bytes, and text that is safe to print."""

from __future__ import annotations

import codecs

from .errors import GpuyardError

SIZE_LIMIT = 20_000_000


def decode(data: bytes, name: str, encoding: str = "utf-8") -> str:
    """Return the text without a byte-order mark, with "\\n" for every line end. `name` is for messages.

    Hosts read UTF-8. On the user's machine, `documents.text_of` finds the encoding.
    """
    if len(data) > SIZE_LIMIT:
        raise GpuyardError(f"{name}: the file is over 20 MB, the limit for a configuration file. Is it the right one?")
    text = data.removeprefix(codecs.BOM_UTF8).decode(encoding, errors="replace")
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise GpuyardError(f"{name}:{line}: found a NUL byte, so this is damaged or no text. Save it as UTF-8 text.")
    return text


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot move the cursor or start a row of its own."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
