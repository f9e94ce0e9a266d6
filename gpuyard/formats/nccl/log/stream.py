"""From chunks of bytes, perhaps gzipped and in any Unicode encoding, to lines of bounded length."""

import gzip
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

# A longer line arrives in pieces.
_LINE_LIMIT = 4096
# A log that was emptied under a running job begins with NUL bytes.
_HOLE = re.compile(rb"\A\0{4,}")
_DECORATION = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]|[\0\ufeff]")


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size


class Stream:
    """Reading may raise what gzip does on a damaged file: EOFError, BadGzipFile or zlib.error."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        data: io.BufferedIOBase = io.BufferedReader(_Chunks(chunks))
        head = data.read(_LINE_LIMIT)
        if head.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=_rewound(head, data))
            head = data.read(_LINE_LIMIT)
        self._data = _rewound(head, data)
        self._encoding = json.detect_encoding(_HOLE.sub(b"", head))
        self.head = head.decode(self._encoding, errors="replace")

    def lines(self) -> Iterator[str]:
        text = io.TextIOWrapper(self._data, self._encoding, errors="replace")
        while line := text.readline(_LINE_LIMIT):
            # Text that was copied from a web page has no-break spaces.
            line = line.replace("\xa0", " ")
            yield _DECORATION.sub("", line) if "\x1b" in line or "\0" in line or "\ufeff" in line else line

    def whole(self, limit: int) -> str | None:
        """Return all of the text, or None if it has more than `limit` bytes."""
        data = self._data.read(limit + 1)
        return data.decode(self._encoding, errors="replace") if len(data) <= limit else None


def _rewound(head: bytes, rest: io.BufferedIOBase) -> "io.BufferedReader[_Chunks]":
    return io.BufferedReader(_Chunks(chain([head], iter(lambda: rest.read1(1 << 16), b""))))
