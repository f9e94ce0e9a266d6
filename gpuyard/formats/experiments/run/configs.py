"""A trial's config: the base config, with a gap for each parameter that the trial fills as it starts."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import (
    Field,
    load_bytes,
    nearest,
    read_bytes,
    text_of,
)

from gpuyard.log import logger

_TAG = "tag:yaml.org,2002:"
_DECIMAL = re.compile(r"([-+]?)([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE]([-+]?[0-9]+))?\Z")
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,99}|[1-9][0-9]{0,2}(?:_[0-9]{3}){1,30})\Z")
_INFINITY = re.compile(r"[-+]?\.(?:inf|Inf|INF)\Z")
_GAP = "gpuyardgap7c1e5f0b9d42n"
# JSON may hold these as they are, and YAML may not, or takes them for line ends.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


@dataclass(frozen=True)
class Template:
    # Text, and between each two texts the name of a parameter.
    parts: tuple[str, ...]
    # The base config's own value for each parameter.
    base: Mapping[str, Any]

    def filling(self, name: str, value: Any) -> str:
        return literal(_merged(self.base.get(name), value))


def literal(value: Any) -> str:
    """One line that JSON, YAML 1.1 and YAML 1.2 all read as `value`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(str(key))}: {literal(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and math.isinf(value):
        # JSON has no word for it, and this overflows to it.
        return "1.0e+999" if value > 0 else "-1.0e+999"
    if isinstance(value, float):
        return re.sub(r"^(-?\d+)e", r"\1.0e", float.__repr__(value))
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def typed(field: Field, text: str) -> Any:
    """A value of the document `text`, with the numbers that the loader leaves as text, such as an unquoted 1e-04."""
    node = _compose(text)
    if node is None:
        return field.value
    for step in field.place:
        node = node.value[step] if isinstance(step, int) else _entries(node)[step][1]
    return _typed(field.value, node)


def template(path: Path, names: Sequence[str]) -> Template:
    data = read_bytes(path)
    root, text = Field(load_bytes(data, path, logger.warning), logger.warning), text_of(data, str(path))
    if not isinstance(root.value, dict):
        raise GpuyardError(f"{path}: a search needs keys and values here, such as train_config. Write them.")
    places = {name: _place(root, name) for name in names}
    if len(set(places.values())) < len(places):
        root.error("two search parameters name the same key of this config. Keep one.")
    root.check()
    tree = _compose(text)
    values = root.value if tree is None else _typed(root.value, tree)
    base = {
        name: (values.get(place[0]) or {} if place[1:] else values).get(place[-1]) for name, place in places.items()
    }
    for number, place in enumerate(places.values()):
        if tree is None:
            values = _with_value(values, place, f"{_GAP}{number}")
        else:
            tree = _with_node(tree, place, yaml.ScalarNode(f"{_TAG}str", f"{_GAP}{number}", style='"'))
    if tree is None:
        whole = "{\n" + ",\n".join(f"  {literal(key)}: {literal(each)}" for key, each in values.items()) + "\n}\n"
    else:
        _spell_numbers(tree)
        whole = yaml.serialize(tree, Dumper=yaml.SafeDumper, allow_unicode=True)
    parts = re.split(f'"{_GAP}([0-9]+)"', whole)
    return Template(tuple(names[int(part)] if place % 2 else part for place, part in enumerate(parts)), base)


def assumed(names: Sequence[str]) -> Template:
    """For a dry run without the base config."""
    parts = [part for name in names for part in (f"\n  {literal(name)}: ", name)]
    return Template((f"train_config:{parts[0]}", *parts[1:], "\n"), dict.fromkeys(names))


def _place(root: Field, name: str) -> tuple[str, ...]:
    prefix, _, key = name.rpartition(":")
    if prefix == "model":
        place: tuple[str, ...] = ("net_config" if "net_config" in root.value else "model_config", key)
    else:
        place = ("train_config", key) if "train_config" in root.value else (key,)
    present = (root[place[0]] if place[1:] else root).entries()
    if key not in present:
        hint = f' The nearest is "{near}".' if (near := nearest(key, present, 0.6)) else ""
        root.warn(f"has no {'.'.join(place)}, so the search adds it.{hint}")
    return place


def _compose(text: str) -> Any:
    """None for JSON, where no value is in doubt."""
    try:
        json.loads(text)
    except ValueError:
        try:
            return next((node for node in yaml.compose_all(text, yaml.SafeLoader) if node.value), None)
        except yaml.YAMLError:
            return None
    return None


def _entries(node: Any) -> dict[str, tuple[Any, Any]]:
    """A mapping's key and value nodes, with those that << brings."""
    merged: dict[str, tuple[Any, Any]] = {}
    for key, value in node.value:
        if key.tag == f"{_TAG}merge":
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                merged = _entries(source) | merged
    return merged | {key.value: (key, value) for key, value in node.value if key.tag != f"{_TAG}merge"}


def _typed(value: Any, node: Any) -> Any:
    if isinstance(value, dict):
        entries = _entries(node)
        return {key: _typed(each, entries[key][1]) for key, each in value.items()}
    if isinstance(value, list):
        return [_typed(each, child) for each, child in zip(value, node.value, strict=True)]
    if isinstance(value, str) and not node.style:
        if _INTEGER.match(value):
            return int(value)
        if _INFINITY.match(value):
            return float(value.replace(".", ""))
        if _DECIMAL.match(value) and math.isfinite(float(value)):
            return float(value)
    return value


def _spell_numbers(node: Any) -> None:
    """mle-logging reads 1e-04 as a number, and plain PyYAML only 1.0e-04."""
    if isinstance(node, yaml.ScalarNode):
        if not node.style and node.tag == f"{_TAG}str" and isinstance(value := _typed(node.value, node), float):
            node.tag, node.value = f"{_TAG}float", literal(value)
    else:
        for child in node.value:
            _spell_numbers(child[1] if isinstance(node, yaml.MappingNode) else child)


def _with_value(values: Any, place: Sequence[str], leaf: str) -> Any:
    return {**(values or {}), place[0]: _with_value((values or {}).get(place[0]), place[1:], leaf)} if place else leaf


def _with_node(node: Any, place: Sequence[str], leaf: Any) -> Any:
    """A copy, so that an alias of the same mapping elsewhere keeps its values."""
    if not place:
        return leaf
    entries = _entries(node) if isinstance(node, yaml.MappingNode) else {}
    key, child = entries.get(place[0], (yaml.ScalarNode(f"{_TAG}str", place[0]), None))
    entries[place[0]] = key, _with_node(child, place[1:], leaf)
    return yaml.MappingNode(f"{_TAG}map", list(entries.values()))


def _merged(base: Any, value: Any) -> Any:
    if isinstance(base, dict) and isinstance(value, dict):
        return base | {key: _merged(base.get(key), each) for key, each in value.items()}
    return value
