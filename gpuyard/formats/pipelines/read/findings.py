"""A check's errors and warnings, each with its line."""

from dataclasses import dataclass

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents.document import Located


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
