"""Serve the page on loopback. Only GET exists, and all data needs the token."""

import hmac
import json
import re
import secrets
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.monitor.monitor import Monitor, NotShown

_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# With any port, since an SSH tunnel may end on another. Other names are how a foreign site would get at us.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_MOST_JOBS = 5000


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, monitor: Monitor, port: int = 0) -> None:
        self.monitor, self.token = monitor, secrets.token_urlsafe(32)
        self.files = {
            f"/{path.name}".removesuffix("index.html"): (_TYPES[path.suffix], path.read_bytes())
            for path in _PAGE.iterdir()
            if path.suffix in _TYPES
        }
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise GpuyardError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None

    @property
    def url(self) -> str:
        """A browser sends what follows the # to nobody. A cookie would go to every other port of this machine."""
        return f"http://127.0.0.1:{self.server_address[1]}/#token={self.token}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30
    server_version, sys_version = "gpuyard", ""

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        hosts = self.headers.get_all("Host", [])
        if len(hosts) != 1 or not _LOOPBACK.fullmatch(hosts[0]):
            self._refuse(HTTPStatus.FORBIDDEN, "Open the page as 127.0.0.1 or localhost.")
        elif self.command != "GET":
            self._refuse(HTTPStatus.METHOD_NOT_ALLOWED, "The monitor only shows things.", Allow="GET")
        else:
            return True
        return False

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        given = self.headers.get("Authorization", "").encode(errors="replace")
        if path in self.server.files:
            self._send(HTTPStatus.OK, *self.server.files[path])
        elif not hmac.compare_digest(given, f"Bearer {self.server.token}".encode()):
            words = "Open the whole address that `gpuyard monitor --web` has printed, with its token."
            self._refuse(HTTPStatus.UNAUTHORIZED, words, **{"WWW-Authenticate": "Bearer"})
        else:
            try:
                answer = self._answer(path, dict(parse_qsl(query)))
            except NotShown as error:
                self._refuse(HTTPStatus.NOT_FOUND, str(error))
            else:
                self._send(HTTPStatus.OK, "application/json", json.dumps(answer).encode())

    def _answer(self, path: str, query: dict[str, str]) -> object:
        monitor = self.server.monitor
        if path == "/api/state":
            return monitor.view(most_jobs=_MOST_JOBS)
        if path == "/api/log":
            return monitor.log(query.get("run", ""), query.get("task", ""))
        if path == "/api/metrics":
            return monitor.metrics(query.get("run", ""))
        raise NotShown("There is no such page.")

    def _refuse(self, status: HTTPStatus, words: str, **headers: str) -> None:
        self._send(status, "application/json", json.dumps({"error": words}).encode(), **headers)

    def _send(self, status: HTTPStatus, kind: str, body: bytes, **headers: str) -> None:
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in {**_HEADERS, **own, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """There is no access log, in which a mistyped address could leave the token."""
