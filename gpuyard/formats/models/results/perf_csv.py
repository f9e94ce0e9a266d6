"""Add results to perf.csv, which many runs share and which may hold years of history.

A hidden journal beside the file is both the lock and the memory of keys, so that the file needs no column of ours.
An entry is written ahead of its rows, and says "the Nth row that looks like this is that key's". It counts only while
the file has such a row, so neither a crash between the two writes nor a deleted file makes results look recorded.
"""

import contextlib
import fcntl
import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic, versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.formats.models.results import sheet
from gpuyard.formats.models.results.sheet import COLUMNS, Sheet
from gpuyard.formats.models.results.verdict import Result
from gpuyard.report.cells import guarded, unguarded

_FORMAT = 1
_TELLING = ("model", "performance", "metric", "status", "test_duration", "machine_name")


def check(path: Path) -> None:
    """Raise now, before a job is spent, what `append` would raise later. Writes nothing."""
    real = Path(os.path.realpath(path))
    with _explained(path):
        _existing(real, str(path))
        folder = next(parent for parent in real.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise GpuyardError(f"{path}: cannot write in {folder}. Choose another file with --output.")


def append(path: Path, results: Sequence[Result], key: str) -> None:
    """Add all of the rows or none, unless those of `key` are there already."""
    if not results:
        return
    rows = [_cells(result) for result in results]
    real = Path(os.path.realpath(path))
    with _explained(path):
        real.parent.mkdir(parents=True, exist_ok=True)
        _require_writable(real, str(path))
        with real.with_name(f".{real.name}.journal").open("a+b") as journal:
            fcntl.flock(journal, fcntl.LOCK_EX)
            old = _existing(real, str(path))
            present = Counter(_look(row) for _, row in old.records(strict=False))
            journal.seek(0)
            owners = _owners(journal.read(), journal.name)
            if any(owner == key and present[look] > nth for (look, nth), owner in owners.items()):
                return
            for look in map(_look, rows):
                entry = {"format": _FORMAT, "key": key, "row": look, "nth": present[look]}
                # The line feed comes first, to close an entry that was cut short.
                journal.write(f"\n{json.dumps(entry)}".encode())
                present[look] += 1
            journal.flush()
            os.fsync(journal.fileno())
            with atomic.editing(real, locked=True) as draft:
                draft.write(_extended(old, rows).encode(errors="surrogateescape"))


def read(path: Path) -> list[tuple[int, dict[str, str]]]:
    """Return each row's line and cells, oldest first."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise GpuyardError(f"{path}: {error.strerror}. Name a perf.csv that a run has written.") from error
    records = sheet.parse(data, str(path)).records()
    return [(line, {name: unguarded(cell) for name, cell in row.items()}) for line, row in records]


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GpuyardError(
            f"{path}: cannot add results: {error.strerror}. What the file held is intact. "
            "Put that right, or choose another file with --output."
        ) from error


def _require_writable(real: Path, name: str) -> None:
    # Renaming would replace a device or a read-only file without complaint.
    if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
        raise GpuyardError(f"{name}: this is not a file that you can write to. Choose another with --output.")


def _existing(real: Path, name: str) -> Sheet:
    _require_writable(real, name)
    data = real.read_bytes() if real.exists() else b""
    return sheet.parse(data if data.strip(b"\xef\xbb\xbf \r\n") else sheet.row_text(COLUMNS).encode(), name)


def _cells(result: Result) -> dict[str, str]:
    def clean(text: str) -> str:
        return text.encode(errors="replace").decode()

    cells = {sheet.column_name(clean(name)): guarded(clean(cell)) for name, cell in result.row.items()}
    return {name: cell for name, cell in cells.items() if name}


def _look(row: Mapping[str, str]) -> str:
    # Another tool that rewrites the file may spell 12 as 12.0.
    cells = [row.get(name, "") for name in _TELLING]
    values = [float(number) if (number := sheet.number(cell)) else cell.strip() for cell in cells]
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:20]


def _owners(journal: bytes, name: str) -> dict[tuple[str, int], str]:
    owners = {}
    for line in journal.splitlines():
        with contextlib.suppress(ValueError, KeyError, TypeError):
            entry = versioned.loads(line, _FORMAT, name)
            owners[entry["row"], int(entry["nth"])] = entry["key"]
    return owners


def _extended(old: Sheet, rows: Sequence[Mapping[str, str]]) -> str:
    ending = "\r\n" if old.text.partition("\n")[0].endswith("\r") else "\n"
    header, text = old.header, old.text
    added = [name for name in dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)]) if name not in header]
    if added:
        # Cells beyond the header stay without a name, rather than falling under a new column.
        width = max(len(cells) for _, cells in old.rows[old.header_at :])
        header = [*header, *[""] * (width - len(header)), *added]
        table = [cells for _, cells in old.rows]
        for at in range(old.header_at, len(table)):
            more = list(map(guarded, added)) if at == old.header_at else [""] * len(added)
            table[at] = table[at] and [*table[at], *[""] * (width - len(table[at])), *more]
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        text = mark + "".join(sheet.row_text(cells, old.delimiter, ending) for cells in table)
    elif not text.endswith(("\n", "\r")):
        text += ending
    return text + "".join(sheet.row_text((row.get(name, "") for name in header), old.delimiter, ending) for row in rows)
