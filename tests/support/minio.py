"""A real MinIO on loopback. `scripts/set-up minio` installs it.

with running_minio(tmp_path) as minio:
    bucket = minio.bucket({"set/a.txt": b"text"})
"""

import contextlib
import os
import shutil
import socket
import subprocess
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets.s3 import Access, Bucket, S3Error

KEY = "planted-access-key"
SECRET = "planted/S3+secret-91d2"


def installed(program, prefix, need="minio"):
    """Return a program that set-up has put in .venv/PREFIX, or else skip the test, or fail it in CI."""
    found = shutil.which(program, path=Path(__file__).parents[2] / ".venv" / prefix / "bin") or shutil.which(program)
    if not found:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs {program}: run scripts/set-up {need}")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.02)


@dataclass(frozen=True)
class Minio:
    port: int
    address: str = "127.0.0.1"

    @property
    def access(self):
        return Access(f"http://{self.address}:{self.port}", key=KEY, secret=SECRET)

    def bucket(self, objects):
        """Return a client of a new bucket, with its `name`."""
        name = f"b-{uuid.uuid4().hex[:12]}"
        bucket = Bucket(self.access, name)
        bucket.name = name
        bucket.call("PUT")
        for key, content in objects.items():
            bucket.call("PUT", key, body=content)
        return bucket


@contextlib.contextmanager
def running_minio(folder, region="", address="127.0.0.1"):
    """Pods cannot reach loopback, so for them `address` is this machine's on the tests' own network."""
    minio = Minio(free_port(), address)
    settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_SITE_REGION": region, "HOME": str(folder)}
    # Without CI it refuses a folder on the root disk.
    settings |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "CI": "true", "PATH": os.defpath}
    command = [installed("minio", "minio"), "server", folder / "store", "--address", f"{address}:{minio.port}"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, env=settings, stdout=log, stderr=log) as server:

        def answers():
            assert server.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(S3Error):
                return minio.bucket({})

        try:
            wait_for(answers)
            yield minio
        finally:
            server.kill()
