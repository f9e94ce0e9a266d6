"""The clients of S3 and of Azure's blobs, against a server that gives the answers that a test has lined up."""

import http.server
import ssl
import subprocess
import threading

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs import access, service
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets import s3

from gpuyard.buckets import s3 as s3_store
from tests.support.registry import require_programs

JOINED = (200, "<CompleteMultipartUploadResult/>")


def error(status, code):
    return status, f"<?xml version='1.0'?>\n  <Error><Code>{code}</Code></Error>"


@pytest.fixture
def server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length") or 0))
            status, body = made.answers.pop(0)
            made.methods.append(self.command)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_PUT = do_POST = do_DELETE = answer

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as made:
        made.answers, made.methods, made.pauses = [], [], []
        monkeypatch.setattr(s3.time, "sleep", made.pauses.append)
        threading.Thread(target=made.serve_forever, args=(0.01,)).start()
        yield made
        made.shutdown()


@pytest.fixture
def store(server, monkeypatch):
    endpoint = s3.Access(f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(s3_store, "access_for", lambda *_: endpoint)
    monkeypatch.setattr(s3_store, "_PART", 4)
    return s3_store.S3("bucket", "")


def test_a_server_that_asks_to_slow_down_gets_more_than_a_minute(server, store):
    server.answers += [error(503, "SlowDown")] * 20

    with pytest.raises(GpuyardError, match="SlowDown"):
        store.put("name", b"data")

    assert 60 < sum(server.pauses) < 180
    server.answers[:] = [*[error(503, "SlowDown")] * 8, (200, "")]
    store.put("name", b"data")
    assert not server.answers


def test_an_error_with_status_200_is_tried_again_without_sending_the_parts_again(server, store):
    server.answers += [(200, "<UploadId>u</UploadId>"), (200, ""), (200, ""), error(200, "InternalError"), JOINED]

    store.put("name", b"12345")

    assert server.methods == ["POST", "PUT", "PUT", "POST", "POST"]


def test_a_lasting_error_with_status_200_is_named_and_leaves_no_parts(server, store):
    server.answers += [(200, "<UploadId>u</UploadId>"), (200, ""), (200, ""), error(200, "InvalidPart"), (204, "")]

    with pytest.raises(GpuyardError, match="InvalidPart"):
        store.put("name", b"12345")

    assert server.methods[-2:] == ["POST", "DELETE"]


def test_an_older_authority_is_trusted_under_the_defaults_of_python_313(server, tmp_path, monkeypatch):
    require_programs(["openssl"])
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    # Its certificate does not say what its key may be used for.
    script = f"""{new} -subj /CN=authority -keyout ca.key -out ca.pem
        {new} -subj /CN=server -keyout key -out pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"""
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "pem", tmp_path / "key")
    accept, default = server.get_request, ssl.create_default_context

    def secured():
        connection, address = accept()
        return serving.wrap_socket(connection, server_side=True), address

    def strict(**options):
        context = default(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(server, "get_request", secured)
    monkeypatch.setattr(ssl, "create_default_context", strict)
    url = f"https://127.0.0.1:{server.server_port}"
    server.answers += [(200, "from S3"), (200, "from Azure")]

    with pytest.raises(GpuyardError, match="not trusted"):
        s3.Bucket(s3.Access(url), "bucket").call("GET", "name")
    assert s3.Bucket(s3.Access(url, ca_bundle=str(tmp_path / "ca.pem")), "bucket").call("GET", "name")[1] == b"from S3"
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    service.Container(access.Access(f"{url}/account", "account"), "data").download("name", tmp_path / "file")
    assert (tmp_path / "file").read_text() == "from Azure"
