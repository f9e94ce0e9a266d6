"""node.json, which the compute role writes and the node program reads."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...common import versioned
from ...common.errors import GpuyardError
from ...hardware.model import Hardware, hardware_from_dict

FORMAT = 1

# Slurm kills the check after 60 seconds, and the controller needs its share.
_HEALTH_TIMEOUT = 30


@dataclass(frozen=True)
class NodeConfig:
    name: str
    root: Path
    hardware: Hardware
    # The ids of the GPUs, in the order of Slurm's indices.
    indices: list[str]
    scontrol: str
    environment: dict[str, str]
    max_drained: int
    # Seconds after which the health check calls nvidia-smi hung.
    timeout: float
    # Whether the health check is on, and whether the controller tests the node.
    is_checked: bool
    is_tested: bool
    mounts: list[str]
    # gpuyard_expect.
    expect: dict[str, int]


def load_config(path: Path) -> NodeConfig:
    try:
        data = json.loads(path.read_bytes())
        versioned.check(int(data["format"]), FORMAT, path, "Run site.yml from that gpuyard, which replaces both.")
        return _config(data)
    except OSError as error:
        raise GpuyardError(f"Cannot read {path}: {error.strerror}. Run site.yml to write it.") from error
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise GpuyardError(f"{path} is damaged: {why}. Run site.yml to write it again.") from error


def _config(data: dict[str, Any]) -> NodeConfig:
    # With an empty name, scontrol would answer for every node.
    if not isinstance(data["name"], str) or not data["name"].strip():
        raise ValueError("it names no node")
    return NodeConfig(
        name=data["name"],
        root=Path(data["root"]),
        hardware=hardware_from_dict(data["hardware"]),
        indices=list(map(str, data.get("indices", ()))),
        scontrol=str(data["scontrol"]),
        environment={key: str(value) for key, value in data.get("environment", {}).items()},
        max_drained=int(data["health"]["max_drained"]),
        timeout=float(data["health"].get("timeout", _HEALTH_TIMEOUT)),
        is_checked=bool(data["health"].get("checked", True)),
        is_tested=bool(data["health"].get("tested", False)),
        mounts=list(map(str, data["health"].get("mounts", ()))),
        expect={key: int(count) for key, count in data["health"].get("expect", {}).items()},
    )
