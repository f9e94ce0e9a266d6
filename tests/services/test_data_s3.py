"""The providers minio and aws, against a real MinIO. Faults are made by a relay in front of it."""

import contextlib
import json
import os
import re
import signal
import socket
import socketserver
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets import s3

from gpuyard.formats.models.data import staging
from gpuyard.target.transports import Local
from tests.support.minio import KEY, SECRET, free_port, installed, running_minio, wait_for
from tests.support.staging import Project, files, isolated, never_shown

MB = 1 << 20
LARGE = Random(0).randbytes(6 * MB)


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    # Not the region that the client starts with, so every test has it find the right one.
    with running_minio(tmp_path_factory.mktemp("minio"), "eu-north-1") as running:
        yield running


@pytest.fixture
def project(tmp_path, monkeypatch, minio):
    made = isolated(tmp_path, monkeypatch)
    made.credentials = login(minio.access.endpoint)
    return made


def login(endpoint):
    return {"MAD_MINIO": {"USERNAME": KEY, "PASSWORD": SECRET, "MINIO_ENDPOINT": endpoint}}


def entry(bucket, path="set", **more):
    return {"minio": {"path": f"s3://{bucket.name}/{path}", **more}}


class Before(Local):
    """This machine, with shell text ahead of each script."""

    def __init__(self, text):
        self.text = text

    def execute(self, script, *arguments, **options):
        return super().execute(f"{self.text}\n{script}", *arguments, **options)


@contextlib.contextmanager
def relay(project, minio, alter=lambda chunk, sent: chunk, tls=None):
    """`alter` gets each piece of an answer and the bytes before it on that connection. None hangs up."""
    requests = bytearray()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", minio.port)) as upstream:
                client = tls.wrap_socket(self.request, server_side=True) if tls else self.request
                answers, sent = upstream.makefile("rb"), 0
                while request := client.recv(65536):
                    requests.extend(request)
                    upstream.sendall(request)
                    head = b"".join(iter(answers.readline, b"\r\n")) + b"\r\n"
                    client.sendall(head)
                    left = 0 if request.startswith(b"HEAD") else int(re.search(rb"Content-Length: (\d+)", head)[1])
                    while left:
                        chunk = answers.read(min(left, 65536))
                        left -= len(chunk)
                        if (chunk := alter(chunk, sent)) is None:
                            return
                        client.sendall(chunk)
                        sent += len(chunk)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        project.credentials = login(f"http{'s' if tls else ''}://127.0.0.1:{server.server_address[1]}")
        try:
            yield requests
        finally:
            server.shutdown()


def test_data_arrives_whatever_its_names_and_the_secret_stays_hidden(project, minio, capfd):
    content = {"a b+c%20&=?#.txt": b"1", "deep/é 日本/$(x)'\"": b"2", "empty": b"", "line\nbreak": b"3", "big": LARGE}
    others = {"set/void/": b"", "settings": b"not under set/"}
    bucket = minio.bucket({f"set/{name}": value for name, value in content.items()} | others)

    with never_shown(SECRET, project, capfd):
        staged = project.stage({"local": {"path": "/no/such"}} | entry(bucket, home="/in"))

    (mount,) = staged.mounts
    assert files(mount.source) == content and os.path.isdir(f"{mount.source}/void")
    assert mount.read_only and mount.source.startswith(f"{project.folder}/data/set/")
    assert staged.environment == {"MAD_DATANAME": "set", "MAD_DATAHOME": mount.target} and mount.target == "/in_0"
    assert (staged.columns["data_provider_type"], staged.columns["data_size"]) == ("minio", "6.0M")
    assert "comes from minio" in project.said[0] and "not from local /no/such: No such file" in project.said[0]
    assert files(project.copy(entry(bucket, "set/big"))) == {"big": LARGE}
    assert len(list(bucket.blobs("set/", page=2))) == 6


def test_a_changed_source_gives_a_new_copy_and_leaves_the_old_one(project, minio):
    bucket = minio.bucket({"set/same": b"s", "set/changed": b"old", "set/deleted": b"d"})
    first = project.copy(entry(bucket))
    assert project.copy(entry(bucket)) == first
    bucket.call("PUT", "set/changed", body=b"new")
    bucket.call("DELETE", "set/deleted")

    second = project.copy(entry(bucket))

    assert files(second) == {"same": b"s", "changed": b"new"}
    assert files(first) == {"same": b"s", "changed": b"old", "deleted": b"d"}
    assert (first / "same").samefile(second / "same")


