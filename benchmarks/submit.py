"""`gpuyard submit` beside `torchx run` and a submitit script: whole processes on a lab's controller, in turns."""

import io
import json
import statistics
import subprocess
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import charset_normalizer
import click
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.lab.cluster import USER, Lab

from .lab import provisioned_lab
from .results import NOT_MEASURED, Row, ratio

_ROOT = Path(__file__).parents[1]
_OURS = "gpuyard submit"
_LIMITS = {"torchx run": 1, "submitit script": 0.9}


def measure(tiny: bool) -> list[Row]:
    return beside_peers("submit_timer.py", _OURS, _LIMITS, tiny)[0]


def beside_peers(timer: str, ours: str, limits: Mapping[str, float], tiny: bool) -> tuple[list[Row], dict[str, Any]]:
    """Return the rows, and all that the timer said."""
    peers = next((_ROOT / ".venv/peers-submit").glob("lib/python*/site-packages"), None)
    if not peers:
        return [Row(f"{ours} / {peer}", "run `scripts/set-up peers` first", "", NOT_MEASURED) for peer in limits], {}
    with provisioned_lab() as lab:
        seconds = _timed(lab, peers, timer, tiny)
    rows = []
    for clock in ("wall", "CPU"):
        median = {name: statistics.median(samples) for name, samples in seconds[clock].items()}
        rows += [ratio(f"{ours} / {peer}, {clock}", median[ours], median[peer], "s", n) for peer, n in limits.items()]
    versions = (path.stem for peer in limits for path in peers.glob(f"{peer.split()[0]}-*.dist-info"))
    return [*rows, Row(f"Medians of {len(seconds['wall'][ours])}, real sbatch", ", ".join(versions))], seconds


def _timed(lab: Lab, peers: Path, timer: str, tiny: bool) -> Any:
    files = {
        "ours/gpuyard": _ROOT / "gpuyard",
        "ours/ansible_collections/gpuyard/cluster/plugins": _ROOT / "plugins",
        "ours/click": Path(click.__file__).parent,
        "ours/yaml": Path(yaml.__file__).parent,
        "ours/charset_normalizer": Path(charset_normalizer.__file__).parent,
        "example": _ROOT / "examples/experiment",
        "peers": peers,
        "timer.py": Path(__file__).with_name(timer),
    }
    script = 'cd "$(mktemp -d -p "$HOME")" || exit; trap \'rm -rf "$PWD"\' EXIT; tar -x && python3 timer.py'
    script += " --tiny" * tiny
    done = subprocess.run([*lab.ssh_command("controller", USER), script], input=_archive(files), capture_output=True)
    if done.returncode != 0:
        raise GpuyardError(done.stderr.decode(errors="replace"))
    return json.loads(done.stdout)


def _archive(files: Mapping[str, Path]) -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, path in files.items():
            tar.add(path, name, filter=lambda member: None if member.name.endswith("__pycache__") else member)
    return stream.getvalue()
