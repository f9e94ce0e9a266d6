"""The process that drives the GPU. For AMD it runs inside the image."""

from __future__ import annotations

import json
import signal
from pathlib import Path
from typing import Any

from .checks import Checks, copy_between_all
from .gpu import Engine
from .result import Result


def work(request: dict[str, Any]) -> None:
    # Slurm signals every process of a job. The watcher hears it too, and then closes our input.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    root = Path(request["root"])
    engine = _engine(request["vendor"], root if request["simulated"] else None)
    if request["command"] == "copies":
        copy_between_all(engine, request["blank"])
        return
    checks = Checks(engine, root, Result(**request["blank"]))
    if request["command"] == "burn":
        checks.burn(request["seconds"], request["interval"], request["random_data"])
    elif request["command"] == "try heat":
        checks.try_heat()
    else:
        checks.test()


def work_in_image(request: str) -> None:
    work(json.loads(request))


def _engine(vendor: str, simulated_root: Path | None) -> Engine:
    if vendor == "amd":
        from .pytorch import Torch

        return Torch(simulated_root)
    from .nvidia import Cuda

    return Cuda(simulated_root)
