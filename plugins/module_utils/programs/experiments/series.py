"""A trial's metrics over time, from mle-logging's HDF5 file or from its output. Nothing is ever unpickled."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from ...common.errors import GpuyardError
from ...common.log_lines import lines_with
from ...common.performance import LABEL, readings

_MOST_POINTS = 10_000_000


class NoReader(GpuyardError):
    """This machine cannot read HDF5, which is no fault of the trial."""


def from_output(log: Path) -> dict[str, list[float]]:
    if not log.is_file():
        return {}
    return readings(text for node, text in lines_with(log, [LABEL]) if node == 0)


def from_hdf5(folder: Path, seed: int | None) -> dict[str, list[float]]:
    """Read the logs in a trial's folder. It is that trial's alone, so a log of another seed, or none, counts too."""
    # The newest first, since an earlier attempt may have left its own in a folder that is named by the date.
    files = filter(Path.is_file, folder.rglob("logs/log*.hdf5"))
    paths = sorted(files, key=lambda path: (path.stat().st_mtime, path), reverse=True)
    # log.hdf5 is what mle-logging merges the others into.
    paths.sort(key=lambda path: path.stem != f"log_seed_{seed}")
    return next((found for path in paths if (found := _read(path, f"seed_{seed}"))), {})


def _read(path: Path, group: str) -> dict[str, list[float]]:
    try:
        h5py = importlib.import_module("h5py")
    except ImportError:
        raise NoReader("mle-logging's files need h5py: pip install 'gpuyard[hdf5]'") from None

    def child(parent: Any, name: str) -> Any:
        # Other kinds of link may lead to any file of this machine.
        held = isinstance(parent, h5py.Group) and isinstance(parent.get(name, getlink=True), h5py.HardLink)
        return parent[name] if held else None

    def is_series(data: Any) -> bool:
        if not isinstance(data, h5py.Dataset) or data.is_virtual or data.external or data.dtype.kind not in "fiub":
            return False
        return bool(data.shape and 0 < data.shape[0] == data.size <= _MOST_POINTS)

    try:
        with h5py.File(path, "r", locking=False) as file:
            stats = child(child(file, next(iter(file)) if len(file) == 1 else group), "stats")
            if isinstance(stats, h5py.Group):
                return {name: _numbers(data) for name, data in _below(stats, child, h5py) if is_series(data)}
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise GpuyardError(f"{path.name} cannot be read ({error})") from None
    return {}


def _below(group: Any, child: Any, h5py: Any, depth: int = 4) -> list[tuple[str, Any]]:
    """Return the members of a group by their paths, since train/loss is stored as a group and a member."""
    found = []
    for name in group:
        member = child(group, name)
        if not isinstance(member, h5py.Group):
            found.append((name, member))
        elif depth:
            found += [(f"{name}/{rest}", data) for rest, data in _below(member, child, h5py, depth - 1)]
    return found


def _numbers(data: Any) -> list[float]:
    values = data[()].ravel()
    # Through text, so that a 0.9 which was stored in 32 bits is 0.9 again.
    return list(map(float, values.astype(str) if values.dtype.kind == "f" else values))
