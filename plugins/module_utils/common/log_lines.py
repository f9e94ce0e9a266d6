"""Pick lines out of a job's log, of any size, without holding it in memory."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .errors import GpuyardError

_CHUNK = 1 << 20
# A line longer than a chunk is cut into pieces that share this much, so that no match falls into a cut.
_OVERLAP = 4096
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]{0,64}[ -/]?[@-~]|\([A-Z])")
# Anywhere in a line, since one node's line may follow another's unfinished progress bar.
_NODE = re.compile(rb"\[node ([0-9]{1,6})\] ")
_ATTEMPT_PREFIX = "gpuyard: attempt "
_ATTEMPT = re.compile(f"{_ATTEMPT_PREFIX}[0-9]")


def starts_attempt(node: int, text: str) -> bool:
    return node == 0 and _ATTEMPT.search(text) is not None


def lines_with(log: Path, texts: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield the node and the text, less colours, of each line that holds one of `texts` or starts an attempt.

    Each redrawing of a progress bar counts as a line.
    """
    needles = {text.encode(errors="replace") for text in (*texts, _ATTEMPT_PREFIX) if text and "\n" not in text}
    for block in _blocks(log):
        for start, end in sorted(_spans(block, needles)):
            parts = _NODE.split(block[start:end])
            for node, line in zip([b"0", *parts[1::2]], parts[::2]):
                for drawing in _drawings(line, needles):
                    yield int(node), drawing.decode(errors="replace")


def _drawings(line: bytes, needles: Iterable[bytes]) -> list[bytes]:
    if b"\r" not in line:
        return [line]
    block = line.replace(b"\r", b"\n") + b"\n"
    return [block[start:end] for start, end in sorted(_spans(block, needles))]


def _spans(block: bytes, needles: Iterable[bytes]) -> set[tuple[int, int]]:
    spans = set()
    for needle in needles:
        found = block.find(needle)
        while found >= 0:
            end = block.find(b"\n", found)
            spans.add((block.rfind(b"\n", 0, found) + 1, end))
            found = block.find(needle, end + 1)
    return spans


def _blocks(log: Path) -> Iterator[bytes]:
    """Yield the log without colour codes, in blocks that each end in a line feed."""
    rest = b""
    try:
        with log.open("rb") as file:
            while chunk := file.read(_CHUNK):
                block, newline, rest = _ESCAPE.sub(b"", rest + chunk).rpartition(b"\n")
                yield block + newline
                if len(rest) > _CHUNK:
                    piece, rest = _cut(rest)
                    yield piece + b"\n"
    except OSError as error:
        raise GpuyardError(f"{log}: cannot read the log: {error.strerror}.") from error
    yield rest + b"\n"


def _cut(line: bytes) -> tuple[bytes, bytes]:
    # Between words where there are any, since half a metric's name would pass for a whole one.
    window = len(line) - _OVERLAP
    end = again = line.rfind(b"\r", window)
    if end < 0:
        end = max(line.rfind(b" ", window), window)
        again = end - _OVERLAP
    nodes = _NODE.findall(line, 0, again + 16)
    return line[:end], (b"[node %s] " % nodes[-1] if nodes else b"") + line[again:]
