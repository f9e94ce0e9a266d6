"""The entry point of the node program."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from ...common.errors import GpuyardError
from .config import NodeConfig, load_config
from .log import log

_ACCESS = ("grant-access", "revoke-access", "restore-access")


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0 when the check did its work, whatever it found. Only the prolog has a status for a fault."""
    parser = argparse.ArgumentParser(prog="gpuyard-node", description="Check this node's GPUs for Slurm.")
    parser.add_argument("command", choices=["boot", "health", "watch", "pyxis", "prolog", "epilog", *_ACCESS])
    parser.add_argument("--config", type=Path, default=Path("/etc/gpuyard/node.json"), metavar="FILE")
    arguments = parser.parse_args(argv)
    # slurmd gives its scripts no PATH.
    os.environ.setdefault("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
    try:
        return _run(arguments.command, arguments.config)
    except GpuyardError as error:
        log(str(error))
        return 1


def _run(command: str, node_file: Path) -> int:
    """Each command imports only its own code, since every job's start waits for the prolog."""
    if command in ("prolog", "epilog"):
        from .around_jobs import epilog, prolog

        return (prolog if command == "prolog" else epilog)(load_config(node_file))
    if command in _ACCESS:
        _change_access(command, load_config(node_file))
    elif command == "pyxis":
        from .health import check_pyxis

        check_pyxis(load_config(node_file))
    elif command == "boot":
        from .boot import boot

        boot(load_config(node_file))
    elif command == "watch":
        from .watch import watch

        watch(node_file)
    else:
        from .health import check

        config = load_config(node_file)
        try:
            check(config)
        finally:
            _change_access(command, config)
    return 0


def _change_access(command: str, config: NodeConfig) -> None:
    from . import amd_access

    try:
        if command == "grant-access":
            amd_access.grant(config, os.environ["SLURM_JOB_ID"], int(os.environ["SLURM_JOB_UID"]))
        elif command == "revoke-access":
            amd_access.revoke(config, os.environ["SLURM_JOB_ID"])
        else:
            # udev gives what it runs no network.
            amd_access.restore(config, reaches_slurm=command != "restore-access")
    except OSError as error:
        raise GpuyardError(f"Cannot set who may open AMD's device files: {error}") from None
