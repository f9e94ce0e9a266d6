"""A stand-in for Slack's Web API on loopback."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

TOKEN = "xoxb-planted-7f3a9c1e5b2d"


class Slack(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/api/"
        self.messages, self.calls, self.closing = [], [], threading.Event()
        # Takes a method and whether the client asks. Gives a status, "hang", "lose the answer" or None.
        self.trouble = lambda method, from_client: None

    def answer(self, method, given, from_client):
        if method == "users.list" and not given.get("cursor"):
            return {"members": [{"id": "U1", "name": "bob"}], "response_metadata": {"next_cursor": "2"}}
        if method == "users.list":
            return {"members": [{"id": "U2", "name": "alice"}]}
        if method == "conversations.open":
            return {"channel": {"id": f"D-{given['users']}"}}
        if method == "chat.postMessage":
            self.messages.append({**given, "ts": f"{len(self.messages) + 1}.0", "from_client": from_client})
            return {"channel": given["channel"], "ts": self.messages[-1]["ts"]}
        if method == "chat.update":
            next(each for each in self.messages if each["ts"] == given["ts"]).update(given)
        return {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        slack, method = self.server, self.path.rpartition("/")[2]
        given = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        from_client = self.headers["User-Agent"] == "gpuyard"
        slack.calls.append((self.path, time.monotonic()))
        trouble = slack.trouble(method, from_client)
        if trouble == "hang":
            slack.closing.wait()
            return
        if isinstance(trouble, int):
            answer = {"ok": False, "error": "ratelimited" if trouble == 429 else "service_unavailable"}
        elif self.headers["Authorization"] != f"Bearer {TOKEN}":
            answer = {"ok": False, "error": "invalid_auth"}
        else:
            answer = {"ok": True, **slack.answer(method, given, from_client)}
        if trouble != "lose the answer":
            self.send_response(trouble or 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def running_slack():
    with Slack() as slack:
        threading.Thread(target=slack.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield slack
        finally:
            slack.closing.set()
            slack.shutdown()
