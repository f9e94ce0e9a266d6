"""Runs as sitecustomize in each Python (3.6 or newer) of a job with a snapshot.

What an editable install would import from its checkout comes from the snapshot, if that has the same file. Installed
packages and the standard library are never shadowed, as they would be with the snapshot on PYTHONPATH.
"""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Builds write these into the checkout, where git ignores them, so no snapshot has them.
GENERATED = (*EXTENSION_SUFFIXES, "/_version.py", "/version.py", "/__version__.py")


class SnapshotFinder:
    def __init__(self, snapshot: str, checkouts: "list[str]", finders: "list[Any]") -> None:
        self.snapshot, self.checkouts, self.finders = snapshot, checkouts, finders
        # The folder that each package of the snapshot takes the place of.
        self.replaced: dict[str, str] = {}

    def find_spec(self, name: str, path: "Any" = None, target: object = None) -> "ModuleSpec | None":
        top, _, below = name.partition(".")
        if not below:
            return self.find_top(name)
        if top not in self.replaced:
            return None
        # Some backends' finders know each module by its name, and would pass the package's path by.
        found = PathFinder.find_spec(name, path)
        if not found:
            found = PathFinder.find_spec(name, [os.path.join(self.replaced[top], *below.split(".")[:-1])])
            return found if found and (found.origin or "").endswith(GENERATED) else None
        return found

    def find_top(self, name: str) -> "ModuleSpec | None":
        specs = [PathFinder.find_spec(name, self.checkouts), *(each.find_spec(name, None) for each in self.finders)]
        editable = next((spec for spec in specs if spec and spec.has_location), next(filter(None, specs), None))
        if not editable or name in sys.builtin_module_names:
            return None
        usual = PathFinder.find_spec(name)
        if usual and usual.has_location and usual.origin != editable.origin:
            # It comes earlier on the path. If it is the snapshot's own, no other finder may take its place.
            if not os.path.realpath(usual.origin or "").startswith(self.snapshot + "/"):
                return None
            folders = [os.path.dirname(each) for each in usual.submodule_search_locations or [usual.origin or ""]]
        else:
            folders = self.counterparts(name, editable)
        found = PathFinder.find_spec(name, folders)
        if not found or found.has_location != editable.has_location:
            return None
        old = list(editable.submodule_search_locations or ())
        if not found.has_location:
            # A namespace package, whose other parts may be other projects'.
            parts = [*(os.path.join(each, name) for each in folders), *getattr(usual, "submodule_search_locations", ())]
            found.submodule_search_locations = list(dict.fromkeys([*parts, *old]))
        elif old:
            self.replaced[name] = os.path.dirname(editable.origin or "")
        return found

    def counterparts(self, name: str, editable: ModuleSpec) -> "list[str]":
        """The snapshot's folders that hold `name`, those whose path ends most like the checkout's first."""
        folders = []
        for place in editable.submodule_search_locations or [editable.origin or ""]:
            parts = os.path.dirname(place).split("/")
            folders += [os.path.join(self.snapshot, *parts[start:]) for start in range(1, len(parts) + 1)]
        folders.append(os.path.join(self.snapshot, "src"))
        return [each for each in dict.fromkeys(folders) if os.path.isdir(each) and PathFinder.find_spec(name, [each])]


def install(snapshot: str) -> None:
    given = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(":")]
    # The rest of the path comes from .pth files.
    checkouts = [
        each
        for each in sys.path
        if each not in given
        and os.path.isdir(each)
        and not (each + "/").startswith(os.path.dirname(os.__file__) + "/")
        and not {"site-packages", "dist-packages"}.intersection(each.split("/"))
    ]
    finders = [each for each in sys.meta_path if "editable" in getattr(each, "__module__", "")]
    if checkouts or finders:
        sys.meta_path.insert(0, SnapshotFinder(os.path.realpath(snapshot), checkouts, finders))


def main() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != here]
    if os.environ.get("GPUYARD_SNAPSHOT"):
        install(os.environ["GPUYARD_SNAPSHOT"])
    # The environment may have a sitecustomize of its own.
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    main()
