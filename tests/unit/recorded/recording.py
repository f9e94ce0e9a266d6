"""Turn what a command printed into text that is the same on every machine, and short enough to review."""

import difflib
import json
import re
import zlib
from dataclasses import dataclass
from pathlib import PurePosixPath

_MASKS = (
    (r"\d{8}-\d{6}-[0-9a-z]{8}", "RUN"),
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.:+Z]*", "TIME"),
    (r"(?<=-wb_group )\d\d(-\d\d){3}", "TIME"),
    (r"[A-Za-z0-9+/]{200,}=*", "BASE64"),
    (r"\b(?=\d*[a-f])[0-9a-f]{12,64}\b|\b\d{16}\b", "CHECKSUM"),
    (r"(?m)^Usage: .*\nTry .*\n\n", ""),
)
_HEADING = re.compile(r"^# ---- (\S+) ----\n", re.MULTILINE)
_MOST_CHANGES = 8


def masked(text, folder):
    text = text.replace(str(folder), "").replace("/home/.local/share/gpuyard", "/GPUYARD")
    for pattern, mask in _MASKS:
        text = re.sub(pattern, mask, text)
    return _with_bare_ids(text)


def _with_bare_ids(text):
    """A manifest quotes an id that could pass for a number, which about one in sixty does."""
    return re.sub(r'(?m)^([^"\n]*)"RUN"$', r"\1RUN", text)


@dataclass(frozen=True)
class Output:
    code: int
    stdout: str
    stderr: str

    def files(self):
        """What comes before the first file has no name. Programs in Python have tests of their own."""
        head, *rest = _HEADING.split(self.stdout)
        yield "", head.strip("\n").splitlines()
        for name, body in zip(rest[::2], rest[1::2], strict=True):
            yield name, ["(a program in Python)"] if name.endswith(".py") else body.strip("\n").splitlines()

    def lines(self):
        return [line for name, lines in self.files() for line in (f"---- {name}", *lines)]

    def ending(self):
        return [f"exit {self.code}", *(f"stderr: {line}" for line in self.stderr.splitlines())]


def changes(old, new):
    """Without line numbers, which one new line would change everywhere."""
    return [line for line in list(difflib.unified_diff(old, new, n=0))[2:] if not line.startswith("@@")]


def few_changes(old, new):
    lines = [line[0] + " " + line[1:].strip() for line in changes(old.lines(), new.lines())]
    if rest := lines[_MOST_CHANGES:]:
        checksum = zlib.crc32("\n".join(rest).encode())
        return [*lines[:_MOST_CHANGES], f"({len(rest)} more, with the checksum {checksum:08x})"]
    return lines


def json_beside(text, output):
    """What --format json adds to the text."""
    if not output.stdout:
        return output.ending() if output.ending() != text.ending() else ["the same refusal"]

    def short(value):
        if isinstance(value, dict):
            return {key: short(each) for key, each in value.items()}
        if isinstance(value, list):
            return [short(each) for each in value]
        if not isinstance(value, str) or "\n" not in value:
            return value
        # Until the JSON is parsed, the quotes of a manifest in it are escaped.
        value = _with_bare_ids(value)
        return "(the text)" if value.strip() in text.stdout else value

    ending = output.ending() if output.ending() != text.ending() else []
    return [json.dumps(short(json.loads(output.stdout))), *ending]


class Shown:
    """Shows a file in full once, and from then on as changes to the most similar one of its name."""

    def __init__(self):
        self._earlier = {}

    def lines(self, place, output):
        for name, lines in output.files():
            yield from self._file(place, name, lines) if name else lines

    def _file(self, place, name, lines):
        earlier = self._earlier.setdefault(PurePosixPath(name).name, {})
        nearest = min(earlier, key=lambda each: len(set(earlier[each]) ^ set(lines)), default=None)
        changed = changes(earlier[nearest], lines) if nearest else lines
        earlier[f"{name} of {place}"] = lines
        if len(changed) >= len(lines):
            return [f"---- {name}", *lines]
        return [f"---- {name}: as {nearest}{', but' if changed else ''}", *changed]
