"""The reasons that we give Slurm for a drain. The prefix says who may resume the node."""

from __future__ import annotations

import re
from collections.abc import Iterable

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
