"""Load a simulated machine's stand-in for a GPU's library. This is all that the load test knows of the lab."""

from __future__ import annotations

import importlib
import sys
import types
from pathlib import Path
from typing import Any

from .gpu import CannotRun

FOLDER = "stand-ins"
_PACKAGE = "gpuyard_stand_ins"


def load(root: Path, name: str) -> Any:
    """Call this only for a root that is_simulated."""
    if not (root / FOLDER / f"{name}.py").is_file():
        raise CannotRun(f"the simulated machine in {root} has no {FOLDER}/{name}.py")
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [str(root / FOLDER)]
    return importlib.import_module(f"{_PACKAGE}.{name}").Library(str(root))
