import base64
import json
import os

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.credentials import Credentials, find_credentials
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import parse_reference


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "DOCKER_CONFIG", "ENROOT_CONFIG_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("GPUYARD_REGISTRY_USER", "GPUYARD_REGISTRY_PASSWORD", "REGISTRY_AUTH_FILE"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def find(uri):
    return find_credentials(parse_reference(uri))


def docker_login(home, server, login):
    (home / "config.json").write_text(json.dumps({"auths": {server: {"auth": base64.b64encode(login).decode()}}}))


def test_the_environment_comes_before_enroot_and_enroot_before_docker(home, monkeypatch):
    assert find("r.io:5000/a") is None
    docker_login(home, "r.io:5000", b"docker:pass:word")
    assert find("r.io:5000/a") == Credentials("docker", "pass:word")
    (home / ".credentials").write_bytes(b"\xef\xbb\xbfmachine r.io login enroot password two \r\n")
    assert find("r.io:5000/a") == Credentials("enroot", "two")
    assert find("docker://docker@r.io:5000#a").user == "docker"
    assert find("other.io/a") is None
    monkeypatch.setenv("GPUYARD_REGISTRY_PASSWORD", "three")
    assert find("docker://me@r.io:5000#a") == Credentials("me", "three")
    assert find("nvcr.io/a").user == "$oauthtoken"
    assert "three" not in repr(find("nvcr.io/a"))


def test_docker_hub_is_found_under_dockers_name_for_it(home):
    docker_login(home, "https://index.docker.io/v1/", b"me:word")

    assert find("ubuntu") == Credentials("me", "word")


def test_enroots_shell_text_runs_only_for_its_own_registry(home):
    lines = f"machine a.io login $oauthtoken password $(echo fresh)\nmachine b.io login b password $(: > {home}/ran)\n"
    (home / ".credentials").write_text(lines)

    assert find("a.io/a") == Credentials("$oauthtoken", "fresh")
    assert not (home / "ran").exists()


def test_a_credential_helper_is_asked(home, monkeypatch):
    (home / "config.json").write_text('{"credHelpers": {"r.io": "test"}}')
    (home / "docker-credential-test").write_text('#!/bin/sh\nprintf \'{"Username": "%s", "Secret": "s"}\' "$(cat)"')
    (home / "docker-credential-test").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}:{os.environ['PATH']}")

    assert find("r.io/a") == Credentials("r.io", "s")


def test_half_a_login_and_a_broken_file_are_explained(home, monkeypatch):
    with pytest.raises(GpuyardError, match='no password for the user "me"'):
        find("docker://me@r.io#a")
    (home / "config.json").write_text('{"auths": hunter2')
    with pytest.raises(GpuyardError, match=r"config\.json is not as"):
        find("r.io/a")
    monkeypatch.setenv("GPUYARD_REGISTRY_PASSWORD", "word")
    with pytest.raises(GpuyardError, match="but no user"):
        find("r.io/a")
