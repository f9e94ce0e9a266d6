"""Read TOML. tomllib gives the values, and a look at the text gives each key's line."""

import re
import tomllib
from typing import Any

from ...module_utils.common.errors import GpuyardError
from .document import DEPTH_LIMIT, TOO_DEEP, Document, Node, Place

_TABLE = re.compile(r"\s*\[+([^\]]{1,200})\]")
_UP_TO_VALUE = re.compile(r"^[ \t\xa0]*(?:[\w.-]+[ \t\xa0]*=[ \t\xa0]*)?", re.MULTILINE)
_KEY = re.compile(r"""\s*([\w"'. -]{1,200})=""")


def read_toml(text: str, name: str) -> Document:
    # Text that is copied from a web page has no-break spaces in its indentation and around "=".
    text = _UP_TO_VALUE.sub(lambda found: found[0].replace("\xa0", " "), text)
    try:
        value = tomllib.loads(text)
    except RecursionError:
        raise GpuyardError(f"{name}: {TOO_DEEP}") from None
    except ValueError as error:
        # The line itself is not shown, since it may hold a token.
        what, _, where = str(error).partition(" (at ")
        line = found[0] if (found := re.findall(r"line (\d+)", where)) else text.count("\n") + 1
        advice = "Keep one." if re.search("overwrite|twice", what) else "Write KEY = 'text', a number, true or false."
        what = what.replace("Cannot overwrite a value", "A key is given twice")
        raise GpuyardError(f"{name}:{line}: is not TOML. {what}. {advice}") from None
    return Document(name, _node(value, (), _lines(text), 0, name))


def _lines(text: str) -> dict[Place, int]:
    def parts(dotted: str) -> Place:
        return tuple(part.strip(" \t'\"") for part in dotted.split("."))

    lines: dict[Place, int] = {}
    table: Place = ()
    for number, line in enumerate(text.split("\n"), 1):
        if heading := _TABLE.match(line):
            lines.setdefault(table := parts(heading[1]), number)
        elif key := _KEY.match(line):
            lines.setdefault((*table, *parts(key[1])), number)
    return lines


def _node(value: Any, place: Place, lines: dict[Place, int], around: int, name: str) -> Node:
    node = Node(value, lines.get(place, around))
    if len(place) > DEPTH_LIMIT:
        raise GpuyardError(f"{name}:{node.line}: {TOO_DEEP}")
    if isinstance(value, dict):
        node.children = {key: _node(each, (*place, key), lines, node.line, name) for key, each in value.items()}
    return node
