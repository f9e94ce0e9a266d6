"""Read one source of a context into entries that know where they came from, and merge such levels. Pure."""

import enum
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Document, Field, nearest

from gpuyard.core.secrets.names import is_secret
from gpuyard.formats.models.context import slurm
from gpuyard.formats.models.context.keys import ALIASES, BLOCKS, KEYS, MAPS, NAMES, Reader, plain
from gpuyard.log import logger

Key = tuple[str, ...]

_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^{}]*))?\}")
# The job's shell expands these itself.
_SHELL_TEXT = ("model_args", "encapsulate_script", "args", "cmd")
_VARIABLES = ("env_vars", "docker_env_vars", "docker_build_arg")
_IN_BLOCKS = {key: f"{name}.{key}" for name, keys in reversed(BLOCKS.items()) for key in keys}


class Rank(enum.IntEnum):
    FALLBACK = enum.auto()
    ENVIRONMENT = enum.auto()
    PRESET = enum.auto()
    MODEL = enum.auto()
    MANIFEST = enum.auto()
    FILE = enum.auto()
    INLINE = enum.auto()
    FLAG = enum.auto()


@dataclass(frozen=True)
class Entry:
    # None takes away what a lower level has set.
    value: Any = field(repr=False)
    # As JSON, with each ${NAME} still in it.
    written: Any = field(repr=False)
    origin: str
    rank: Rank
    secret: bool = False


@dataclass
class Level:
    rank: Rank
    entries: dict[Key, Entry] = field(default_factory=dict)
    # Which of them are there at all: an empty one still chooses the target.
    blocks: set[str] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)


def read_level(document: Document, rank: Rank, environ: Mapping[str, str] | None = None) -> Level:
    """Read one level of a context. With `environ`, each ${NAME} is replaced."""
    written = Field(document, logger.warning, comments=True)
    root = written
    if environ is not None:
        resolved = replace(document.root, value=_resolved(written, environ))
        root = Field(replace(document, root=resolved), logger.warning, comments=True)
    reader = _LevelReader(Level(rank, errors=document.errors), written, environ or {})
    reader.top(root)
    return reader.level


def merge(levels: Iterable[Level]) -> dict[Key, Entry]:
    merged: dict[Key, Entry] = {}
    for level in sorted(levels, key=lambda level: level.rank):
        for key, entry in level.entries.items():
            below = merged.get(key, entry)
            merged[key] = replace(
                entry, value=_deep(below.value, entry.value), written=_deep(below.written, entry.written)
            )
    return merged


def nested(values: Mapping[Key, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        (tree.setdefault(key[0], {}) if key[1:] else tree)[key[-1]] = value
    return tree


def _deep(low: Any, high: Any) -> Any:
    if isinstance(low, dict) and isinstance(high, dict):
        return low | {key: _deep(low.get(key), value) for key, value in high.items()}
    return high


def _resolved(place: Field, environ: Mapping[str, str]) -> Any:
    value = place.value
    if isinstance(value, Mapping):
        return {key: _resolved(entry, environ) for key, entry in place.entries().items()}
    if isinstance(value, list | tuple):
        return [_resolved(item, environ) for item in place.items()]
    in_variables = len(place.place) > 1 and place.place[-2] in _VARIABLES
    key = place.place[-1] if place.place else ""
    # ${model_args} as the whole of model_args is where a secret was taken out, which no shell can put back.
    if not isinstance(value, str) or (key in _SHELL_TEXT and not in_variables and value != f"${{{key}}}"):
        return value
    unset = [match[1] for match in _REFERENCE.finditer(value) if match[2] is None and match[1] not in environ]
    if unset and in_variables:
        place.warn(f"is left out, since ${{{unset[0]}}} is not set here. Export {unset[0]} if the model needs it.")
    elif unset:
        place.error(f"needs ${{{unset[0]}}}, which is not set here. Export it, or write the value in its place.")
    return None if unset else _REFERENCE.sub(lambda match: environ.get(match[1]) or match[2] or "", value)


@dataclass
class _LevelReader:
    level: Level
    written: Field
    environ: Mapping[str, str]

    def top(self, root: Field) -> None:
        for name, entry in root.entries().items():
            name = ALIASES.get(name, name)
            if name == "context":
                self.top(entry)
            elif name == "target" and self.level.rank == Rank.MANIFEST:
                self._add(("deploy",), entry, KEYS["deploy"])
            elif name in KEYS:
                self._add((name,), entry, KEYS[name])
            elif name in MAPS:
                for key, each in entry.entries().items():
                    self._add((name, key), each, MAPS[name], removable=True)
            elif name in BLOCKS:
                self._block(name, entry)
            elif entry.given:
                similar = _IN_BLOCKS.get(name) or nearest(name, NAMES)
                entry.warn(f'unknown key, ignored except by Dockerfile headers. The nearest known one is "{similar}".')
                self._add((name,), entry, lambda each: plain(each.value))

    def _block(self, name: str, block: Field) -> None:
        if not block.given:
            return
        self.level.blocks.add(name)
        if name == "checkpoint" and not isinstance(block.value, Mapping):
            self._add((name, "enabled"), block, Field.flag)
        elif name == "slurm":
            for written, entry in block.entries().items():
                key = slurm.key_of(written)
                self._add((name, key), entry, BLOCKS[name].get(key, slurm.other_option))
        else:
            for key, entry in block.expect(BLOCKS[name]).items():
                self._add((name, key.removeprefix("master_")), entry, BLOCKS[name][key])
            if name == "checkpoint":
                enabled = Entry(True, True, block.document.line(block.place), self.level.rank)
                self.level.entries.setdefault((name, "enabled"), enabled)

    def _add(self, key: Key, place: Field, read: Reader, removable: bool = False) -> None:
        value = read(place) if place.given else None
        if value is None and not removable:
            return
        written = plain(replace(self.written, place=place.place).value)
        names = [match[1] for match in _REFERENCE.finditer(str(written)) if match[1] in self.environ]
        secret = isinstance(value, str) and (
            is_secret(key[-1], value) or any(is_secret(name, self.environ[name]) for name in names)
        )
        origin = "inline" if self.level.rank == Rank.INLINE else place.document.line(place.place)
        first = self.level.entries.setdefault(key, Entry(value, written, origin, self.level.rank, secret))
        if first.value != value:
            place.error(f"sets {'.'.join(key)} again, to another value than {first.origin} does. Keep one.")
