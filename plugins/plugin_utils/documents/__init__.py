"""The one loader for the files that people write."""

from .document import Document, Place
from .fields import Field, nearest
from .loader import encoding_of, load, load_bytes, parse, parse_inline, read_bytes, text_of

__all__ = [
    "Document",
    "Field",
    "Place",
    "encoding_of",
    "load",
    "load_bytes",
    "nearest",
    "parse",
    "parse_inline",
    "read_bytes",
    "text_of",
]
