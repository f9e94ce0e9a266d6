"""Logging in with the real client, to one server that stands in for the cluster and its identity provider."""

import base64
import errno
import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest
import urllib3
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.kubernetes.api import connect
from gpuyard.core.run import Target
from tests.support.kube_https import serving_json


def token(seconds):
    claims = json.dumps({"exp": int(time.time()) + seconds}).encode()
    return f"head.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.signature"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """As with Dex, a refresh token works once."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = SimpleNamespace(refresh="first", login=token(3600), path=tmp_path / "config")

    def answer(request, body):
        if request.path.endswith("openid-configuration"):
            return 200, {"token_endpoint": f"{url}/token"}
        if request.path != "/token":
            return (200, {}) if request.headers["authorization"] == f"Bearer {site.login}" else (401, {})
        if parse_qs(body)["refresh_token"] != [site.refresh]:
            return 400, {"error": "invalid_grant"}
        site.refresh += "-next"
        return 200, {"access_token": "a", "id_token": site.login, "refresh_token": site.refresh}

    with serving_json(tmp_path, answer) as url:
        authority = str(tmp_path / "ca.pem")
        oidc = {"client-id": "c", "client-secret": "s", "idp-issuer-url": url, "idp-certificate-authority": authority}
        oidc |= {"id-token": token(-3600), "refresh-token": site.refresh}
        site.content = {
            "clusters": [{"name": "c", "cluster": {"server": url, "certificate-authority": "ca.pem"}}],
            "users": [{"name": "u", "user": {"auth-provider": {"name": "oidc", "config": oidc}}}],
            "contexts": [{"name": "a", "context": {"cluster": "c", "user": "u"}}],
        }
        site.oidc, site.target = oidc, Target("k8s", kubeconfig=str(tmp_path / "link"), kube_context="a")
        site.path.write_text(yaml.safe_dump(site.content))
        site.path.chmod(0o600)
        (tmp_path / "link").symlink_to(site.path)
        yield site


@pytest.fixture(autouse=True)
def lenient_provider(monkeypatch):
    """The client library makes its own connections to an identity provider, whichever Python this is."""
    monkeypatch.setattr(urllib3.util.ssl_, "VERIFY_X509_STRICT", 0, raising=False)


def test_a_renewed_login_is_saved_for_kubectl_and_other_clients(site):
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: connect(site.target).get("pods", "a"), range(3)))

    site.oidc |= {"id-token": site.login, "refresh-token": "first-next"}
    assert answers == [{}] * 3
    assert yaml.safe_load(site.path.read_text()) == site.content
    assert site.path.stat().st_mode & 0o777 == 0o600


def test_a_token_is_not_spent_where_its_successor_cannot_be_saved(site, monkeypatch):
    def read_only(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(atomic, "writing", read_only)

    with pytest.raises(GpuyardError, match=r"cannot be saved in .*Read-only"):
        connect(site.target)
    assert site.refresh == "first"


def test_an_older_authority_is_trusted_under_the_defaults_of_python_313_and_no_other_is(site, monkeypatch, tmp_path):
    def strict(make):
        def made(**options):
            context = make(**options)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            return context

        return made

    monkeypatch.setattr(ssl, "create_default_context", strict(ssl.create_default_context))
    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", strict(urllib3.util.create_urllib3_context))
    site.oidc["id-token"] = site.login
    site.path.write_text(text := yaml.safe_dump(site.content))

    assert connect(site.target).get("pods", "a") == {}

    (tmp_path / "other").mkdir()
    with serving_json(tmp_path / "other", None):
        (tmp_path / "other/config").write_text(text)
        with pytest.raises(GpuyardError, match="certificate verify failed"):
            connect(Target("k8s", kubeconfig=str(tmp_path / "other/config"), kube_context="a")).get("pods", "a")
