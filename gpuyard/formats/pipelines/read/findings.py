"""A check's errors and warnings, each with its line."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field, nearest
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents.document import Located

_ALIKE = 0.8


@dataclass(frozen=True)
class Finding:
    message: str
    # None for what concerns the file as a whole.
    line: int | None = None


class Findings:
    """Gathers whole sentences, such as the guide's, beside the FILE:LINE: KEY messages of a Field."""

    def __init__(self) -> None:
        self.errors: list[Finding] = []
        self.warnings: list[Finding] = []

    def error(self, at: Field, message: str) -> None:
        self.errors.append(Finding(message, line_of(at)))

    def warn(self, at: Field, message: str) -> None:
        self.warnings.append(Finding(message, line_of(at)))

    def located_error(self, text: str) -> None:
        self.errors.append(_finding(text))

    def located_warning(self, text: str) -> None:
        self.warnings.append(_finding(text))


def _finding(text: str) -> Finding:
    return Finding(text.detail, text.line) if isinstance(text, Located) and text.line else Finding(str(text))


def line_of(at: Field) -> int | None:
    return at.document.node(at.place).line or None


def in_order(findings: list[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda finding: finding.line or 0)


def short(text: str) -> str:
    """Shorten a name, since one long name may be part of thousands of messages."""
    return text if len(text) <= 200 else f"{text[:200]}..."


def check_keys(
    at: Field, known: Collection[str], other_names: Mapping[str, str] | None = None, but: Collection[str] = ()
) -> None:
    """Report unknown keys, except those in `but`. `other_names` maps synonyms to the known keys.

    One that stands for a known key is an error, since the stage would run without what it says.
    """
    for key, entry in at.entries().items():
        if key in known or key in but:
            continue
        plain = re.sub(r"[- ]", "_", key.lower())
        # These prefixes set a key aside on purpose.
        aside = key.startswith(("_", ".", "x-"))
        meant = None if aside else (other_names or {}).get(plain) or nearest(plain, known, _ALIKE)
        # Every type runs the same way.
        if meant and meant != "type":
            entry.error(f'unknown key, so what it says would be lost. Did you mean "{meant}"?')
        else:
            entry.warn(f'unknown key, ignored. The nearest known one is "{nearest(key, known)}".')
