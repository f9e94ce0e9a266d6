"""Read a file or a text in whichever syntax it has.

Every fault raises GpuyardError. With `defer_errors`, those that do not stop the reading stay in Document.errors, so
that Field.check reports them together with the faults of the values.
"""

import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from ...module_utils.common.errors import GpuyardError
from ...module_utils.common.text import SIZE_LIMIT
from .decoding import text_of
from .document import Document
from .json_reader import read_json
from .python_reader import read_python
from .yaml_reader import read_yaml

_LIKE_JSON = re.compile(r"\s*[\[{]")


def load(path: Path, warn: Callable[[str], None], *, defer_errors: bool = False) -> Document:
    return load_bytes(read_bytes(path), path, warn, defer_errors=defer_errors)


def read_bytes(path: Path) -> bytes:
    """Return the file, or just enough of it to show that it is over the limit."""
    try:
        with path.open("rb") as file:
            return file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise GpuyardError(f"{path}: {error.strerror}. Give the path of a JSON or YAML file.") from error


def load_bytes(
    data: bytes,
    path: Path,
    warn: Callable[[str], None],
    *,
    defer_errors: bool = False,
    longest: Mapping[str, int] | None = None,
) -> Document:
    """`longest` has the most entries for keys at the top level. The reading stops at the first one too many."""
    document = parse(text_of(data, str(path), warn), str(path), defer_errors=defer_errors, longest=longest)
    if document.value is None:
        raise GpuyardError(f"{path}: is empty. Write keys and values in it, or check that it was saved.")
    return document


def parse(text: str, name: str, *, defer_errors: bool = False, longest: Mapping[str, int] | None = None) -> Document:
    """A `name` that ends in .json holds JSON. Any other holds JSON or YAML."""
    text = _clean(text, name)
    if name.lower().endswith(".json"):
        return _checked(read_json(text, name, longest), defer_errors)
    return _checked(_json_or(functools.partial(read_yaml, longest=longest), text, name, longest), defer_errors)


def parse_inline(text: str, name: str, *, defer_errors: bool = False) -> Document:
    """Read JSON or a Python literal, as typed on a command line."""
    return _checked(_json_or(read_python, _clean(text, name).strip(), name), defer_errors)


def _clean(text: str, name: str) -> str:
    if len(text) > SIZE_LIMIT:
        raise GpuyardError(f"{name}: is over 20 MB, the limit for a configuration. Is it the right one?")
    return text.lstrip("\ufeff")


def _json_or(
    other: Callable[[str, str], Document], text: str, name: str, longest: Mapping[str, int] | None = None
) -> Document:
    # JSON is tried first, since both others read some of it differently: \/, surrogate pairs, tabs, 1e-3.
    if not _LIKE_JSON.match(text):
        return other(text, name)
    try:
        return read_json(text, name, longest)
    except GpuyardError:
        return other(text, name)


def _checked(document: Document, defer_errors: bool) -> Document:
    if document.errors and not defer_errors:
        raise GpuyardError("\n".join(document.errors))
    return document