def test_a_job_that_writes_has_a_copy_of_its_own(project, minio):
    bucket = minio.bucket({"set/a": b"source"})
    staged = project.stage(entry(bucket, readwrite="true"))
    with open(f"{staged.mounts[0].source}/a", "w") as file:
        file.write("scribble")

    assert not staged.mounts[0].read_only
    assert [files(copy) for copy in project.folder.glob("data/set/*/copies/*")] == [{"a": b"source"}]
    staging.release(staged.private, project.transport)
    assert not os.path.exists(staged.mounts[0].source)


def test_a_killed_copy_never_serves_and_resumes_within_the_file(project, minio):
    bucket, go_on = minio.bucket({"set/big": LARGE}), threading.Event()
    project.transport = Before(f"echo $$ > {project.root}/pid")

    with relay(project, minio, lambda chunk, sent: chunk if sent < 3 * MB or go_on.wait(60) else None) as requests:
        with ThreadPoolExecutor() as pool:
            running = pool.submit(project.copy, entry(bucket))
            wait_for(lambda: any(part.stat().st_size >= 2 * MB for part in project.folder.glob("**/files/*")))
            os.kill(int((project.root / "pid").read_text()), signal.SIGKILL)
        go_on.set()
        with pytest.raises(GpuyardError, match="cut short"):
            running.result()
        project.credentials["MAD_MINIO"]["PASSWORD"] = "wrong-password"
        with pytest.raises(GpuyardError, match=r"(?s)No provider can give.*SignatureDoesNotMatch"):
            project.copy(entry(bucket))
        project.credentials["MAD_MINIO"]["PASSWORD"] = SECRET

        assert files(project.copy(entry(bucket))) == {"big": LARGE}
    assert int(re.search(rb"range: bytes=(\d+)-", requests)[1]) >= 2 * MB


def test_a_write_that_fails_is_an_error_and_leaves_no_copy(project, minio):
    bucket = minio.bucket({"set/big": LARGE})
    project.transport = Before("ulimit -f 4096")
    with pytest.raises(GpuyardError, match=r"Cannot write the data set to .*: File too large"):
        project.copy(entry(bucket))
    assert not list(project.folder.glob("**/current.json"))

    project.transport = Local()
    assert files(project.copy(entry(bucket))) == {"big": LARGE}


def test_broken_connections_are_resumed_and_a_whole_mirror_serves_offline(project, minio):
    bucket = minio.bucket({"set/big": LARGE})
    with relay(project, minio, lambda chunk, sent: chunk if sent < MB else None):
        copy = project.copy(entry(bucket))
    assert files(copy) == {"big": LARGE}

    staged = project.stage(entry(bucket))
    assert (staged.mounts[0].source, staged.columns["data_provider_type"]) == (str(copy), "minio (stale mirror)")
    assert project.said[-1].startswith("Warning: no provider of set can be reached") and "refused" in project.said[-1]


def test_the_mirror_does_not_serve_once_the_keys_are_refused_or_the_data_is_gone(project, minio):
    bucket = minio.bucket({"set/a": b"a"})
    with relay(project, minio):
        assert project.stage(entry(bucket)).columns["data_provider_type"] == "minio"

        project.credentials["MAD_MINIO"]["PASSWORD"] = "expired-password"
        with pytest.raises(GpuyardError, match=r"(?s)No provider can give.*403"):
            project.copy(entry(bucket))

        project.credentials["MAD_MINIO"]["PASSWORD"] = SECRET
        bucket.call("DELETE", "set/a")
        with pytest.raises(GpuyardError, match="no file at that path"):
            project.copy(entry(bucket))


@pytest.mark.parametrize("parts", [[], [LARGE[: 5 * MB], LARGE, b"end"]], ids=["whole", "uneven parts"])
def test_a_damaged_byte_is_found_by_the_etag(project, minio, parts):
    bucket = minio.bucket({} if parts else {"set/big": LARGE})
    if parts:
        started = bucket.call("POST", "set/big", {"uploads": ""})[1].decode()
        upload, listed = {"uploadId": re.search("<UploadId>(.*)</UploadId>", started)[1]}, ""
        for number, part in enumerate(parts, 1):
            etag = bucket.call("PUT", "set/big", upload | {"partNumber": str(number)}, body=part)[0]["ETag"]
            listed += f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"
        bucket.call(
            "POST", "set/big", upload, body=f"<CompleteMultipartUpload>{listed}</CompleteMultipartUpload>".encode()
        )
    assert files(project.copy(entry(bucket))) == {"big": b"".join(parts) or LARGE}

    damaged = relay(project, minio, lambda chunk, _: chunk.replace(LARGE[100:108], b"12345678"))
    with damaged, pytest.raises(GpuyardError, match="'set/big' does not match its size and ETag"):
        project.copy(entry(bucket))


