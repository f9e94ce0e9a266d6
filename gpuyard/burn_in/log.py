"""Read the log of one node's job. Pure."""

import functools
import json
import types
import typing
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, is_dataclass
from typing import Any, TypeVar

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.burn_in.events import MARK, End, Event, Start

_Kind = TypeVar("_Kind")
_KINDS = {kind.__name__: kind for kind in typing.get_args(Event)}
_LONGEST_LINE = 1 << 20
_LARGEST_NUMBER = 1e18

_fields = functools.cache(typing.get_type_hints)


@dataclass
class NodeLog:
    events: list[Event] = field(default_factory=list)
    # The last line that is no event, which may say why the job failed.
    last_words: str = ""

    def all(self, kind: type[_Kind]) -> list[_Kind]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def start(self) -> Start | None:
        return next(iter(self.all(Start)), None)

    @property
    def whole(self) -> bool:
        """Whether it holds one attempt from its start to its end, with no event lost or damaged."""
        return len(self.all(Start)) == 1 and self.events[-1] == End(len(self.events) - 1)


def parse_log(chunks: Iterable[bytes]) -> NodeLog:
    log = NodeLog()
    for line in _lines(chunks):
        if event := parse_event(line):
            log.events.append(event)
        elif line.strip() and MARK not in line and not line.startswith(("srun: ", "slurmstepd")):
            log.last_words = line.strip()[:300]
    return log


def parse_event(line: str) -> Event | None:
    name, _, text = line.partition(MARK)[2].partition(" ")
    try:
        event: Event = _typed(_KINDS[name], json.loads(text))
    except (KeyError, TypeError, ValueError, RecursionError):
        return None
    return event


def _typed(kind: Any, value: Any) -> Any:
    """Make JSON's `value` a `kind`, or raise. Every number is a count or a measure, so none is below 0."""
    if isinstance(kind, types.UnionType):
        return None if value is None else _typed(typing.get_args(kind)[0], value)
    if (sequence := typing.get_origin(kind)) and isinstance(value, list):
        return sequence(_typed(typing.get_args(kind)[0], each) for each in value)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        return kind(**{name: _typed(_fields(kind)[name], each) for name, each in value.items()})
    fits = type(value) is kind or (kind is float and type(value) is int)
    if not fits or (kind in (int, float) and not 0 <= value < _LARGEST_NUMBER):
        raise TypeError(kind)
    return value


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest[-_LONGEST_LINE:] + chunk).split(b"\n")
        yield from (line.decode(errors="replace") for line in lines)
    yield rest.decode(errors="replace")
