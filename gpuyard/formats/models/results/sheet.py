"""CSV files of results, as scripts write them and as spreadsheets save them."""

import csv
import functools
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.performance import NUMBER
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import encoding_of, text_of

from gpuyard.log import logger
from gpuyard.report.cells import unguarded

REQUIRED = ("model", "performance", "metric")
COLUMNS = (
    "model",
    "n_gpus",
    "nnodes",
    "gpus_per_node",
    "training_precision",
    "pipeline",
    "args",
    "tags",
    "docker_file",
    "base_docker",
    "docker_sha",
    "docker_image",
    "git_commit",
    "machine_name",
    "deployment_type",
    "launcher",
    "gpu_architecture",
    "performance",
    "metric",
    "relative_change",
    "status",
    "build_duration",
    "test_duration",
    "dataname",
    "data_provider_type",
    "data_size",
    "data_download_duration",
    "build_number",
    "additional_docker_run_options",
)

_NUMBER = re.compile(NUMBER)
# With three digits after it, a comma may as well group thousands.
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,(?:[0-9]{1,2}|[0-9]{4,})")
_MOST_TITLE_ROWS = 20


@dataclass(frozen=True)
class Sheet:
    name: str
    # Bytes that are not UTF-8 are kept as surrogates, so that they can be written back.
    text: str
    delimiter: str
    # With the line that each starts on. The header is rows[header_at].
    rows: Sequence[tuple[int, list[str]]]
    header_at: int

    @property
    def header(self) -> list[str]:
        return [column_name(cell) for cell in self.rows[self.header_at][1]]

    def records(self, strict: bool = True) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line and cells. `strict` refuses a row whose cells cannot be told apart."""
        header = self.header
        for line, cells in self.rows[self.header_at + 1 :]:
            if not "".join(cells).strip() or list(map(column_name, cells)) == header:
                continue
            if strict and "".join(cells[len(header) :]).strip():
                raise GpuyardError(
                    f"{self.name}:{line}: found {len(cells)} cells under {len(header)} columns. "
                    f"Put a cell that holds {self.delimiter!r} in double quotes."
                )
            padded = [*(cell if cell.isascii() else _legible(cell) for cell in cells), *[""] * len(header)]
            yield line, {name: cell for name, cell in zip(header, padded, strict=False) if name}


def parse(data: bytes, name: str) -> Sheet:
    is_wide = encoding_of(data, name, logger.warning).startswith(("utf_16", "utf_32"))
    text = text_of(data, name) if is_wide else data.decode(errors="surrogateescape")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for delimiter in ",;\t|":
        for at, cells in enumerate(islice(_reader(text, delimiter, strict=False), _MOST_TITLE_ROWS)):
            names = [column_name(cell) for cell in cells]
            if set(REQUIRED) <= set(names):
                if twice := [column for column in COLUMNS if names.count(column) > 1]:
                    raise GpuyardError(f'{name}: the header has the column "{twice[0]}" twice. Remove one.')
                return Sheet(name, text, delimiter, _rows(text, delimiter, name), at)
    first = text.strip().partition("\n")[0].strip()[:80]
    found = f"it starts with {first!r}" if first else "it is empty"
    raise GpuyardError(f"{name}: {found}. It needs a header with the columns model, performance and metric.")


def _reader(text: str, delimiter: str, strict: bool) -> Any:
    return csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=""), delimiter=delimiter, strict=strict)


def _rows(text: str, delimiter: str, name: str) -> list[tuple[int, list[str]]]:
    reader = _reader(text, delimiter, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise GpuyardError(f"{name}:{line}: this row is not valid CSV ({error}). Check its double quotes.") from error
    return rows


@functools.lru_cache(maxsize=4096)
def _legible(cell: str) -> str:
    """Decode one cell, since rows in UTF-8 may have been added to a file in a code page."""
    data = cell.encode(errors="surrogateescape")
    return data.decode(encoding_of(data))


def column_name(cell: str) -> str:
    name = unguarded(cell).strip()
    return name.lower() if name.lower() in COLUMNS else name


def row_text(cells: Iterable[str], delimiter: str = ",", ending: str = "\n") -> str:
    buffer = io.StringIO()
    # The writer quotes only those line ends that it would write itself.
    csv.writer(buffer, delimiter=delimiter, lineterminator="\r\n").writerow(cells)
    return buffer.getvalue().removesuffix("\r\n") + ending


def number(cell: str) -> str | None:
    """Return a finite number's plain spelling, or None for anything else."""
    text = cell.strip()
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    return text if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None
