"""Read a file or a text in whichever encoding and syntax it has.

Every fault raises GpuyardError. With `defer_errors`, those that do not stop the reading stay in Document.errors, so
that Field.check reports them together with the faults of the values.
"""

import functools
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from ...module_utils.common.errors import GpuyardError
from ...module_utils.common.text import SIZE_LIMIT, decode
from .document import Document, Unreadable
from .json_reader import read_json
from .python_reader import read_python
from .yaml_reader import read_yaml

_LIKE_JSON = re.compile(r"\s*[\[{]")
# In order of preference. Latin-1 takes any bytes, so one of these always fits.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1", "utf_16_le", "utf_16_be"]
# No bytes prove a code page, so reading one is a guess.
_CODE_PAGES = {"cp1252": "Windows-1252", "latin_1": "Latin-1"}


def load(path: Path, warn: Callable[[str], None], *, defer_errors: bool = False) -> Document:
    return load_bytes(read_bytes(path), path, warn, defer_errors=defer_errors)


def read_bytes(path: Path) -> bytes:
    """Return the file, or just enough of it to show that it is over the limit."""
    try:
        with path.open("rb") as file:
            return file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise GpuyardError(f"{path}: {error.strerror}. Give the path of a JSON or YAML file.") from error


def encoding_of(data: bytes, name: str = "", warn: Callable[[str], None] | None = None) -> str:
    """Return a codec that decodes `data` and encodes the result to the same bytes. `warn` hears of a guess."""
    try:
        from charset_normalizer import from_bytes
    except ImportError:
        raise GpuyardError("Reading this file needs a library: pip install charset-normalizer") from None
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    fitting = [each for each in _ENCODINGS if any(each in match.could_be_from_charset for match in matches)]
    # The library's own ranking judges prose, and misreads short UTF-8 such as "a€". So our order decides, unless a
    # reading is shorter than the file, as only that of real UTF-16 is.
    best = min(fitting, key=lambda encoding: min(len(data.decode(encoding).encode()), len(data)))
    if warn and (page := _CODE_PAGES.get(best)):
        warn(f"{name}: is not UTF-8, and was read as {page}. Check its accented letters, or save it as UTF-8.")
    byte_order = "_le" if data.startswith(b"\xff") else "_be"
    return best + byte_order if best in ("utf_16", "utf_32") else best


def text_of(data: bytes, name: str, warn: Callable[[str], None] | None = None) -> str:
    """Return the text without a byte-order mark, with "\\n" for every line end."""
    return decode(data, name, encoding_of(data, name, warn))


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
        raise Unreadable(*document.errors)
    return document
