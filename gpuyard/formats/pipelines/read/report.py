"""The result of a check, as text for people and as JSON for programs."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable

from gpuyard.formats.pipelines.fix.dependencies import Fixed
from gpuyard.formats.pipelines.read.findings import Finding, short
from gpuyard.formats.pipelines.read.reader import Checked

_VALID, _INVALID = "\u2705", "\u274c"


def as_text(checked: Checked, before: Sequence[str] = ()) -> str:
    """Return the report for people. `before` has the lines that go first: what --fix has done."""
    verdict = f"{_INVALID} Pipeline configuration has errors."
    lines = [*before, f"Validating {checked.file}"]
    lines.append(verdict if checked.errors else f"{_VALID} Pipeline configuration is valid.")
    for title, findings in (("Warnings:", checked.warnings), ("Errors:", checked.errors)):
        if findings:
            lines += ["", title, *numbered(findings)]
    if checked.links.missing and not before:
        lines += [
            "",
            f"To add the missing dependencies: gpuyard pipeline validate -f {shlex.quote(checked.file)} --fix",
        ]
    return "\n".join(map(printable, lines))


def as_json(checked: Checked, more: Mapping[str, Any] | None = None) -> str:
    """Return the report as JSON, in ASCII."""
    report = {
        "valid": not checked.errors,
        "warnings": [finding.message for finding in checked.warnings],
        "errors": [finding.message for finding in checked.errors],
        "warning_lines": [finding.line for finding in checked.warnings],
        "error_lines": [finding.line for finding in checked.errors],
        "file": checked.file,
    }
    return json.dumps(report | dict(more or {}), indent=2)


def fix_as_text(fixed: Fixed) -> str:
    lines = [
        f"Added '{short(each.depends_on)}' to depends_on of stage '{short(each.stage)}', for '{short(each.artifact)}'."
        for each in fixed.added
    ]
    lines += [*fixed.notes, *([] if fixed.added else ["No dependency was added."])]
    return as_text(fixed.checked, [*lines, f"Wrote {fixed.written}"] if fixed.written else lines)


def fix_as_json(fixed: Fixed) -> str:
    written = fixed.written and str(fixed.written)
    return as_json(fixed.checked, {"added": list(map(asdict, fixed.added)), "notes": fixed.notes, "written": written})


def numbered(findings: Sequence[Finding]) -> list[str]:
    return [
        f"  {number}. {finding.message}" + (f" (line {finding.line})" if finding.line else "")
        for number, finding in enumerate(findings, 1)
    ]


def encodable(text: str, encoding: str | None) -> str:
    """Return the text for a stream that may lack the two marks, or the letters of a name."""
    encoding = encoding or "ascii"
    if not _VALID.encode(encoding, "ignore"):
        text = text.replace(f"{_VALID} ", "").replace(f"{_INVALID} ", "")
    return text.encode(encoding, "backslashreplace").decode(encoding)
