"""The reasons that we give Slurm for a drain. The prefix says who may resume the node."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ...slurm.live import NodeState

HARDWARE = "gpuyard hardware: "
HEALTH = "gpuyard health: "
APPLY = "gpuyard apply: "
REBOOT = "gpuyard reboot: "
PROOF = "gpuyard proof: "
NEW = PROOF + "new, and not yet tested"
# Only the first counts towards the cap.
FAILED_PROOF, FAILED_FATALLY = PROOF + "failed: ", PROOF + "fatal: "

LIMIT = 240

# scontrol strips quotes, and "=", "|" and "[" would confuse whoever reads the reason back from its output.
_UNSAFE = re.compile(r"[^A-Za-z0-9.,:;/()+_%-]+")
# The health check also notes its findings in the node's Comment. A drain's reason cannot carry them: the cap may keep
# the node in service, or an admin's reason may be in the way.
_FATAL = " - fatal"
_NOTE = re.compile(rf"(?:^| \| )((?:{HARDWARE}|{HEALTH})[^|]*?)({_FATAL})?$")


def reason(prefix: str, phrases: Iterable[str]) -> str:
    """Join as many phrases as fit in LIMIT characters, on one line, and count the rest."""
    clean = list(dict.fromkeys(filter(None, (_UNSAFE.sub(" ", phrase).strip() for phrase in phrases))))
    room = LIMIT - len(prefix) - len(f"; and {len(clean)} more")
    text = clean[0][:room].rstrip() if clean else "no detail"
    for shown, phrase in enumerate(clean[1:], 1):
        if len(text) + len(phrase) + 2 > room:
            return f"{prefix}{text}; and {len(clean) - shown} more"
        text += f"; {phrase}"
    return prefix + text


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
