"""Whether the accounting database answers. Jobs go on without it for a while, so nothing else shows its loss."""

from __future__ import annotations

from collections.abc import Mapping

from ...common.process import run

_TIMEOUT = 15


def has_database(settings: Mapping[str, str]) -> bool:
    """`settings` are the keys of slurm.conf that are in force, in lower case."""
    return "slurmdbd" in settings.get("accountingstoragetype", "")


def database_trouble() -> str:
    """Return why it gives no answer, or "". Unlike a ping, this question goes through slurmdbd to MariaDB."""
    outcome = run(["sacctmgr", "--noheader", "--parsable2", "list", "clusters", "format=Cluster"], _TIMEOUT)
    if outcome.ok and outcome.stdout.strip():
        return ""
    return " ".join(outcome.stderr.split())[:500] or "sacctmgr lists no cluster"
