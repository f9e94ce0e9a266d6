"""Change stages' depends_on in a YAML text, and no character elsewhere. Pure.

A library that loads and dumps again also changes indentation, quotes and line ends, so this goes by the parser's
positions. It is for the caller to check that the result means what it should.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# YAML counts three more characters as line ends.
_BREAK = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]")
_LINE_END = re.compile(r"\r\n|[\r\n]|\Z")
_PLAIN = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)\Z)[A-Za-z][A-Za-z0-9_.-]*")
_COLON = re.compile(r"[ \t]*:")
_DASH = re.compile(r" *- *")


class Change(NamedTuple):
    kept: Sequence[str]
    added: Sequence[str]


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


@dataclass
class _Span:
    event: Any
    start: int
    end: int
    # A mapping's keys and values alternate.
    parts: list["_Span"] = field(default_factory=list)
    # For an alias, what it stands for.
    source: "_Span | None" = None

    def pairs(self) -> dict[str, tuple["_Span", "_Span"]]:
        pairs: dict[str, tuple[_Span, _Span]] = {}
        for key, value in zip(self.parts[::2], self.parts[1::2], strict=True):
            pairs.setdefault(key.event.value, (key, value))
        return pairs

    @property
    def style(self) -> str:
        return getattr(self.event, "style", None) or ""


class Source:
    """A text that the loader has accepted. Raises yaml.YAMLError for JSON that is not also YAML."""

    def __init__(self, text: str, encoding: str) -> None:
        self._text = text
        self._encoding = encoding
        self._lines = [0, *(found.end() for found in _BREAK.finditer(text))]
        self._newline = next(_LINE_END.finditer(text))[0] or "\n"
        self._anchors: dict[str, _Span] = {}
        events = yaml.parse(text, Loader=_PARSER)
        roots = [self._span(event, events) for event in events if isinstance(event, yaml.MappingStartEvent)]
        stages = roots[0].pairs().get("stages")
        self._stages = (stages[1].source or stages[1]).parts if stages else []

    def changed(self, changes: Mapping[int, Change]) -> str:
        """Return the text with `changes`, by the stage's position. An empty one gives the stage its own list."""
        edits = [self._edit(self._stages[at], change) for at, change in changes.items() if at < len(self._stages)]
        pieces, position = [], 0
        for edit in sorted(edits):
            pieces += [self._text[position : edit.start], edit.text]
            position = edit.end
        return "".join([*pieces, self._text[position:]])

    def is_simple(self, position: int) -> bool:
        """Whether the stage's depends_on is a list that nothing else can refer to, or is absent."""
        if position >= len(self._stages) or (stage := self._stages[position]).event.anchor:
            return False
        pair = stage.pairs().get("depends_on")
        return not pair or (isinstance(pair[1].event, yaml.SequenceStartEvent) and not pair[1].event.anchor)

    def _span(self, event: Any, events: Iterator[Any]) -> _Span:
        span = _Span(event, self._offset(event.start_mark), self._offset(event.end_mark))
        if isinstance(event, yaml.AliasEvent):
            span.source = self._anchors[event.anchor or ""]
            return span
        if isinstance(event, yaml.CollectionStartEvent):
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                span.parts.append(self._span(inner, events))
            span.end = self._offset(inner.end_mark)
        if event.anchor:
            self._anchors[event.anchor] = span
        return span

    def _offset(self, mark: Any) -> int:
        # The mark's own index counts bytes in some parsers, and characters in others.
        return int(self._lines[mark.line] + mark.column) if mark.line < len(self._lines) else len(self._text)

    def _edit(self, stage: _Span, change: Change) -> _Edit:
        whole = f"[{self._listed([*change.kept, *change.added])}]"
        if stage.source:
            return _Edit(stage.start, stage.end, f"{{<<: *{stage.event.anchor} , depends_on: {whole}}}")
        pairs = stage.pairs()
        if "depends_on" not in pairs:
            return self._new_key(stage, whole)
        key, value = pairs["depends_on"]
        if isinstance(value.event, yaml.SequenceStartEvent):
            return self._appended(value, change.added)
        if value.start == value.end:
            colon = _COLON.match(self._text, key.end)
            return _Edit(colon.end(), colon.end(), f" {whole}") if colon else _Edit(key.end, key.end, f": {whole}")
        anchor = "" if value.source or not value.event.anchor else f"&{value.event.anchor} "
        # The anchor of a single name stays with that name.
        text = f"[{anchor}{whole[1:]}" if change.kept else anchor + whole
        return _Edit(value.start, self._last_character(value), text)

    def _new_key(self, stage: _Span, whole: str) -> _Edit:
        first = stage.parts[0]
        pairs = stage.pairs()
        one_liners = (
            value
            for _, value in (pairs.get("name", (first, stage)), *pairs.values())
            if value.start < value.end and not value.parts and value.style not in ("|", ">")
        )
        before = next(one_liners, None)
        if stage.event.flow_style:
            entry = f'"depends_on": {whole}' if first.style == '"' else f"depends_on: {whole}"
            if before:
                return _Edit(before.end, before.end, f", {entry}")
            return _Edit(first.start, first.start, f"{entry}, ")
        new_line = self._newline + " " * first.event.start_mark.column
        if before:
            return self._after_line(before.end, f"{new_line}depends_on: {whole}")
        return _Edit(first.start, first.start, f"depends_on: {whole}{new_line}")

    def _appended(self, sequence: _Span, names: Sequence[str]) -> _Edit:
        if not sequence.parts:
            return _Edit(sequence.end - 1, sequence.end - 1, self._listed(names))
        last = sequence.parts[-1]
        if sequence.event.flow_style:
            return _Edit(last.end, last.end, "".join(f", {self._scalar(name, last.style)}" for name in names))
        lines = (_DASH.match(self._text, self._lines[line]) for line in range(last.event.start_mark.line, -1, -1))
        dash = next((found[0] for found in lines if found), "- ")
        start = self._newline + (dash if dash.endswith(" ") else f"{dash} ")
        items = "".join(start + self._scalar(name, last.style) for name in names)
        return self._after_line(self._last_character(last), items)

    def _last_character(self, span: _Span) -> int:
        """Return where a value ends. The span of a block scalar goes on past its last line break."""
        return span.start + len(self._text[span.start : span.end].rstrip(" \r\n"))

    def _after_line(self, position: int, text: str) -> _Edit:
        end = next(_LINE_END.finditer(self._text, position)).start()
        return _Edit(end, end, text)

    def _listed(self, names: Sequence[str]) -> str:
        return ", ".join(self._scalar(name, '"') for name in names)

    def _scalar(self, name: str, style: str) -> str:
        """Write the name in the style of its neighbour, if every YAML reader then takes it as that text."""
        if style != '"' and _PLAIN.fullmatch(name):
            return f"'{name}'" if style == "'" else name
        return f'"{"".join(map(self._escaped, name))}"'

    def _escaped(self, character: str) -> str:
        if character in '"\\':
            return f"\\{character}"
        if character.isprintable() and character.encode(self._encoding, "ignore"):
            return character
        return f"\\u{ord(character):04x}" if ord(character) < 0x10000 else f"\\U{ord(character):08x}"
