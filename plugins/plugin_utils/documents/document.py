"""A file's values, each with its line."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...module_utils.common.errors import GpuyardError

DEPTH_LIMIT = 100
TOO_DEEP = f"is nested more than {DEPTH_LIMIT} deep, which is the limit. Flatten it."
JSON_WORDS = {"true": True, "false": False, "null": None}

Place = tuple[str | int, ...]


class Located(str):
    """A message that starts with FILE:LINE, and keeps its line and the rest as data."""

    line: int
    detail: str


def located(name: str, line: int, detail: str) -> Located:
    """Line 0 stands for none."""
    message = Located(f"{name}:{line}: {detail}" if line else f"{name}: {detail}")
    message.line, message.detail = line, detail
    return message


class Unreadable(GpuyardError):
    """The faults up to the one that stopped the reading."""

    def __init__(self, *messages: str) -> None:
        super().__init__("\n".join(messages))
        self.messages = messages


class Written(float):
    """A number such as 1.10 or 1e-3, whose `str` is the way that it was written."""

    text: str

    def __str__(self) -> str:
        return self.text


def number(text: str) -> int | float:
    """Read a number in JSON's form, so that `str` gives `text` again."""
    if len(text) <= 100 and text.removeprefix("-").isdigit() and text != "-0":
        return int(text)
    if str(float(text)) == text:
        return float(text)
    written = Written(text)
    written.text = text
    return written


@dataclass(slots=True)
class Node:
    """A value, with what it would weigh if YAML's aliases were written out."""

    value: Any
    line: int
    size: int = 1
    depth: int = 0
    children: dict[str | int, "Node"] = field(default_factory=dict)
    # How a YAML scalar was written: the value of True prints as true.
    spelling: str | None = None


@dataclass
class Document:
    name: str
    root: Node
    # Faults that did not stop the reading, such as a key given twice.
    errors: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, value: Any, name: str) -> "Document":
        """Wrap values that came from no file, and so have no lines."""
        return cls(name, Node(value, 0))

    @property
    def value(self) -> Any:
        return self.root.value

    def node(self, place: Place) -> Node:
        """Return what is at `place`, or the nearest thing around it."""
        node = self.root
        for step in place:
            if step not in node.children:
                break
            node = node.children[step]
        return node

    def line(self, place: Place) -> str:
        """Return FILE:LINE of `place`, or of the nearest thing around it."""
        line = self.node(place).line
        return f"{self.name}:{line}" if line else self.name

    def where(self, place: Place) -> str:
        """Return FILE:LINE: KEY, the start of a message."""
        return f"{self.line(place)}: {dotted(place)}".removesuffix(": ")


def dotted(place: Place) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step[:200]}" for step in place).removeprefix(".")


class Builder:
    """What the readers of all syntaxes share."""

    def __init__(self, name: str, longest: Mapping[str, int] | None = None) -> None:
        self.name = name
        self.longest = longest or {}
        self.errors: list[str] = []

    def refusal(self, line: int, message: str) -> GpuyardError:
        return Unreadable(*self.errors, located(self.name, line, message))

    def check_depth(self, depth: int, line: int) -> None:
        if depth > DEPTH_LIMIT:
            raise self.refusal(line, TOO_DEEP)

    def check_length(self, node: Node, top_key: str | int | None) -> None:
        """For a list or mapping that is about to grow, and is the value of a key at the top level."""
        if top_key in self.longest and len(node.children) >= (most := self.longest[str(top_key)]):
            raise self.refusal(node.line, f"has too many {top_key}: the limit is {most:,}. Split it.")

    def add(self, parent: Node, key: str | int, child: Node) -> None:
        first = parent.children.setdefault(key, child)
        if first is not child:
            message = f'"{key}" is given twice (also line {first.line}). Keep one.'
            self.errors.append(located(self.name, child.line, message))

    def close(self, node: Node, is_mapping: bool) -> Node:
        values = {key: child.value for key, child in node.children.items()}
        node.value = values if is_mapping else list(values.values())
        return node

    def whole_text(self, text: str, line: int) -> str:
        """Refuse what an escape can make and no file or program can hold."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            half = f"\\u{ord(text[error.start]):04x}"
            raise self.refusal(line, f"{half} is half of a character. Write the character itself.") from error
        return text
