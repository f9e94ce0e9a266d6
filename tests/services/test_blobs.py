"""Blobs on a real Azurite, which Microsoft's own client fills and reads."""

import hashlib
import random
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import retries
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs import service
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs.access import access_for
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import packing

from gpuyard.core.run import Artifact, Blob
from gpuyard.core.secrets.blobs import blob_secrets
from tests.support.azurite import ACCOUNT, KEY, running_azurite
from tests.support.docker_runs import HOLD, Yard, until
from tests.support.engine import busybox_image

URL = f"https://{ACCOUNT}.blob.core.windows.net"
ODD = "a b/é %41+#?&'$x.txt"


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with running_azurite(tmp_path_factory.mktemp("azurite")) as running:
        yield running


@pytest.fixture
def copy(azurite, tmp_path):
    """Runs the program that a node runs, on the folder tmp_path/data."""
    (tmp_path / "blobs.pyz").write_bytes(packing.build("programs.azure_blobs.main"))

    def run(way, name, env):
        command = [sys.executable, "-IS", "-X", "utf8", "blobs.pyz", way, "data", "state", azurite.url, name]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


def test_jobs_share_a_container_without_undoing_each_other(azurite, tmp_path):
    name = azurite.container({"a": b"old a\n", "b": b"old b\n", "gone": b"stays", "good": b"whole"})
    with busybox_image(changes=["USER 4321"]) as image:
        yard = Yard(tmp_path, image)

        def job(job_name, script, container=name, **fields):
            blobs = (Blob(URL, container, "/data"),)
            secrets = blob_secrets(blobs, azurite.environment)
            return yard.job(job_name, script, blobs=blobs, secrets=secrets, as_image_user=True, **fields)

        doomed, made = azurite.container(), (Artifact("made", "/data/a"),)
        look = "cat /data/a /data/b /data/in; ! grep -rs 'A[Z]URE' /.gpuyard* /proc/self/environ"
        record = yard.submit(
            job("slow", f"{HOLD}; echo new a > /data/a; rm /data/gone", outputs=made),
            job("quick", "echo new b > /data/b"),
            job("crash", "echo why > /data/log; printf cu > /data/good; exit 3"),
            job("last", look, after=("slow", "quick"), inputs=(Artifact("made", "/data/in"),)),
            job("absent", "true", "no-such-container"),
            job("lost", f"echo result > /data/r; {HOLD}", doomed),
            yard.job("never", "true", after=("lost",)),
            secrets=azurite.environment,
        )
        try:
            yard.held(record, "lost")
            azurite.service.delete_container(doomed)
            yard.let_go(record, "lost")
            yard.held(record, "slow")
            until(lambda: yard.tasks(record)["quick"].state.ended)
            yard.let_go(record, "slow")
            tasks = yard.finish(record)
        finally:
            yard.close()

    assert (tasks["last"].state, yard.log(record, "last")) == ("succeeded", "new a\nnew b\nnew a\n")
    left = {"gone": b"stays", "good": b"whole", "log": b"why\n"}
    assert azurite.blobs(name) == {"a": b"new a\n", "b": b"new b\n", **left}
    assert Path(re.search(r"'good'.* kept in (.*)\.", yard.log(record, "crash"))[1], "good").read_text() == "cu"
    assert "'gone', will stay" in yard.log(record, "slow")
    assert (tasks["crash"].exit_code, tasks["lost"].state, tasks["never"].state) == (3, "failed", "skipped")
    assert tasks["absent"].state == "failed" and "no such container" in tasks["absent"].reason
    assert Path(tasks["lost"].reason.rpartition("kept in ")[2], "r").read_text() == "result\n"
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


@pytest.mark.slow
def test_a_cancel_ends_a_download(tmp_path):
    with busybox_image() as image, socket.create_server(("127.0.0.1", 0)) as silent:
        yard = Yard(tmp_path, image)
        blob = Blob(f"http://127.0.0.1:{silent.getsockname()[1]}/account", "data", "/data")
        record = yard.submit(yard.job("waits", "echo ran", blobs=(blob,)))
        try:
            until(lambda: "being copied" in yard.tasks(record)["waits"].reason)
            yard.client.cancel(record)
            assert yard.finish(record)["waits"].state == "cancelled" and not yard.log(record, "waits")
        finally:
            yard.close()


