"""The syntax that slurm.conf, gres.conf, cgroup.conf and topology.conf share, read as Slurm's own parser reads it."""

from __future__ import annotations

import posixpath
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..common.text import SIZE_LIMIT

_NESTING_LIMIT = 100
_USUAL_FOLDERS = ("/etc/slurm/", "/etc/slurm-llnl/")

# Only ASCII counts as space in Slurm: a no-break space pasted from a web page is part of a word.
_SPACE = " \t\r\n\f\v"
_PAIR = re.compile(r'\s*([\w.]+)\s*[-*+/]?=\s*(?:"([^"]*)"(?!\S)|(\S+))', re.ASCII)
_INCLUDE = re.compile(r"include\s+(\S+)", re.ASCII | re.IGNORECASE)
_GAP_BEFORE_PAIR = re.compile(r"=\s+[\w.]+=", re.ASCII)
# Spaces, and characters of no width, that come along when text is pasted from a web page or a word processor.
_INVISIBLE = re.compile("[\u0085\u00a0\u00ad\u1680\u2000-\u200f\u2028-\u202f\u205f\u2060\u3000\ufeff]")
_QUOTED = re.compile(r'"[^"]*"')
_ESCAPE = re.compile(r"\\(.?)")


class Line(NamedTuple):
    """One line with its continuations. There is at least one pair, and keys keep their spelling."""

    file: str
    number: int
    pairs: tuple[tuple[str, str], ...]

    @property
    def key(self) -> str:
        """The first key in lower case, which decides what kind of line this is."""
        return self.pairs[0][0].lower()

    @property
    def value(self) -> str:
        return self.pairs[0][1]

    def options(self) -> dict[str, str]:
        """The pairs after the first, by lower-cased key. The last of a repeated key wins."""
        return {sys.intern(key.lower()): value for key, value in self.pairs[1:]}


class Fault(NamedTuple):
    """Something that keeps a file from being read."""

    file: str
    line: int | None
    message: str
    fix: str


@dataclass
class Parsed:
    """A file with all that it includes, in reading order."""

    lines: list[Line] = field(default_factory=list)
    includes: list[Line] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    # Lines with `A= B=1`, where A takes all of `B=1` as its value.
    gaps: list[Line] = field(default_factory=list)
    # False if part of it could not be read, so that what seems to be missing may not be.
    complete: bool = True


def parse(name: str, text_of: Callable[[str], str | None]) -> Parsed:
    """Read the file `name`, if there is one. `text_of` gives a file's text, or None if it does not exist."""
    reader = _Reader(text_of)
    reader.read((name,), text_of(name) or "")
    return reader.parsed


def shorten(text: str, width: int = 60) -> str:
    """Make a user's text fit for a one-line message, with invisible characters spelled out."""
    shown = text if len(text) <= width else text[: width - 3] + "..."
    return shown if shown.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)


