"""The accounting database as a compressed dump. It streams, since years of jobs do not fit in memory."""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO, cast

from ...common.errors import GpuyardError
from ...common.process import output_of
from ..host import files, services

_NAME = "slurm_acct_db"
_DATA = Path("/var/lib/mysql", _NAME)
_CLIENT = ("mariadb", "--batch", "--skip-column-names", "--max-allowed-packet=1G")
# A database that is half filled must not pass for one that survived.
_UNFINISHED = files.STATE_DIR / "restore-unfinished"


def last_job_id() -> int | None:
    """None where there is no history to lose."""
    if not _DATA.is_dir() or _UNFINISHED.exists():
        return None
    if not services.is_active("mariadb"):
        raise GpuyardError(f"{_DATA} exists, but MariaDB is stopped. Start it, or move its data away.")
    tables = [name for name in _ask(f"SHOW TABLES FROM {_NAME}").split() if name.endswith("_job_table")]
    found = [_ask(f"SELECT MAX(id_job) FROM {_NAME}.`{table}`").strip() for table in tables]
    return max((int(each) for each in found if each.isdigit()), default=None)


def save(path: Path) -> None:
    """One transaction, so that it is consistent while slurmdbd goes on writing."""
    argv = ["mariadb-dump", "--single-transaction", "--quick", "--routines", "--max-allowed-packet=1G", _NAME]
    with tempfile.TemporaryFile() as errors:
        with gzip.open(path, "wb", 3) as packed, subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=errors) as dump:
            shutil.copyfileobj(cast(IO[bytes], dump.stdout), packed)
        if dump.returncode:
            errors.seek(0)
            raise GpuyardError(f"mariadb-dump failed: {errors.read(2000).decode(errors='replace').strip()}")


def restore(path: Path, kept: Path) -> None:
    """slurmdbd is left stopped, and what it had is saved in `kept`."""
    services.systemctl("stop", "slurmdbd")
    if services.is_active("slurmdbd") or not services.systemctl("start", "mariadb").ok:
        raise GpuyardError(
            "slurmdbd does not stop, or MariaDB does not start. See `journalctl -u slurmdbd -u mariadb`."
        )
    if _DATA.is_dir() and not _UNFINISHED.exists():
        os.makedirs(kept, 0o700, exist_ok=True)
        save(kept / "database.sql.gz")
    files.write(_UNFINISHED, f"{time.ctime()}\n")
    _ask(f"DROP DATABASE IF EXISTS {_NAME}; CREATE DATABASE {_NAME}")
    with tempfile.TemporaryFile() as errors:
        client = subprocess.Popen([*_CLIENT, _NAME], stdin=subprocess.PIPE, stdout=errors, stderr=errors)
        pipe = cast(IO[bytes], client.stdin)
        # Its own words say why it stopped reading.
        with contextlib.suppress(BrokenPipeError), pipe, gzip.open(path) as dump:
            shutil.copyfileobj(dump, pipe)
        if client.wait():
            errors.seek(0)
            raise GpuyardError(f"MariaDB refused the dump: {errors.read().decode(errors='replace').strip()[-500:]}")
    _UNFINISHED.unlink()


def _ask(statement: str) -> str:
    return output_of(_CLIENT, timeout=900, stdin=statement)
