"""Containers' logs, kept by line as a container runtime does, and served to the API server as the kubelet does."""

import contextlib
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.kubelet_exec import serve_exec

_LONGEST_RECORD = 16 * 1024


class Log:
    """A line shows once it is whole. After `rotate_at` bytes a new file starts, and new readers get only that."""

    def __init__(self, rotate_at):
        self._records, self._first, self._size, self._rotate_at = [], 0, 0, rotate_at
        self._unfinished, self._closed, self._changed = [b"", b""], False, threading.Condition()

    def write(self, stream, data):
        *lines, rest = (self._unfinished[stream] + data).split(b"\n")
        for line in lines:
            self._add(line.removesuffix(b"\r") + b"\n")
        if len(rest) >= _LONGEST_RECORD:
            self._add(rest)
            rest = b""
        self._unfinished[stream] = rest

    def close(self):
        for rest in filter(None, self._unfinished):
            self._add(rest)
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _add(self, text):
        with self._changed:
            if self._size >= self._rotate_at:
                self._first, self._size = len(self._records), 0
            self._records.append((datetime.now(UTC), text))
            self._size += len(text)
            self._changed.notify_all()

    def read(self, follow=False, tail=None, since=None, timestamps=False):
        position = self._first if tail is None else max(self._first, len(self._records) - tail)
        at_line_start = True
        while True:
            with self._changed:
                while follow and not self._closed and position == len(self._records):
                    self._changed.wait()
                records, last = self._records[position:], self._closed or not follow
            position += len(records)
            pieces = []
            for time, text in records:
                if since is None or time >= since:
                    stamp = f"{time:%Y-%m-%dT%H:%M:%S.%f}000Z ".encode() if timestamps and at_line_start else b""
                    pieces.append(stamp + text)
                    at_line_start = text.endswith(b"\n")
            yield b"".join(pieces)
            if last:
                return


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        self._refuse(404, "the stand-in kubelet serves only logs and exec")

    def do_GET(self):
        url = urlsplit(self.path)
        query, parts = dict(parse_qsl(url.query)), url.path.split("/")[1:]
        if len(parts) == 4 and parts[0] == "exec" and (container := self.server.find_container(*parts[1:])):
            return serve_exec(self, container, [word for key, word in parse_qsl(url.query) if key == "command"])
        if len(parts) != 4 or parts[0] != "containerLogs":
            return self.do_POST()
        _, namespace, pod, name = parts
        container = self.server.find_container(namespace, pod, name)
        what = f'container "{name}" in pod "{pod}"'
        if query.get("previous") == "true":
            log, absence = container and container.previous_log, f"previous terminated {what} not found"
        elif container and "waiting" in container.state:
            log, absence = container.log, f"{what} is waiting to start: {container.state['waiting']['reason']}"
        else:
            log, absence = container and container.log, f"{what} is not available"
        if not log:
            return self._refuse(400, absence)
        since = datetime.fromisoformat(query["sinceTime"]) if "sinceTime" in query else None
        if "sinceSeconds" in query:
            since = datetime.now(UTC) - timedelta(seconds=int(query["sinceSeconds"]))
        tail = int(query["tailLines"]) if "tailLines" in query else None
        chunks = log.read(query.get("follow") == "true", tail, since, query.get("timestamps") == "true")
        with contextlib.suppress(OSError):
            self._stream(chunks, int(query.get("limitBytes", 2**62)))

    def _stream(self, chunks, room):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%s\r\n" % (min(len(chunk), room), chunk[:room]))
            room -= len(chunk)
            if room <= 0:
                break
        self.wfile.write(b"0\r\n\r\n")

    def _refuse(self, code, text):
        self.send_response(code)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(text)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(text.encode())


@contextlib.contextmanager
def serving_logs(keys, find_container):
    """Give the port. Only a client with the certificate in the folder `keys` is let in."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys / "tls.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(keys / "tls.crt", keys / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.find_container, server.handle_error = find_container, lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