def test_odd_names_and_large_files_go_both_ways(azurite, copy, tmp_path):
    name, large = azurite.container({ODD: b"odd", "empty": b"", "a b": b""}), random.Random(1).randbytes(17 << 20)
    key = {"AZURE_STORAGE_ACCOUNT": ACCOUNT, "AZURE_STORAGE_KEY": KEY}

    assert copy("download", name, key).returncode == 0
    (tmp_path / "data" / ODD).write_bytes((tmp_path / "data" / ODD).read_bytes().upper())
    (tmp_path / "data/large").write_bytes(large)
    (tmp_path / "data/nothing").touch()
    (tmp_path / "data/link").symlink_to(tmp_path / "state")
    done = copy("upload", name, key)

    assert done.returncode == 0 and "3 files went" in done.stderr and "'link' is not uploaded" in done.stderr
    assert azurite.blobs(name) == {ODD: b"ODD", "empty": b"", "a b": b"", "large": large, "nothing": b""}
    blob = azurite.service.get_blob_client(name, "large")
    assert len(blob.get_block_list()[0]) == 3
    assert blob.get_blob_properties().content_settings.content_md5 == hashlib.md5(large).digest()


@pytest.mark.parametrize("size", [3, 9 << 20], ids=["in one piece", "in blocks"])
def test_a_failed_stage_does_not_replace_what_another_has_made_since_its_download(azurite, copy, tmp_path, size):
    name, key = azurite.container(), {"AZURE_STORAGE_ACCOUNT": ACCOUNT, "AZURE_STORAGE_KEY": KEY}
    assert copy("download", name, key).returncode == 0
    azurite.service.get_blob_client(name, "in/model").upload_blob(b"whole")
    (tmp_path / "data/in").mkdir()
    for file in ("in/model", "in/new"):
        (tmp_path / "data" / file).write_bytes(bytes(size))

    done = copy("upload-new", name, key)

    assert done.returncode == 0, done.stderr
    assert azurite.blobs(name) == {"in/model": b"whole", "in/new": bytes(size)}
    assert (tmp_path / "state-withheld/in/model").read_bytes() == bytes(size)


def test_each_kind_of_credential_does_what_it_permits(azurite, copy, tmp_path):
    private, public = azurite.container({"a": b"1"}), azurite.container({"p": b"2"}, public_access="container")

    def token(permission):
        return {"AZURE_STORAGE_ACCOUNT": ACCOUNT, "AZURE_STORAGE_SAS_TOKEN": "?" + azurite.sas(private, permission)}

    assert "No credential for that account" in copy("download", private, {}).stderr
    assert copy("download", public, {}).returncode == copy("download", private, token("rl")).returncode == 0
    refused = copy("upload", private, token("rl"))
    assert refused.returncode == 1 and "AZURE_STORAGE_SAS_TOKEN" in refused.stderr and "sig=" not in refused.stderr
    assert copy("upload", private, token("rlw")).returncode == 0
    assert azurite.blobs(private) == {"a": b"1", "p": b"2"}


def test_a_listing_has_all_pages_and_a_wrong_md5_is_noticed(azurite, tmp_path, monkeypatch):
    from azure.storage.blob import ContentSettings

    monkeypatch.setattr(service, "_PAGE", 2)
    monkeypatch.setattr(retries, "FIRST_PAUSE_S", 0)
    name = azurite.container({f"n {number}": b"x" for number in range(5)})
    azurite.service.get_blob_client(name, "n 0").set_http_headers(ContentSettings(content_md5=bytearray(b"1" * 16)))
    container = service.Container(access_for(URL, azurite.environment), name)

    assert [blob.name for blob in container.blobs()] == [f"n {number}" for number in range(5)]
    with pytest.raises(GpuyardError, match="MD5"):
        container.download("n 0", tmp_path / "file")
