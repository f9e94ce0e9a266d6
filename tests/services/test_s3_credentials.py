"""The ways to give credentials for S3 on the user's machine, against a real MinIO, which also serves as STS."""

import json
import sys
from datetime import UTC, datetime, timedelta

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.buckets import Unreachable, open_store, read
from tests.support.minio import KEY, SECRET, free_port, running_minio

KEYS = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
ROLE = "role_arn = arn:aws:iam::123456789012:role/backup\nsource_profile = base\n"


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def store_with(minio, tmp_path, monkeypatch):
    def opened(profile, base=KEYS):
        (tmp_path / "config").write_text(f"[profile work]\nregion = us-east-1\n{profile}\n[profile base]\n{base}")
        return open_store(f"s3://{minio.bucket({'a': b'text'}).name}")

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.access.endpoint)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return opened


def test_a_profile_with_keys_works_with_and_without_the_extra(store_with, monkeypatch):
    assert read(store_with(KEYS), "a") == b"text"

    monkeypatch.setitem(sys.modules, "botocore", None)
    assert read(store_with(KEYS), "a") == b"text"
    with pytest.raises(GpuyardError, match=r"without credentials.*gpuyard\[s3\]"):
        store_with(ROLE).list()


def test_a_role_is_assumed(store_with):
    store = store_with(ROLE)
    store.put("b", b"more")

    assert store.list() == {"a": 4, "b": 4}


def test_keys_from_a_program_are_renewed_before_they_expire(store_with, tmp_path):
    def issue(secret):
        soon = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        keys = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": secret, "Expiration": soon}
        (tmp_path / "keys").write_text(json.dumps(keys))

    issue("no longer valid")
    store = store_with(f"credential_process = cat {tmp_path}/keys")
    with pytest.raises(GpuyardError, match="SignatureDoesNotMatch"):
        store.list()
    issue(SECRET)

    assert read(store, "a") == b"text"


@pytest.mark.parametrize(
    ("profile", "base"),
    [
        ("credential_process = false", ""),
        ("credential_process = /no/such/program", ""),
        ("credential_process = echo nonsense", ""),
        ("credential_process = echo []", ""),
        (ROLE, ""),
        (ROLE, KEYS.replace(SECRET, f"{SECRET}x")),
    ],
)
def test_credentials_that_cannot_be_had_are_a_message_and_never_an_anonymous_request(store_with, profile, base):
    with pytest.raises(GpuyardError, match="AWS's credentials could not be had") as raised:
        store_with(profile, base).list()

    assert SECRET not in str(raised.value) and not isinstance(raised.value, Unreachable)


def test_an_sts_that_is_down_is_trouble_that_may_pass(store_with, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")

    with pytest.raises(Unreachable, match="could not be fetched"):
        store_with(ROLE).list()
