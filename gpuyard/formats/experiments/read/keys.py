"""Keys that have had several spellings, and paths into the code."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field


def either(*spellings: Field) -> Field:
    """The one that is given, else the first."""
    given = [field for field in spellings if field.given]
    for other in given[1:]:
        other.error(f"means the same as {given[0].where}. Keep one.")
    return (given or spellings)[0]


def unused(field: Field, why: str) -> None:
    if field.given:
        field.warn(f"has no effect: {why}.")


@dataclass(frozen=True)
class CodeFiles:
    root: Path
    # A dry run may be made where the files are not.
    must_exist: bool

    def path(self, field: Field) -> str:
        """Return the file's path below the root."""
        if not (text := field.required().text()):
            return ""
        full = Path(os.path.normpath(self.root / os.path.expanduser(text)))
        if not full.is_relative_to(self.root):
            full = Path(os.path.realpath(full))
        complain: Callable[[str], None] = field.error if self.must_exist else field.warn
        if not full.is_relative_to(self.root):
            field.refuse(f"That is outside {self.root}, which is what the jobs get. Start in a folder that holds it.")
            return ""
        if not os.path.isfile(full):
            complain(f"there is no file {full}. Correct the path, or start in the folder that it is relative to.")
        return str(full.relative_to(self.root))
