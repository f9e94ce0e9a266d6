"""Turn the bytes of a file that a person wrote into text, whichever editor saved it."""

import math
from collections.abc import Callable

from ...module_utils.common.errors import GpuyardError
from ...module_utils.common.text import decode

# In order of preference. Latin-1 takes any bytes, so one of these always fits.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1", "utf_16_le", "utf_16_be"]
# No bytes prove a code page, so reading one is a guess.
_CODE_PAGES = {"cp1252": "Windows-1252", "latin_1": "Latin-1"}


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
