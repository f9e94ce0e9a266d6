"""What a check has to say, and on which line."""

import re
from dataclasses import dataclass

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field

_LINE = re.compile(r"(?::([0-9]+))?: ")


@dataclass(frozen=True)
class Finding:
    message: str
    # None for what concerns the file as a whole.
    line: int | None = None


class Findings:
    """Gathers whole sentences, such as the guide's, beside the FILE:LINE: KEY messages of a Field."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.errors: list[Finding] = []
        self.warnings: list[Finding] = []

    def error(self, at: Field, message: str) -> None:
        self.errors.append(Finding(message, line_of(at)))

    def warn(self, at: Field, message: str) -> None:
        self.warnings.append(Finding(message, line_of(at)))

    def located_error(self, text: str) -> None:
        self.errors.append(self._located(text))

    def located_warning(self, text: str) -> None:
        self.warnings.append(self._located(text))

    def _located(self, text: str) -> Finding:
        found = _LINE.match(text, len(self._name)) if text.startswith(self._name) else None
        if not found:
            return Finding(text)
        if found[1]:
            return Finding(text[found.end() :], int(found[1]))
        return Finding(text)


def line_of(at: Field) -> int | None:
    return at.document.node(at.place).line or None


def in_order(findings: list[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda finding: finding.line or 0)


def short(text: str) -> str:
    """One long name may be part of thousands of messages."""
    return text if len(text) <= 200 else f"{text[:200]}..."
