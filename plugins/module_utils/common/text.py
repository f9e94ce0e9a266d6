"""Turn the bytes of a file that a person wrote into clean text, whichever editor saved it."""

from __future__ import annotations

import codecs

from .errors import GpuyardError

SIZE_LIMIT = 20_000_000

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def decode(data: bytes, name: str) -> str:
    """Return the text without a byte-order mark, with "\\n" for every line end. `name` is for messages."""
    if len(data) > SIZE_LIMIT:
        raise GpuyardError(f"{name}: the file is over 20 MB, the limit for a configuration file. Is it the right one?")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if not encoding.startswith("utf-8"):
            raise GpuyardError(
                f"{name}: the file begins as {encoding.upper()} but is damaged at byte {error.start}. Save it as UTF-8."
            ) from error
        # Typically one accented name in a comment, from an editor older than UTF-8.
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise GpuyardError(f"{name}:{line}: found a NUL byte, so this is not a text file. Save it as UTF-8 text.")
    return text


def foreign_encoding(data: bytes) -> str | None:
    """Name what `decode` mends but a program that reads plain lines of bytes would trip over."""
    encoding = _encoding(data)
    if encoding == "utf-8-sig":
        return "UTF-8 with a byte-order mark"
    if encoding != "utf-8":
        return encoding[:6].upper()
    return "text with bare CR line ends" if b"\r" in data and b"\n" not in data else None


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # UTF-16 without a mark: configuration is nearly all ASCII, so every other byte is zero.
    even, odd = data[0:200:2], data[1:200:2]
    if odd.count(0) > len(odd) / 2 and 0 not in even[:1]:
        return "utf-16-le"
    if even.count(0) > len(even) / 2 and odd[:1].strip(b"\0"):
        return "utf-16-be"
    return "utf-8"


def printable(text: str) -> str:
    """A user's text must not be able to move the cursor or start a row of its own."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
