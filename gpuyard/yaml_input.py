"""The one loader for YAML that a person wrote: no value changes its meaning, and every error has a line."""

import difflib
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

import pydantic
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.text import decode

log = logging.getLogger(__name__)

SIZE_LIMIT = 20 * 1000 * 1000
DEPTH_LIMIT = 100

Place = tuple[str | int, ...]
Model = TypeVar("Model", bound=pydantic.BaseModel)

_TOO_DEEP = f"is nested more than {DEPTH_LIMIT} deep, which is the limit. Flatten it."
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Schema(pydantic.BaseModel):
    """The base for what `load` reads into. A plain number is welcome where text is expected."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True, frozen=True)


def load(path: Path, schema: type[Model]) -> Model:
    """Read `path` as `schema`. All errors come in one GpuyardError; unknown keys are logged as warnings."""
    document = parse(decode(_read(path), str(path)), str(path))
    if document.root.value is None:
        raise GpuyardError(f"{path}: is empty. Write `key: value` lines in it, or check that it was saved.")
    data = _known_part(document, document.root.value, schema, ())
    try:
        model = schema.model_validate(data)
    except pydantic.ValidationError as invalid:
        document.errors.extend(_explain(document, error) for error in invalid.errors())
    if document.errors:
        raise GpuyardError("\n".join(document.errors))
    return model


@dataclass
class _Node:
    """A value, with what its aliases would weigh if they were written out."""

    value: Any
    line: int
    size: int = 1
    depth: int = 0
    children: dict[str | int, "_Node"] = field(default_factory=dict)


@dataclass
class Document:
    name: str
    root: _Node
    errors: list[str]

    def where(self, place: Place) -> str:
        node = self.root
        for step in place:
            if step not in node.children:
                break
            node = node.children[step]
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).removeprefix(".")
        return f"{self.name}:{node.line}: {key}".removesuffix(": ")


def parse(text: str, name: str) -> Document:
    try:
        return _Reader(name, yaml.parse(text, Loader=_PARSER)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        # libyaml reads ahead within brackets, and may meet a limit of its own before the reader meets ours.
        if "nesting depth" in str(error.problem):
            raise GpuyardError(f"{name}:{line}: {_TOO_DEEP}") from error
        cause = _likely_cause(text, line) or f"{error.problem}. Check the indentation, and quote text that holds `: `."
        raise GpuyardError(f"{name}:{line}: not valid YAML: {cause}") from error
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


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise GpuyardError(f"{path}: {error.strerror}. Give the path of a YAML file.") from error
    if len(data) > SIZE_LIMIT:
        raise GpuyardError(f"{path}: is larger than 20 MB, the limit for a configuration file. Is it the right file?")
    return data


class _Reader:
    """Builds values from parser events, so that limits apply before anything large or deep exists."""

    def __init__(self, name: str, events: Iterator[Any]) -> None:
        self._name = name
        self._events = events
        self._anchors: dict[str, _Node] = {}
        self._errors: list[str] = []

    def document(self) -> Document:
        root = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if node.value is None:
                    continue
                if root is not None:
                    raise self._refusal(node.line, "a second YAML document starts here. Keep one in a file.")
                root = node
        return Document(self._name, root or _Node(None, 1), self._errors)

    def _refusal(self, line: int, message: str) -> GpuyardError:
        return GpuyardError("\n".join([*self._errors, f"{self._name}:{line}: {message}"]))

    def _node(self, event: Any, depth: int) -> _Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(line, f"*{event.anchor} has no finished &{event.anchor} above it. Define it first.")
            source = self._anchors[event.anchor]
            self._check_depth(depth + source.depth, line)
            return _Node(source.value, line, source.size, source.depth, source.children)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._errors.append(f"{self._name}:{line}: the tag {event.tag} is not supported. Remove or quote it.")
        if isinstance(event, yaml.ScalarEvent):
            plain = event.tag is None and not event.style
            node = _Node(_plain_value(event.value) if plain else event.value, line, len(event.value) + 1)
        else:
            self._check_depth(depth + 1, line)
            node = self._collection(isinstance(event, yaml.MappingStartEvent), line, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _check_depth(self, depth: int, line: int) -> None:
        if depth > DEPTH_LIMIT:
            raise self._refusal(line, _TOO_DEEP)

    def _collection(self, is_mapping: bool, line: int, depth: int) -> _Node:
        node = _Node(None, line, depth=1)
        inherited: dict[str | int, _Node] = {}
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            if is_mapping and not isinstance(event, yaml.ScalarEvent):
                raise self._refusal(event.start_mark.line + 1, "a key must be text. Put quotes around {{ ... }}.")
            key = event.value if is_mapping else len(node.children)
            child = self._node(next(self._events) if is_mapping else event, depth)
            child.line = event.start_mark.line + 1
            node.size += child.size + (len(event.value) if is_mapping else 0)
            node.depth = max(node.depth, child.depth + 1)
            if node.size > SIZE_LIMIT:
                raise self._refusal(child.line, "grows past 20 MB, the limit, as its aliases expand. Use fewer.")
            if key == "<<" and not event.style:
                inherited = self._merged(child) | inherited
            elif key in node.children:
                first = node.children[key].line
                self._errors.append(f'{self._name}:{child.line}: "{key}" is given twice (also line {first}). Keep one.')
            else:
                node.children[key] = child
        node.children = inherited | node.children
        values = {key: child.value for key, child in node.children.items()}
        node.value = values if is_mapping else list(values.values())
        return node

    def _merged(self, node: _Node) -> dict[str | int, _Node]:
        merged: dict[str | int, _Node] = {}
        for source in node.children.values() if isinstance(node.value, list) else [node]:
            if not isinstance(source.value, dict):
                raise self._refusal(node.line, "<< needs keys and values to merge. Point it at a mapping.")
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


def _schema_in(annotation: Any) -> type[pydantic.BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        return annotation
    return next(filter(None, map(_schema_in, get_args(annotation))), None)


def _known_part(document: Document, data: Any, schema: type[pydantic.BaseModel] | None, place: Place) -> Any:
    """Warn of each key that `schema` lacks, and leave out those with no value so that their defaults apply."""
    if schema is None or not isinstance(data, list | dict):
        return data
    if isinstance(data, list):
        return [_known_part(document, item, schema, (*place, index)) for index, item in enumerate(data)]
    known = {}
    for key, value in data.items():
        if key not in schema.model_fields:
            nearest = difflib.get_close_matches(key[:100].lower(), schema.model_fields, n=1, cutoff=0)[0]
            log.warning(
                '%s: unknown key, ignored. The nearest known one is "%s".', document.where((*place, key)), nearest
            )
        elif value is None:
            log.warning("%s: has no value, and counts as left out.", document.where((*place, key)))
        else:
            known[key] = _known_part(document, value, _schema_in(schema.model_fields[key].annotation), (*place, key))
    return known


def _explain(document: Document, error: Any) -> str:
    where = document.where(error["loc"])
    if error["type"] == "missing":
        return f"{where}: is missing. Add it."
    if error["type"] == "value_error":
        return f"{where}: {error['ctx']['error']}"
    found = error["input"]
    shown = "a list" if isinstance(found, list) else "a mapping" if isinstance(found, dict) else repr(found)[:80]
    advice = {
        "model_type": "Write `key: value` lines here",
        "dict_type": "Write `key: value` lines here",
        "tuple_type": "Write a list, each item after a dash",
        "string_type": "Write text, in quotes",
    }.get(error["type"], error["msg"].replace("Input should", "It must"))
    return f"{where}: found {shown}. {advice}."
