"""Users' text as shell words that arrive unchanged."""

import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from gpuyard.core.run import JOB_FILES, JOB_ID, JOB_OUTPUT

_VARIABLES = {JOB_ID: '"$GPUYARD_JOB_ID"', JOB_FILES: '"$GPUYARD_FILES"', JOB_OUTPUT: '"$GPUYARD_OUTPUT"'}
STAND_IN = re.compile(f"({'|'.join(_VARIABLES)})")


def word(text: str) -> str:
    return "".join(_VARIABLES.get(part) or shlex.quote(part) for part in STAND_IN.split(text) if part) or "''"


def words(texts: Iterable[str]) -> str:
    return " ".join(map(word, texts))


def path(text: str) -> str:
    """A relative path starts at the home folder, as it does for scp."""
    if text.startswith("/"):
        return word(text)
    return '"$HOME"' if text == "~" else f'"$HOME"/{word(text.removeprefix("~/"))}'


def encoded(script: str) -> bytes:
    # A file name on the command line need not be UTF-8, and has to arrive as it was.
    return script.encode(errors="surrogateescape")


def fragments_beside(module: str) -> Callable[[str], str]:
    """Return a reader of the shell files in a module's folder. It drops their first line, which is for shellcheck."""
    return lambda name: Path(module).with_name(name).read_text(encoding="utf-8").partition("\n")[2]
