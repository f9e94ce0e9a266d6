"""What the inventory says of the proof, as the controller keeps it for the tests that it starts by itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

PROOF_USER = "gpuyard-proof"
DAY = 86400


@dataclass(frozen=True)
class Tester:
    """How one node's jobs are run."""

    user: str = PROOF_USER
    root: str = "/"
    # PyTorch, for AMD cards.
    image: str = ""


@dataclass(frozen=True)
class Settings:
    # A node with `gpuyard_verify: never` has none.
    testers: dict[str, Tester] = field(default_factory=dict)
    cap: int = 1
    # Seconds between the load tests of an idle GPU, or 0 for none.
    interval: int = DAY


def settings_from_dict(data: Mapping[str, Any]) -> Settings:
    return Settings(**{**data, "testers": {name: Tester(**each) for name, each in data.get("testers", {}).items()}})
