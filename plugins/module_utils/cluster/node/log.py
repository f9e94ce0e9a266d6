"""Tell the admin what the node program did."""

from __future__ import annotations

import os
import sys
import syslog


def log(message: str) -> None:
    print(f"gpuyard-node: {message}", file=sys.stderr, flush=True)
    # slurmd throws a health check's output away, while a unit's own goes to the journal already.
    if not _stderr_is_journal():
        syslog.openlog("gpuyard-node", 0, syslog.LOG_DAEMON)
        syslog.syslog(syslog.LOG_WARNING, message)


def _stderr_is_journal() -> bool:
    status = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
