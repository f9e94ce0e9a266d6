"""A node's present findings, as the health check notes them in Slurm's Comment of that node.

A drain's reason cannot carry them: the cap may keep the node in service, or an admin's reason may be in the way.
"""

from __future__ import annotations

import re

from ...slurm.live import NodeState
from .reasons import HARDWARE, HEALTH

_FATAL = " - fatal"
_NOTE = re.compile(rf"(?:^| \| )((?:{HARDWARE}|{HEALTH})[^|]*?)({_FATAL})?$")


def finding_of(node: NodeState) -> str:
    """Return the reason that the health check has, or would have, drained the node for."""
    found = _NOTE.search(node.comment)
    return found[1] if found else ""


def finding_or_drain(node: NodeState) -> str:
    """Like `finding_of`, but also where the boot check or site.yml drained the node, which leaves no note."""
    return finding_of(node) or (node.reason if node.reason.startswith((HARDWARE, HEALTH)) else "")


def is_fatal(node: NodeState) -> bool:
    found = _NOTE.search(node.comment)
    return bool(found and found[2])


def with_note(comment: str, why: str, fatal: bool) -> str:
    """Return the comment with this note in place of ours. What an admin wrote there stays."""
    return " | ".join(filter(None, [_NOTE.sub("", comment), why and why + _FATAL * fatal]))
