"""The entry point of gpuyard-proof, on the controller."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from ...common.errors import GpuyardError
from ...slurm.hostlist import expand
from ..host.files import one_at_a_time
from . import admission
from .fleet import Fleet
from .overview import verdict_of
from .service import Service
from .table import proof_table
from .verdict import FAILED


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpuyard-proof", description="Test nodes, and hold them until they pass.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("status", help="show where each node stands")
    commands.add_parser("release", help="give nodes to users unproven").add_argument("nodes", metavar="NODES")
    commands.add_parser("serve", help="be the service that tests nodes")
    arguments = parser.parse_args(argv)
    try:
        if os.geteuid():
            raise GpuyardError("Run this as root.")
        if arguments.command == "serve":
            Service().serve()
        elif arguments.command == "release":
            _release(expand(arguments.nodes))
        else:
            fleet = Fleet.read()
            verdicts = [verdict_of(fleet, name) for name in fleet.names]
            print(proof_table(verdicts))
            return int(any(each.result == FAILED and not each.excused for each in verdicts))
    except (GpuyardError, OSError) as error:
        print(f"gpuyard-proof: {error}", file=sys.stderr)
        return 1
    return 0


def _release(names: list[str]) -> None:
    with one_at_a_time("proof"):
        fleet = Fleet.read()
        admission.reconcile(fleet)
        for name in names:
            admission.release_unproven(fleet, name)
            print(f"{name}: {' '.join(verdict_of(fleet, name).notes)}")
