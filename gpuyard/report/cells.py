"""Cells of a CSV file that stay text in a spreadsheet."""

import re

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.performance import NUMBER

_NUMBER = re.compile(NUMBER)
# Without these three characters a formula can call no function and reach no other program or file.
_OPTIONS = re.compile(r"--?[A-Za-z][^(|!]*")


def guarded(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if _is_formula(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_formula(cell) else cell


def _is_formula(cell: str) -> bool:
    # Looking past apostrophes keeps the guard reversible for text that starts with one.
    text = cell.lstrip("'").strip()
    return text.startswith(("=", "+", "-", "@")) and not (_NUMBER.fullmatch(text) or _OPTIONS.fullmatch(text))
