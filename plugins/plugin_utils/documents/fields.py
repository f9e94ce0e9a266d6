"""Take typed values from a document, and gather all of its faults for one error.

    root = Field(document, warn)
    root.expect(["name", "size"])
    name, size = root["name"].required().text(), root["size"].integer(least=1)
    root.check()

A reading gives None, or nothing to iterate over, for a value that is left out, null or at fault.
"""

import difflib
import functools
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ...module_utils.common.errors import GpuyardError
from .document import Document, Place, dotted, located

_Value = TypeVar("_Value")

_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,3})?")
_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def nearest(word: str, known: Iterable[str], cutoff: float = 0) -> str | None:
    """Return the most similar of `known`, whatever the letter case. `cutoff` runs from 0 (any) to 1 (the same)."""
    return _nearest(word[:100].lower(), tuple(known), cutoff)


# The same slip tends to be in every entry of a long file.
@functools.lru_cache(maxsize=256)
def _nearest(word: str, known: tuple[str, ...], cutoff: float) -> str | None:
    by_lower_case = {each[:100].lower(): each for each in known}
    matches = difflib.get_close_matches(word, by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


@dataclass(frozen=True)
class Field:
    """One place in a document. Faults go to the document's `errors`."""

    document: Document
    on_warning: Callable[[str], None]
    # Whether keys that start with _ are comments.
    comments: bool = False
    place: Place = ()

    @property
    def value(self) -> Any:
        value = self.document.value
        for step in self.place:
            # Nearly every step is one of these two, and asking whether something is a Mapping is slow.
            if type(value) is dict:
                value = value.get(step)
            elif value is None:
                break
            elif isinstance(value, list | tuple) and isinstance(step, int):
                value = value[step] if step < len(value) else None
            else:
                value = value.get(step) if isinstance(value, Mapping) else None
        return value

    @property
    def given(self) -> bool:
        return self.value is not None

    @property
    def where(self) -> str:
        return self.document.where(self.place)

    def __getitem__(self, key: str | int) -> "Field":
        return Field(self.document, self.on_warning, self.comments, (*self.place, key))

    def holding(self, value: Any) -> "Field":
        """Return this place with another value, such as one word of its text, whose errors are still the file's."""
        for step in reversed(self.place):
            value = {step: value}
        root = replace(self.document.root, value=value)
        return replace(self, document=replace(self.document, root=root))

    def warn(self, message: str) -> None:
        self.on_warning(self._located(message))

    def error(self, message: str) -> None:
        self.document.errors.append(self._located(message))

    def _located(self, message: str) -> str:
        key, line = dotted(self.place), self.document.node(self.place).line
        return located(self.document.name, line, f"{key}: {message}" if key else message)

    def refuse(self, advice: str) -> None:
        """Record a fault that shows what was found."""
        value = self.value
        shown = repr(value)[:80] if isinstance(value, str) else str(value).lower()[:80]
        shown = "a list" if isinstance(value, list | tuple) else "a mapping" if isinstance(value, Mapping) else shown
        self.error(f"found {shown}. {advice}")

    def check(self) -> None:
        """Raise all faults of the document."""
        if self.document.errors:
            raise GpuyardError("\n".join(dict.fromkeys(self.document.errors)))

    def required(self) -> "Field":
        if not self.given or self.value == "":
            self.error("is missing. Add it.")
        return self

    def entries(self) -> dict[str, "Field"]:
        if isinstance(value := self.value, Mapping):
            return {str(key): self[key] for key in value if not (self.comments and str(key).startswith("_"))}
        if self.given:
            self.refuse("Write keys and their values here.")
        return {}

    def expect(self, known: Collection[str]) -> dict[str, "Field"]:
        """Return the entries whose keys are `known`, and warn of each other."""
        entries = self.entries()
        for key, entry in entries.items():
            if key not in known:
                entry.warn(f'unknown key, ignored. The nearest known one is "{nearest(key, known)}".')
        return {key: entry for key, entry in entries.items() if key in known}

    def items(self, lone: bool = False) -> list["Field"]:
        """With `lone`, a single value counts as a list of one."""
        if isinstance(self.value, list | tuple):
            return [self[index] for index in range(len(self.value))]
        if self.given and not lone:
            self.refuse("Write a list here.")
        return [self] if self.given and lone else []

    def text(self) -> str | None:
        """A number is the text that was written, and a switch is true or false."""
        value = self.value
        if isinstance(value, str) and "\0" in value:
            self.error("holds a NUL character, which no program can be given. Remove it.")
        elif isinstance(value, str | int | float):
            return str(value).lower() if isinstance(value, bool) else str(value)
        elif self.given:
            self.refuse("Write text, in quotes.")
        return None

    def stripped(self) -> str | None:
        """As `text`, without the space around it. None if nothing is left."""
        return (self.text() or "").strip() or None

    def verbatim(self) -> str | None:
        """As `text`, but True stays True."""
        if isinstance(self.value, bool):
            return self.document.node(self.place).spelling or self.text()
        return self.text()

    def words(self) -> list[str]:
        """Read a list, or a text with commas."""
        texts = (item.text() or "" for item in self.items(lone=True))
        return [word for text in texts for word in map(str.strip, text.split(",")) if word]

    def integer(self, least: int | None = None, most: int | None = None) -> int | None:
        value = self._number()
        lowest, highest = -math.inf if least is None else least, math.inf if most is None else most
        if value is not None and value == int(value) and lowest <= value <= highest:
            return int(value)
        if self.given:
            bounds = ("" if least is None else f" from {least}") + ("" if most is None else f" up to {most}")
            self.refuse(f"Write a whole number{bounds}.")
        return None

    def number(self, above: float | None = None) -> float | None:
        value = self._number()
        if value is not None and (above is None or value > above):
            return float(value)
        if self.given:
            bound = "" if above is None else f" above {above:g}"
            self.refuse(f"Write a number{bound}, with a dot for decimals.")
        return None

    def flag(self) -> bool | None:
        value = _SWITCHES.get(self._word())
        if value is None and self.given:
            self.refuse("Write true or false.")
        return value

    def choice(self, options: Collection[str]) -> str | None:
        """Return the option in its own spelling, whatever the letter case in the file."""
        word = self._word()
        value = next((option for option in options if option.lower() == word), None)
        if value is None and self.given:
            self.refuse(f"Choose from: {', '.join(options)}.")
        return value

    def read(self, convert: Callable[[str], _Value]) -> _Value | None:
        """Pass the text through a function that raises GpuyardError."""
        text = self.text()
        try:
            return None if text is None else convert(text)
        except GpuyardError as error:
            self.error(str(error))
            return None

    def _word(self) -> str:
        return str(self.value).strip().lower() if isinstance(self.value, str | int | float) else ""

    def _number(self) -> int | float | None:
        word = self._word()
        if not _NUMBER.fullmatch(word) or not math.isfinite(float(word)):
            return None
        return int(word) if word.lstrip("+-").isdigit() else float(word)
