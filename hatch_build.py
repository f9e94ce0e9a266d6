"""Build hook: lay the collection out under ansible_collections/, by links when the install is editable."""

import os
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COLLECTION = "ansible_collections/gpuyard/cluster"


class CollectionLayout(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            build_data["force_include"]["galaxy.yml"] = f"{COLLECTION}/galaxy.yml"
            return
        root = Path(self.root)
        # One link for each part: a link to the root would contain itself.
        links = {root / ".dev" / COLLECTION / part for part in ("plugins", "roles", "playbooks", "meta", "galaxy.yml")}
        for link in (*links, root / ".dev" / "gpuyard"):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.relpath(root / link.name, link.parent))
