"""Find and import the package `gpuyard` that was installed with this collection.

A Galaxy install holds that package where Python does not look, and pip may have installed another version.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from ..module_utils.common.errors import GpuyardError

COLLECTION = Path(__file__).parents[2]


def folder() -> Path:
    # A checkout and a Galaxy install hold the package, and a wheel puts it beside ansible_collections.
    for place in (COLLECTION, *COLLECTION.parents[2:3]):
        if (place / "gpuyard" / "cli" / "__init__.py").exists():
            return place / "gpuyard"
    raise GpuyardError(f"The collection in {COLLECTION} lacks its folder gpuyard. Install the collection again.")


def load(name: str) -> ModuleType:
    """Import a module of that package, such as "gpuyard.actions.nccl"."""
    if "gpuyard" not in sys.modules:
        spec = importlib.util.spec_from_file_location("gpuyard", folder() / "__init__.py")
        if spec and spec.loader:
            package = sys.modules["gpuyard"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(package)
    return importlib.import_module(name)
