import http.server
import threading
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import retries
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs import folder, service
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs.access import Access, access_for
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.core.run import Blob
from gpuyard.core.secrets.blobs import blob_secrets

OURS = "https://ours.blob.core.windows.net"
KEY = {"AZURE_STORAGE_ACCOUNT": "ours", "AZURE_STORAGE_KEY": "a2V5"}
STRING = "AZURE_STORAGE_CONNECTION_STRING"


@pytest.mark.parametrize(
    ("url", "gets_key"),
    [
        (OURS + "/", True),
        ("http://127.0.0.1:10000/ours", True),
        ("https://theirs.blob.core.windows.net", False),
        ("http://ours.blob.core.windows.net", False),
        ("https://ours.blob.core.windows.net.example.com", False),
        ("https://example.com/ours", False),
    ],
)
def test_a_key_is_only_for_its_own_account(url, gets_key):
    assert blob_secrets([Blob(url, "data", "/d")] * 2, KEY) == (tuple(KEY) if gets_key else ())


def test_a_connection_string_stands_in_for_its_own_account_only():
    environ = {STRING: "AccountName=ours;AccountKey=a2V5cw==;BlobEndpoint=http://127.0.0.1:1/ours;"}

    assert access_for(OURS, environ) == Access("http://127.0.0.1:1/ours", "ours", "a2V5cw==", "", (STRING,))
    assert not access_for("https://theirs.blob.core.windows.net", environ).variables


@pytest.mark.parametrize(
    ("url", "environ"),
    [
        (OURS + "?sig=planted", {}),
        (OURS + "/container", {}),
        ("https://user:planted@example.com", {}),
        ("http://169.254.1.1/ours", {}),
        ("http://[::", {}),
        (OURS, {**KEY, "AZURE_STORAGE_KEY": "planted!"}),
        (OURS, {STRING: "planted"}),
    ],
)
def test_bad_input_is_refused_without_being_repeated(url, environ):
    with pytest.raises(GpuyardError) as refusal:
        access_for(url, environ)

    assert "planted" not in str(refusal.value)


@settings(derandomize=True, max_examples=200)
@given(st.text("./a\0", max_size=8))
def test_no_name_leads_out_of_the_folder(name):
    if folder.is_a_path(name):
        assert str(Path("/nowhere", name).resolve()) == f"/nowhere/{name}"


@pytest.fixture
def answering(monkeypatch):
    """A container whose server gives these answers in turn: status, body, and the length that it claims."""
    monkeypatch.setattr(retries, "FIRST_PAUSE_S", 0)
    answers = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = answers.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(length or len(body)))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

    def container(*given):
        answers.extend(given)
        return service.Container(Access(f"http://127.0.0.1:{server.server_port}/a", "a"), "data")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield container
        server.shutdown()
    assert not answers


def test_a_busy_service_and_a_short_answer_are_tried_again(answering, tmp_path):
    answering((503, b"", 0), (200, b"who", 5), (200, b"whole", 0)).download("f", tmp_path / "f")

    assert (tmp_path / "f").read_bytes() == b"whole"


@pytest.mark.parametrize(("answers", "words"), [([(500, b"", 0)] * 7, "each of 7 tries"), ([(307, b"", 0)], "307")])
def test_a_lasting_failure_and_a_redirect_are_errors(answering, tmp_path, answers, words):
    with pytest.raises(GpuyardError, match=words):
        answering(*answers).download("f", tmp_path / "f")


def test_a_file_that_cannot_be_written_is_not_fetched_again(answering, tmp_path):
    with pytest.raises(GpuyardError, match="writing it failed: No such file"):
        answering((200, b"whole", 0)).download("f", tmp_path / "absent" / "f")


def test_a_blob_that_names_another_place_is_left_out(answering, tmp_path):
    blobs = "".join(f"<Blob><Name>{name}</Name></Blob>" for name in ("../up", "/top", "dir/", "in"))
    listing, said = f"<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>".encode(), []

    folder.download(answering((200, listing, 0), (200, b"x", 0)), tmp_path / "data", (), said.append)

    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")) == ["data", "data/dir", "data/in"]
    assert len(said) == 2
