"""What Docker Hub and NGC do and a plain docker-registry does not, from a stand-in on loopback."""

import http.server
import threading

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import retries
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images import registry as client
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.credentials import Credentials
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.manifests import digest_of, read_contents
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import parse_reference
from hypothesis import given
from hypothesis import strategies as st

LOGIN = Credentials("me", "word")
DIGEST = digest_of(b"content")


@pytest.fixture
def server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def handle(self):
            # A TLS greeting need not hold a line end.
            if self.rfile.peek(1)[:1] != b"\x16":
                super().handle()

        def do_GET(self):
            path, authorization = self.path.partition("?")[0], self.headers["Authorization"]
            served.seen.append((self.command, self.path, authorization))
            if path.startswith("/v2/") and authorization != "Bearer granted":
                challenge = f'Bearer realm="http://127.0.0.1:{served.server_port}/token",service="hub"'
                status, headers, body = 401, {"WWW-Authenticate": challenge}, b""
            else:
                answers = served.answers[path]
                status, headers, body = answers.pop(0) if len(answers) > 1 else answers[0]
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    monkeypatch.setattr(retries, "FIRST_PAUSE_S", 0)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.seen, served.answers = [], {"/token": [(200, {}, b'{"token": "granted"}')]}
        served.client = client.Registry(parse_reference(f"127.0.0.1:{served.server_port}/a:1"), LOGIN, False)
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        yield served
        served.shutdown()


def test_a_token_is_fetched_and_a_busy_registry_is_asked_again(server):
    server.answers["/v2/a/manifests/1"] = [(503, {}, b""), (200, {"Docker-Content-Digest": DIGEST}, b"")]

    assert server.client.digest_of_tag() == DIGEST
    assert [request for request in server.seen if request[0] == "GET"] == [
        ("GET", "/token?service=hub&scope=repository%3Aa%3Apull", f"Basic {LOGIN.basic}")
    ]


def test_a_digest_is_worked_out_where_the_registry_gives_none(server):
    server.answers["/v2/a/manifests/1"] = [(200, {}, b"content")]

    assert server.client.digest_of_tag() == DIGEST


def test_a_redirect_gets_no_login_and_its_content_is_checked(server):
    server.answers[f"/v2/a/blobs/{DIGEST}"] = [(307, {"Location": "/storage"}, b"")]
    server.answers["/storage"] = [(200, {}, b"content"), (200, {}, b"other")]

    assert server.client.blob(DIGEST) == b"content"
    assert server.seen[-1] == ("GET", "/storage", None)
    with pytest.raises(GpuyardError, match="another checksum"):
        server.client.blob(DIGEST)


@pytest.mark.parametrize(
    ("answer", "problem"), [((401, {}, b""), "refused"), ((429, {}, b""), "too many"), ((200, {}, b"<p>"), "no token")]
)
def test_a_login_that_fails_is_explained(server, answer, problem):
    server.answers["/token"] = [answer]

    with pytest.raises(GpuyardError, match=problem):
        server.client.digest_of_tag()


def test_plain_http_is_not_used_elsewhere_without_leave(server):
    server.client._allow_http = False

    with pytest.raises(GpuyardError, match="could not reach"):
        server.client.digest_of_tag()
    assert server.seen == []


@given(st.sampled_from([b"[]", b"7", b'{"manifests": [7]}', b'{"layers": []}', b'{"manifests": []}']) | st.binary())
def test_a_manifest_of_any_other_shape_is_a_clear_error(data):
    with pytest.raises(GpuyardError, match="the-image"):
        read_contents(DIGEST, "amd64", lambda digest: data, lambda digest: data, "the-image")
