"""Serve the latest readings over HTTP. No request starts a program or changes anything."""

from __future__ import annotations

import json
import socket
import socketserver
import sys
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from ...common.errors import GpuyardError
from ...slurm.gres import GresChoices
from ..host.files import NODE_FILE
from . import cluster, node
from .access import AllowList, refusal
from .exposition import Point, render
from .polling import FORMAT, Reading, fetch
from .sampling import TOOL_TIMEOUT

_SAMPLE_EVERY = 5
_ASK_SLURM_EVERY = 15
_ASK_DATABASE_EVERY = 60


class Exporter:
    """One host may be a compute node, the controller, or both."""

    def __init__(self, config: Mapping[str, Any], node_file: Path = NODE_FILE) -> None:
        self._groups, choices = config["parts"], GresChoices(**config["gres"])
        self._node: Reading[node.Node] = Reading(
            lambda before: node.read(node_file, choices, config["health_interval"], before),
            _SAMPLE_EVERY,
            _SAMPLE_EVERY + TOOL_TIMEOUT + 5,
        )
        self._held: Reading[dict[str, Any]] = Reading(
            lambda _: fetch(config["controller"], config["port"], f"/jobs/{quote(config['name'])}", 5),
            _SAMPLE_EVERY,
            3 * _SAMPLE_EVERY,
        )
        self._cluster: Reading[cluster.Cluster] = Reading(
            lambda _: cluster.read(), _ASK_SLURM_EVERY, 4 * _ASK_SLURM_EVERY
        )
        self._database: Reading[bool | None] = Reading(
            lambda _: cluster.database_answers(), _ASK_DATABASE_EVERY, 3 * _ASK_DATABASE_EVERY
        )
        self.allowed = AllowList(config.get("allow", ()))
        self.readings: list[Reading[Any]] = []
        if "controller" in self._groups:
            self.readings += [self._cluster, self._database]
        if "compute" in self._groups:
            self.readings += [self._node, self._held]

    def metrics(self) -> str:
        points: list[Point] = []
        if "controller" in self._groups:
            points += cluster.points(self._cluster.get())
            points.append(Point("slurmdbd_up", {}, self._database.get()))
        if "compute" in self._groups:
            points += node.points(self._node.get(), self._held.get())
        return render(points)

    def data(self, path: str) -> dict[str, Any] | None:
        if path == "/use" and (here := self._node.get()):
            return node.use(here)
        name = unquote(path.removeprefix("/jobs/"))
        if (whole := self._cluster.get()) and name in whole.nodes:
            return {"gpus": whole.gpus[name][0], "jobs": whole.jobs.get(name, [])}
        return None


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, exporter: Exporter, address: tuple[str, int]) -> None:
        self.exporter = exporter
        if not address[0] and socket.has_dualstack_ipv6():
            self.address_family = socket.AF_INET6
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            raise GpuyardError(
                f"Cannot listen on port {address[1]}: {error.strerror}. Choose another gpuyard_metrics_port."
            ) from None

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10
    server_version, sys_version = "gpuyard", ""

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not self.server.exporter.allowed.allows(self.client_address[0]):
            self._send(403, "text/plain", refusal(self.client_address[0]) + "\n")
        elif path == "/metrics":
            self._send(200, "text/plain; version=0.0.4", self.server.exporter.metrics())
        elif (data := self.server.exporter.data(path)) is not None:
            self._send(200, "application/json", json.dumps({"format": FORMAT, **data}))
        else:
            self._send(404, "text/plain", "Nothing is known of that. The metrics are at /metrics.\n")

    def _send(self, status: int, kind: str, text: str) -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each scrape would flood the journal."""
