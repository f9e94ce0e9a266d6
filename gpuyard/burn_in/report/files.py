"""Write the report to files, each in the style that its name implies."""

import os
from collections.abc import Iterable
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.burn_in.report import rendered
from gpuyard.burn_in.results import BurnIn

_STYLES = {".json": "json", ".html": "html", ".htm": "html"}


def writable(name: str) -> Path:
    """Check a report's path before the load, so that hours of it do not end with nowhere to write."""
    file = Path(name).expanduser()
    if not file.parent.is_dir():
        raise GpuyardError(f"There is no folder {file.parent} for the report. Make it first.")
    if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise GpuyardError(f"The report cannot be written to {file}. Name a file that you may write.")
    return file


def save(burn_in: BurnIn, files: Iterable[Path]) -> None:
    for file in files:
        try:
            file.write_text(rendered(burn_in, _STYLES.get(file.suffix.lower(), "table")), encoding="utf-8")
        except OSError as error:
            raise GpuyardError(f"Cannot write the report to {file}: {error.strerror}.") from None