def test_runs_at_once_download_once(project, minio):
    bucket = minio.bucket({"set/big": LARGE})
    with relay(project, minio) as requests, ThreadPoolExecutor() as pool:
        runs = [Project(project.root / name, folder=project.folder) for name in "abc"]
        for run in runs:
            run.root.mkdir()
            run.credentials = project.credentials
        (copy,) = set(pool.map(lambda run: run.copy(entry(bucket)), runs))

    assert files(copy) == {"big": LARGE} and requests.count(b"/set/big HTTP") == 1


def test_a_certificate_has_to_be_trusted(project, minio):
    bucket, pem = minio.bucket({"set/a": b"a"}), project.root / "server.pem"
    options = (
        "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=s3 -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(["openssl", "req", *options.split(), "-keyout", f"{pem}.key", "-out", pem], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, f"{pem}.key")

    with relay(project, minio, tls=context):
        with pytest.raises(GpuyardError, match=r"is not trusted.*AWS_CA_BUNDLE"):
            project.copy(entry(bucket))
        project.environ = {"AWS_CA_BUNDLE": str(pem)}
        assert files(project.copy(entry(bucket))) == {"a": b"a"}


def test_aws_follows_a_dead_minio_and_takes_a_session_token_from_the_usual_variables(project, minio):
    bucket, body = minio.bucket({"set/a": b"a"}), b"Action=AssumeRole&Version=2011-06-15"
    form = f"header = 'content-type: application/x-www-form-urlencoded'\nuser = '{KEY}:{SECRET}'".replace("'", '"')
    curl = ["curl", "-sS", "-K-", "--aws-sigv4", "aws:amz:eu-north-1:sts", "-d", body, f"{minio.access.endpoint}/"]
    answer = subprocess.run(curl, input=form, capture_output=True, text=True, check=True).stdout
    names = {"ACCESS_KEY_ID": "AccessKeyId", "SECRET_ACCESS_KEY": "SecretAccessKey", "SESSION_TOKEN": "SessionToken"}
    project.environ = {f"AWS_{name}": re.search(f"<{tag}>(.*?)<", answer)[1] for name, tag in names.items()}
    project.environ["AWS_ENDPOINT_URL"] = minio.access.endpoint
    project.credentials = login(f"http://127.0.0.1:{free_port()}")

    staged = project.stage({"aws": entry(bucket)["minio"]} | entry(bucket))

    assert staged.columns["data_provider_type"] == "aws" and files(staged.mounts[0].source) == {"a": b"a"}
    assert "not from minio" in project.said[0]


def test_only_a_public_bucket_needs_no_keys(project, minio):
    bucket = minio.bucket({"set/a": b"a"})
    project.credentials = {"mad_minio": {"minio_endpoint": minio.access.endpoint}}
    with pytest.raises(GpuyardError, match=r"AccessDenied \(403\) to a request without credentials"):
        project.copy(entry(bucket))
    rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    rule["Resource"] = [f"arn:aws:s3:::{bucket.name}", f"arn:aws:s3:::{bucket.name}/*"]
    bucket.call("PUT", query={"policy": ""}, body=json.dumps({"Version": "2012-10-17", "Statement": [rule]}).encode())

    assert files(project.copy(entry(bucket))) == {"a": b"a"}
    with pytest.raises(GpuyardError, match="there is no file at that path"):
        project.copy(entry(bucket, "misspelt"))
    with pytest.raises(s3.S3Error, match="NoSuchBucket"):
        list(s3.Bucket(replace(minio.access, region="eu-north-1"), "absent").blobs(""))


def test_the_target_may_have_python_39(project, minio):
    python = os.environ.get("GPUYARD_PYTHON39") or installed("python3.9", "python39")
    (project.root / "python3").symlink_to(python)
    project.transport = SimpleNamespace(execute=Before(f"PATH={project.root}:$PATH").execute)

    assert files(project.copy(entry(minio.bucket({"set/a": b"a"}), readwrite=True))) == {"a": b"a"}
