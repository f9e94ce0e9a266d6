"""Ask nvidia-smi for a few fields, which is much quicker than its whole report."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence

from ..common.process import Outcome, run
from .text import pci_address

Row = dict[str, str]


def query(
    fields: Sequence[str], timeout: float, cards: Sequence[str] = (), environment: Mapping[str, str] | None = None
) -> tuple[dict[str, Row], Outcome]:
    """Return each card's values by its PCI address, and the tool's last answer. No `cards` means all of them.

    A driver refuses the whole query for one field that it does not know, so such a field is left out.
    """
    deadline, known = time.monotonic() + timeout, list(fields)
    chosen = ["-i", ",".join(cards)] if cards else []
    while (left := deadline - time.monotonic()) > 0:
        asked = f"--query-gpu={','.join(['pci.bus_id', *known])}"
        answer = run(["nvidia-smi", asked, "--format=csv,noheader,nounits", *chosen], left, environment)
        refused = re.search(r'Field "([^"]+)" is not a valid field', answer.stdout + answer.stderr)
        if not refused or refused[1] not in known:
            # With one card lost, it fails but still prints the others.
            return parse_rows(answer.stdout, known), answer
        known.remove(refused[1])
    return {}, Outcome(None)


def parse_rows(text: str, fields: Sequence[str]) -> dict[str, Row]:
    """Read CSV whose columns are pci.bus_id and `fields`."""
    lines = ([cell.strip() for cell in line.split(",")] for line in text.splitlines())
    return {
        address: dict(zip(fields, cells))
        for first, *cells in lines
        if len(cells) == len(fields) and (address := pci_address(first))
    }
