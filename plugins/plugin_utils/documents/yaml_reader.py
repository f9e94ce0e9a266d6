"""YAML, in which no value changes its meaning."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from ...module_utils.common.errors import GpuyardError
from ...module_utils.common.text import SIZE_LIMIT
from .document import TOO_DEEP, Builder, Document, Node, Unreadable, located

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(text: str, name: str, longest: Mapping[str, int] | None = None) -> Document:
    try:
        return _Reader(name, yaml.parse(text, Loader=_PARSER), longest).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        # libyaml reads ahead within brackets, and may meet a limit of its own before the reader meets ours.
        if "nesting depth" in str(error.problem):
            raise Unreadable(located(name, line, TOO_DEEP)) from error
        cause = _likely_cause(text, line) or f"{error.problem}. Check the indentation, and quote text that holds `: `."
        raise Unreadable(located(name, line, f"not valid YAML: {cause}")) from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise GpuyardError(f"{name}: holds a character that YAML forbids ({error}). Save it as plain text.") from error


def _likely_cause(text: str, line: int) -> str | None:
    """What copying from a web page or a chat leaves behind, on the line where parsing stopped or the one before."""
    lines = text.split("\n", line)
    for number in range(min(line, len(lines)), max(line - 2, 0), -1):
        content = lines[number - 1]
        if content.startswith("```"):
            return f"line {number} is a Markdown fence. Remove it."
        if "\u00a0" in content:
            return f"line {number} has a no-break space. Type a plain space there."
        if content.lstrip(" ").startswith("\t"):
            return f"line {number} is indented with a tab. Use spaces."
    return None


class _Reader(Builder):
    """Builds values from parser events, so that limits apply before anything large or deep exists."""

    def __init__(self, name: str, events: Iterator[Any], longest: Mapping[str, int] | None) -> None:
        super().__init__(name, longest)
        self._events = events
        self._anchors: dict[str, Node] = {}

    def document(self) -> Document:
        root = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if node.value is None:
                    continue
                if root is not None:
                    raise self.refusal(node.line, "a second YAML document starts here. Keep one in a file.")
                root = node
        return Document(self.name, root or Node(None, 1), self.errors)

    def _node(self, event: Any, depth: int, top_key: str | int | None = None) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self.refusal(line, f"*{event.anchor} has no finished &{event.anchor} above it. Define it first.")
            source = self._anchors[event.anchor]
            self.check_depth(depth + source.depth, line)
            return Node(source.value, line, source.size, source.depth, source.children, source.spelling)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self.errors.append(located(self.name, line, f"the tag {event.tag} is not supported. Remove or quote it."))
        if isinstance(event, yaml.ScalarEvent):
            plain = event.tag is None and not event.style
            node = Node(_plain_value(event.value) if plain else event.value, line, len(event.value) + 1)
            node.spelling = event.value
        else:
            self.check_depth(depth + 1, line)
            node = self._collection(isinstance(event, yaml.MappingStartEvent), line, depth + 1, top_key)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, is_mapping: bool, line: int, depth: int, top_key: str | int | None) -> Node:
        node = Node(None, line, depth=1)
        inherited: dict[str | int, Node] = {}
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            if is_mapping and not isinstance(event, yaml.ScalarEvent):
                raise self.refusal(event.start_mark.line + 1, "a key must be text. Put quotes around {{ ... }}.")
            key = event.value if is_mapping else len(node.children)
            self.check_length(node, top_key)
            child = self._node(next(self._events) if is_mapping else event, depth, key if depth == 1 else None)
            child.line = event.start_mark.line + 1
            node.size += child.size + (len(event.value) if is_mapping else 0)
            node.depth = max(node.depth, child.depth + 1)
            if node.size > SIZE_LIMIT:
                raise self.refusal(child.line, "grows past 20 MB, the limit, as its aliases expand. Use fewer.")
            if key == "<<" and not event.style:
                inherited = self._merged(child) | inherited
            else:
                self.add(node, key, child)
        node.children = inherited | node.children
        return self.close(node, is_mapping)

    def _merged(self, node: Node) -> dict[str | int, Node]:
        merged: dict[str | int, Node] = {}
        for source in node.children.values() if isinstance(node.value, list) else [node]:
            if not isinstance(source.value, dict):
                raise self.refusal(node.line, "<< needs keys and values to merge. Point it at a mapping.")
            merged = source.children | merged
        return merged


def _plain_value(text: str) -> Any:
    """Text becomes a number only if that number prints as the same text: 007, 1.10, 12:00:00 and NO stay text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _NUMBER.fullmatch(text):
        number = float(text) if "." in text else int(text)
        return number if str(number) == text else text
    return text