class _Reader:
    def __init__(self, text_of: Callable[[str], str | None]) -> None:
        self.parsed = Parsed()
        self._text_of = text_of
        self._cluster: str | None = None
        self._room = SIZE_LIMIT
        # Big files repeat nearly every pair, so equal ones are stored once.
        self._pairs: dict[tuple[str, str], tuple[str, str]] = {}
        # They also repeat all of a line but its first pair, so that is read once.
        self._tails: dict[str, tuple[list[tuple[str, str]], int]] = {}

    def read(self, chain: tuple[str, ...], text: str) -> None:
        """Read the last file of `chain`, which the others include."""
        file = chain[-1]
        self._room -= len(text)
        for number, content in _logical_lines(text):
            if not content.isascii():
                content = self._without_invisible(file, number, content)
            include = _INCLUDE.match(content)
            if include:
                self.parsed.includes.append(Line(file, number, (("Include", include[1]),)))
                self._include(chain, number, include[1])
            end = include.end() if include else self._read_pairs(file, number, content)
            rest = content[end:].strip(_SPACE)
            if rest:
                problem, fix = _explain(rest, indented=not end and content[0] in _SPACE)
                self.parsed.faults.append(Fault(file, number, f"{problem}. Slurm refuses to start.", fix))

    def _without_invisible(self, file: str, number: int, content: str) -> str:
        """Report the character, and give the line as it looks, so that it causes no further faults."""
        found = _INVISIBLE.search(_QUOTED.sub("", content))
        if not found:
            return content
        self.parsed.faults.append(
            Fault(
                file,
                number,
                f"This line holds {_name_of(found[0])}, which cannot be seen and is not plain ASCII. "
                "Slurm takes it as part of a word, so it misreads the line or refuses to start.",
                "Type the line again, with ordinary spaces.",
            )
        )
        return _INVISIBLE.sub(lambda each: " " if each[0].isspace() else "", content)

    def _read_pairs(self, file: str, number: int, content: str) -> int:
        """Add the line, and return where its pairs end."""
        end = 0
        if match := _PAIR.match(content):
            rest, length = self._pairs_in(content[match.end() :])
            end = match.end() + length
            line = Line(file, number, (self._pair_of(match), *rest))
            self.parsed.lines.append(line)
            if _GAP_BEFORE_PAIR.search(content):
                self.parsed.gaps.append(line)
            if line.key == "clustername":
                self._cluster = line.value.lower()
        return end

    def _pairs_in(self, text: str) -> tuple[list[tuple[str, str]], int]:
        """Return the pairs with which `text` begins, and their length."""
        if text not in self._tails:
            pairs, end = [], 0
            while match := _PAIR.match(text, end):
                pairs.append(self._pair_of(match))
                end = match.end()
            self._tails[text] = pairs, end
        return self._tails[text]

    def _pair_of(self, match: re.Match[str]) -> tuple[str, str]:
        pair = (match[1], match[3] or match[2])
        return self._pairs.setdefault(pair, pair)

    def _include(self, chain: tuple[str, ...], number: int, path: str) -> None:
        def fail(problem: str, fix: str) -> None:
            self.parsed.complete = False
            self.parsed.faults.append(Fault(chain[-1], number, f"Include {shorten(path, 200)}: {problem}.", fix))

        if "%c" in path:
            if self._cluster is None:
                return fail(
                    "%c stands for ClusterName, which this file has not set. Slurm refuses to start",
                    "Write the name out, or in slurm.conf move ClusterName above this line.",
                )
            path = path.replace("%c", self._cluster)
        if "*" in path:
            return fail("Slurm does not expand wildcards, and refuses to start", "Write one Include for each file.")
        for name in _places(path, chain):
            text = self._text_of(name)
            if text is not None:
                break
        else:
            return fail(
                "there is no such file. Slurm waits a minute for it, then refuses to start",
                "Correct the path, or put the file beside slurm.conf.",
            )
        if name in chain:
            return fail(f"{name} includes itself. Slurm reads it over and over, then fails", "Remove this line.")
        if len(chain) >= _NESTING_LIMIT:
            return fail(f"files are nested more than {_NESTING_LIMIT} deep, which is the limit", "Flatten them.")
        if len(text) > self._room:
            return fail("with it the configuration is over 20 MB, which is the limit", "Include less.")
        # A floor on each file's cost keeps tiny files that include each other many times from taking minutes.
        self._room -= 200
        return self.read((*chain, name), text)


def _places(path: str, chain: tuple[str, ...]) -> list[str]:
    """The names under which an included file may be found. Relative ones start at slurm.conf's folder."""
    path = posixpath.normpath(path)
    if not path.startswith("/"):
        return [path]
    for folder in _USUAL_FOLDERS:
        if path.startswith(folder):
            return [path[len(folder) :], path]
    # The folder may be a copy of one that lies elsewhere on the cluster.
    parts = path.split("/")[-_NESTING_LIMIT:]
    tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
    return [path, *(tail for tail in tails if tail not in chain)]


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line's number and content: comments cut, continuations joined, then escapes undone."""
    held: list[str] = []
    # The added empty line ends a continuation that the file leaves open.
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        if "\\" not in line:
            line = line.partition("#")[0]
        else:
            masked = line.replace("\\\\", "__").replace("\\#", "__")
            line = line[: len(masked.partition("#")[0])]
            trimmed = line.rstrip(_SPACE)
            if (len(trimmed) - len(trimmed.rstrip("\\"))) % 2:
                held.append(trimmed[:-1])
                continue
        if held:
            number, line, held = number - len(held), "".join(held) + line, []
        if line:
            yield number, _ESCAPE.sub(r"\1", line) if "\\" in line else line


def _explain(rest: str, indented: bool) -> tuple[str, str]:
    """Say what is wrong with the part of a line that is not Key=Value, and what to do."""
    shown = shorten(rest)
    if indented and _INCLUDE.match(rest):
        return "Include is indented", "Start it in the first column."
    if re.fullmatch(r"[\w.]+\s*=", rest, re.ASCII):
        return f"{shown} has no value", "Give it one, or remove the key."
    if odd := next((character for character in rest if not (character.isascii() or character.isalpha())), None):
        return f'"{shown}" holds {_name_of(odd)}, which is not plain ASCII', "Type that part of the line again."
    return f'"{shown}" is not Key=Value', 'Put a value with spaces in "quotes", and start a comment with #.'


def _name_of(character: str) -> str:
    return f"U+{ord(character):04X} ({unicodedata.name(character, 'no name').lower()})"
