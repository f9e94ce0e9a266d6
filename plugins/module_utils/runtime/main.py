"""The entry point of the node program."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import GpuyardError
from .boot import boot
from .config import load_config
from .health import health
from .log import log

_COMMANDS = {"boot": boot, "health": health}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0 when the check did its work, whatever it found."""
    parser = argparse.ArgumentParser(prog="gpuyard-node", description="Check this node's GPUs for Slurm.")
    parser.add_argument("command", choices=_COMMANDS)
    parser.add_argument("--config", type=Path, default=Path("/etc/gpuyard/node.json"), metavar="FILE")
    arguments = parser.parse_args(argv)
    # slurmd gives its scripts no PATH.
    os.environ.setdefault("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
    try:
        _COMMANDS[arguments.command](load_config(arguments.config))
    except GpuyardError as error:
        log(str(error))
        return 1
    return 0
