"""JSON with lines, and with an explanation for what people often put in it."""

import json
import re
from collections.abc import Mapping

from ...module_utils.common.errors import GpuyardError
from .document import JSON_WORDS, Builder, Document, Node, number

_SPACE = re.compile(r"[ \t\r\n]*")
_BARE = re.compile(r"(true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)(?![\w.:+-])")
_DECODER = json.JSONDecoder()
_CAUSES = (
    (("//", "/*", "#"), 'JSON has no comments. Remove this one, or write it as "_comment": "..."'),
    (("```",), "this is a Markdown fence. Remove it"),
    (("'", "\u2018", "\u2019", "\u201c", "\u201d"), 'text needs plain double quotes. Type " there'),
    (("\u00a0",), "this line has a no-break space. Type a plain space there"),
    (("True", "False", "None", "TRUE", "FALSE", "NULL"), "write true, false and null in lower case"),
    (("<<<<<<<", "=======", ">>>>>>>"), "this is a merge conflict. Resolve it"),
)


def read_json(text: str, name: str, longest: Mapping[str, int] | None = None) -> Document:
    return _Reader(text, name, longest).document()


class _Reader(Builder):
    def __init__(self, text: str, name: str, longest: Mapping[str, int] | None) -> None:
        super().__init__(name, longest)
        self._text = text
        self._at = 0
        self._line = 1

    def document(self) -> Document:
        root = self._node(0) if self._next() else Node(None, 1)
        if self._next():
            raise self._unexpected("the end of the file, which holds one value")
        return Document(self.name, root, self.errors)

    def _next(self) -> str:
        """Skip white space, and return the character after it."""
        space = _SPACE.match(self._text, self._at)
        if space and space.end() > self._at:
            self._line += space[0].count("\n")
            self._at = space.end()
        return self._text[self._at : self._at + 1]

    def _unexpected(self, wanted: str) -> GpuyardError:
        rest = self._text[self._at : self._at + 10]
        column = self._at - self._text.rfind("\n", 0, self._at)
        # One character only, since the rest may be a password.
        general = f"found {rest[:1]!r} in column {column}. Write {wanted}" if rest else f"it ends early. Add {wanted}"
        cause = next((cause for starts, cause in _CAUSES if rest.startswith(starts)), general)
        return self.refusal(self._line, f"not valid JSON: {cause}.")

    def _node(self, depth: int, top_key: str | int | None = None) -> Node:
        first = self._next()
        if first in ("{", "["):
            self.check_depth(depth + 1, self._line)
            return self._collection("}" if first == "{" else "]", depth + 1, top_key)
        if first == '"':
            return Node(self._string(), self._line)
        if not (bare := _BARE.match(self._text, self._at)):
            raise self._unexpected("a value: text in double quotes, a number, true, false, null, [...] or {...}")
        self._at = bare.end()
        return Node(JSON_WORDS[bare[0]] if bare[0] in JSON_WORDS else number(bare[0]), self._line)

    def _string(self) -> str:
        try:
            text, self._at = _DECODER.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            cause = "this text has no closing quote on its line, or holds a tab. Close it, or write \\n or \\t"
            if "escape" in error.msg:
                cause = "this text has a backslash that starts no escape. Write \\\\ for a backslash"
            raise self.refusal(self._line, f"not valid JSON: {cause}.") from error
        return self.whole_text(text, self._line)

    def _collection(self, closer: str, depth: int, top_key: str | int | None) -> Node:
        node = Node(None, self._line)
        self._at += 1
        while self._next() != closer:
            line = self._line
            key = self._key() if closer == "}" else len(node.children)
            self.check_length(node, top_key)
            child = self._node(depth, key if depth == 1 else None)
            child.line = line
            self.add(node, key, child)
            if self._next() == ",":
                self._at += 1
                line = self._line
                if self._next() == closer:
                    raise self.refusal(line, f"not valid JSON: a comma comes last, before {closer}. Remove it.")
            elif self._next() != closer:
                raise self._unexpected(f"a comma, or the {closer} that closes line {node.line}")
        self._at += 1
        return self.close(node, closer == "}")

    def _key(self) -> str:
        if self._next() != '"':
            raise self._unexpected("a key in double quotes")
        key = self._string()
        if self._next() != ":":
            raise self._unexpected("a colon after the key")
        self._at += 1
        return key
