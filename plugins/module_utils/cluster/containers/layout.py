"""What a host is to have for containers, and where that lies."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...common import versioned
from ..host.files import read_text

DEFAULT_SCRATCH = "/var/lib/gpuyard-containers"
ENROOT_RUNTIME = "/run/enroot"
PLUGSTACK = "/etc/slurm/plugstack.conf"
# pyxis's line, and the copy of the plugin that it names.
DROP_IN = "/etc/slurm/plugstack.conf.d/gpuyard-pyxis.conf"
TESTED_COPY = "/usr/local/lib/gpuyard/spank_pyxis.so"
# Present on a host that the role has set up, so that it comes back when containers are turned off.
RECORD = "/etc/gpuyard/containers.json"
FORMAT = 1


@dataclass(frozen=True)
class Desired:
    """A host's container set-up. With no runtimes, the host only passes plugstack.conf on to others."""

    runtimes: list[str] = field(default_factory=list)
    scratch: str = DEFAULT_SCRATCH
    # For each runtime that the site has packages for: names, URLs, and files on the Ansible machine.
    packages: dict[str, list[str]] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    # The file that has to include pyxis's line. None with pyxis off, or where it is one of the cluster's files.
    plugstack: str | None = None
    # Of the files among the packages, so that a new one brings the role back.
    stamps: dict[str, list[int]] = field(default_factory=dict)
    # Whether people import images here.
    imports: bool = False


def below(root: Path, path: str) -> Path:
    return root / path.lstrip("/")


def folders(scratch: str) -> dict[str, int]:
    """Return the shared folders with their modes. Each user makes their own below them, and pyxis its own as root."""
    shared = [ENROOT_RUNTIME, *(f"{scratch}/enroot/{name}" for name in ("cache", "data", "tmp"))]
    return {f"{scratch}/enroot": 0o755, f"{scratch}/pyxis": 0o755, **dict.fromkeys(shared, 0o1777)}


def read_record(path: Path) -> dict[str, Any]:
    """Return an empty record for a file that is absent or damaged: the next run writes it anew."""
    try:
        record = json.loads(read_text(path) or "")
        versioned.check(record["format"], FORMAT, path)
    except (ValueError, KeyError, TypeError):
        return {}
    return dict(record)


def record_text(**values: Any) -> str:
    return json.dumps({"format": FORMAT, **values}, sort_keys=True) + "\n"
