"""The entry point of gpuyard-metrics: the exporter, and the question that the monitor puts to all of them."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...common import versioned
from ...common.errors import GpuyardError
from .polling import FORMAT, fetch
from .server import Exporter, Server

_PATIENCE = 3
_ASKERS = 64


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpuyard-metrics", description="Export the use of GPUs and nodes.")
    parser.add_argument("command", choices=["serve", "use"], help="be the exporter, or print every node's use as JSON")
    parser.add_argument("--config", type=Path, default=Path("/etc/gpuyard/metrics.json"), metavar="FILE")
    arguments = parser.parse_args(argv)
    try:
        config = _load(arguments.config)
        if arguments.command == "use":
            print(json.dumps(gather(config)))
        else:
            _serve(config)
    except GpuyardError as error:
        print(f"gpuyard-metrics: {error}", file=sys.stderr)
        return 1
    return 0


def gather(config: Mapping[str, Any], patience: float = _PATIENCE) -> dict[str, Any]:
    """Ask all nodes at once. One that has not answered in time, under the right name, is left out."""
    waiting = list(config["nodes"].items())
    answers: dict[str, Any] = {}

    def ask() -> None:
        with contextlib.suppress(IndexError):
            while True:
                name, address = waiting.pop()
                with contextlib.suppress(GpuyardError):
                    answer = fetch(address, config["port"], "/use", patience / 2)
                    if answer.get("node") == name:
                        answers[name] = answer

    # Daemons, since nothing else bounds the look-up of a name.
    threads = [threading.Thread(target=ask, daemon=True) for _ in waiting[:_ASKERS]]
    deadline = time.monotonic() + patience
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return {"format": FORMAT, "idle_after_s": config["idle_after"], "nodes": answers.copy()}


def _load(path: Path) -> dict[str, Any]:
    try:
        return versioned.loads(path.read_bytes(), FORMAT, path, "Run site.yml from that gpuyard.")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise GpuyardError(f"Cannot read {path}: {error}. Run site.yml to write it.") from None


def _serve(config: Mapping[str, Any]) -> None:
    exporter = Exporter(config)
    with Server(exporter, ("", config["port"])) as server:
        for follow in (exporter.allowed.follow, *(reading.follow for reading in exporter.readings)):
            threading.Thread(target=follow, daemon=True).start()
        # So that a port which is taken fails `systemctl start`.
        if address := os.environ.get("NOTIFY_SOCKET"):
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
                systemd.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)
        server.serve_forever()
