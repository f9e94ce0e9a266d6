"""A user's changes to each pod."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...documents import load


def read_patch(path: Path) -> Mapping[str, Any]:
    return dict(load(path, lambda _: None).value)
