"""Holding packages, with a record of which holds are gpuyard's, so that only those are ever undone."""

from __future__ import annotations

from collections.abc import Collection

from ..host import files
from .apt import Apt
from .dnf import Dnf

# One name a line.
RECORD = files.STATE_DIR / "driver-holds"


def ours() -> frozenset[str]:
    return frozenset((files.read_text(RECORD) or "").split())


def keep(tool: Apt | Dnf, wanted: Collection[str], bars_kernels: bool, admins: Collection[str] = ()) -> None:
    """Hold `wanted`, and release gpuyard's other holds. `admins` were the admin's before a change lifted them."""
    held, recorded = tool.held(), ours()
    new, old = set(wanted) - held, recorded - set(wanted)
    # In this order, a run that is killed leaves no hold unrecorded and no held module beside a free kernel.
    _record(recorded | (new - set(admins)))
    if bars_kernels:
        tool.bar_kernels(True)
    tool.hold(sorted(new))
    tool.release(sorted(old & held))
    if not bars_kernels:
        tool.bar_kernels(False)
    _record(ours() - old)


def _record(names: Collection[str]) -> None:
    files.put({str(RECORD): "".join(f"{name}\n" for name in sorted(names)) or None})
