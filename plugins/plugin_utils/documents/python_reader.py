"""A Python literal such as {'debug': True}. Nothing in it is run."""

import ast
import re
import warnings

from .document import JSON_WORDS, TOO_DEEP, Builder, Document, Node, number

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")


def read_python(text: str, name: str) -> Document:
    reader = _Reader(text, name)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError) as error:
        cause = getattr(error, "msg", str(error))
        message = f"is neither JSON nor a Python dict ({cause}). Check its quotes, commas and brackets."
        raise reader.refusal(getattr(error, "lineno", 1) or 1, TOO_DEEP if "nested" in cause else message) from error
    except (RecursionError, MemoryError) as error:
        raise reader.refusal(1, TOO_DEEP) from error
    return Document(name, reader.node(tree.body, 0), reader.errors)


class _Reader(Builder):
    def __init__(self, text: str, name: str) -> None:
        super().__init__(name)
        # The parser counts columns in bytes.
        self._lines = text.encode(errors="replace").splitlines()

    def node(self, tree: ast.expr, depth: int) -> Node:
        if isinstance(tree, ast.Dict | ast.List | ast.Tuple):
            self.check_depth(depth + 1, tree.lineno)
            return self._collection(tree, depth + 1)
        if isinstance(tree, ast.Constant) and isinstance(tree.value, str):
            return Node(self.whole_text(tree.value, tree.lineno), tree.lineno)
        if isinstance(tree, ast.Constant) and isinstance(tree.value, bool | None):
            return Node(tree.value, tree.lineno)
        source = self._lines[tree.lineno - 1][tree.col_offset : tree.end_col_offset].decode(errors="replace")
        if source in JSON_WORDS:
            return Node(JSON_WORDS[source], tree.lineno)
        if tree.lineno == tree.end_lineno and _NUMBER.fullmatch(source):
            return Node(number(source), tree.lineno)
        advice = "Put quotes around text, and other quotes around the whole so that the shell keeps them."
        raise self.refusal(tree.lineno, f"column {tree.col_offset + 1} starts no plain value. {advice}")

    def _collection(self, tree: ast.Dict | ast.List | ast.Tuple, depth: int) -> Node:
        node = Node(None, tree.lineno)
        if not isinstance(tree, ast.Dict):
            node.children = {index: self.node(item, depth) for index, item in enumerate(tree.elts)}
            return self.close(node, False)
        for key, value in zip(tree.keys, tree.values, strict=True):
            name = self.node(key, depth) if key else Node(None, value.lineno)
            if not isinstance(name.value, str):
                raise self.refusal(name.line, "a key must be text. Put quotes around it.")
            child = self.node(value, depth)
            child.line = name.line
            self.add(node, name.value, child)
        return self.close(node, True)
