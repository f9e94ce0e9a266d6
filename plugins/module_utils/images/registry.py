"""Just enough of the registry protocol to learn a digest and a size, whichever tool then does the download."""

from __future__ import annotations

import functools
import http.client
import json
import os
import re
import ssl
import urllib.error
import urllib.parse
import urllib.request
from email.message import Message
from pathlib import Path
from typing import NamedTuple

from ..common import retries
from ..common.errors import GpuyardError
from ..common.tls import client_context
from .credentials import PASSWORD_VARIABLE, USER_VARIABLE, Credentials
from .manifests import MALFORMED, SIZE_LIMIT, digest_of
from .reference import DIGEST, Reference

_ACCEPT = (
    "application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"
)
# Where skopeo looks too.
_CERTIFICATES = ("~/.config/containers/certs.d", "/etc/containers/certs.d", "/etc/docker/certs.d")
_TIMEOUT = 30


class _Response(NamedTuple):
    status: int
    headers: Message
    body: bytes


class Registry:
    """One repository in a registry. HTTPS is tried first; `plain_http` tells afterwards whether HTTP was used."""

    def __init__(self, reference: Reference, credentials: Credentials | None, allow_http: bool) -> None:
        self.plain_http = False
        self.login_host = reference.registry.partition(":")[0]
        self._reference = reference
        self._credentials = credentials
        self._loopback = bool(re.fullmatch(r"(localhost|127(\.[0-9]+){3})(:[0-9]+)?", reference.registry))
        self._allow_http = allow_http or self._loopback
        self._authorization = ""

    def digest_of_tag(self) -> str:
        # Docker Hub counts a GET as a pull, and a HEAD not.
        path = f"manifests/{self._reference.tag}"
        digest = self._ask("HEAD", path).headers.get("Docker-Content-Digest", "")
        return digest if DIGEST.fullmatch(digest) else digest_of(self._ask("GET", path).body)

    def manifest(self, digest: str) -> bytes:
        return self._verified("manifests", digest)

    def blob(self, digest: str) -> bytes:
        return self._verified("blobs", digest)

    def _verified(self, kind: str, digest: str) -> bytes:
        body = self._ask("GET", f"{kind}/{digest}").body
        if digest_of(body) != digest:
            raise GpuyardError(
                f"{self._reference}: what the registry sent for {digest} has another checksum. "
                "The image is damaged or in Docker's old schema 1, or a proxy has changed it."
            )
        return body

    def _ask(self, method: str, path: str) -> _Response:
        response = self._send_to_registry(method, path)
        if response.status == 401 and self._log_in(response.headers.get("WWW-Authenticate", "")):
            response = self._send_to_registry(method, path)
        if response.status == 405 and method == "HEAD":
            return self._ask("GET", path)
        if response.status != 200:
            raise self._refusal(response.status)
        return response

    def _send_to_registry(self, method: str, path: str) -> _Response:
        place = f"{self._reference.registry}/v2/{self._reference.name}/{path}"
        try:
            return self._send(method, f"{'http' if self.plain_http else 'https'}://{place}", self._authorization)
        except OSError as error:
            if self.plain_http or not self._allow_http or isinstance(error, ssl.SSLCertVerificationError):
                raise self._unreachable(self._reference.registry, error) from None
        self.plain_http = True
        return self._send_to_registry(method, path)

    def _log_in(self, challenge: str) -> bool:
        basic = f"Basic {self._credentials.basic}" if self._credentials else ""
        if not challenge.lower().startswith("bearer"):
            self._authorization = basic
            return bool(basic)
        fields = {key.lower(): value for key, value in re.findall(r'(\w+)="([^"]*)"', challenge)}
        realm = fields.get("realm", "")
        if not realm.startswith(("https://", "http://") if self.plain_http else "https://"):
            raise GpuyardError(f"{self._reference.registry} asks for a login at an address that is not HTTPS.")
        query = {"service": fields.get("service", ""), "scope": f"repository:{self._reference.name}:pull"}
        try:
            response = self._send("GET", realm + ("&" if "?" in realm else "?") + urllib.parse.urlencode(query), basic)
        except OSError as error:
            raise self._unreachable(f"the login server of {self._reference.registry}", error) from None
        if response.status != 200:
            raise self._refusal(response.status)
        try:
            grant = json.loads(response.body)
            token = grant.get("token") or grant["access_token"]
            if not re.fullmatch("[!-~]+", token):
                raise ValueError("not a token")
        except MALFORMED:
            raise GpuyardError(f"The login server of {self._reference.registry} gave no token. Try again.") from None
        self._authorization = f"Bearer {token}"
        self.login_host = urllib.parse.urlsplit(realm).hostname or self.login_host
        return True

    def _send(self, method: str, url: str, authorization: str) -> _Response:
        send = functools.partial(self._send_once, method, url, authorization)
        return retries.repeated(send, lambda response: retries.is_transient(response.status))

    def _send_once(self, method: str, url: str, authorization: str) -> _Response:
        try:
            request = urllib.request.Request(url, method=method, headers={"Accept": _ACCEPT, "User-Agent": "gpuyard"})
            if authorization:
                # Blobs are often a redirect to someone else's storage, which must not get the password.
                request.add_unredirected_header("Authorization", authorization)
            with self._opener.open(request, timeout=_TIMEOUT) as response:
                return _Response(response.status, response.headers, response.read(SIZE_LIMIT))
        except urllib.error.HTTPError as error:
            error.close()
            return _Response(error.code, error.headers, b"")
        except urllib.error.URLError as error:
            raise (error.reason if isinstance(error.reason, OSError) else OSError(error.reason)) from None
        except (http.client.HTTPException, ValueError):
            raise OSError("the answer is not valid HTTP") from None

    @functools.cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        context = client_context()
        for folder in _CERTIFICATES:
            own = os.path.join(os.path.expanduser(folder), self._reference.registry)
            for certificate in Path(own).glob("*.crt") if os.access(own, os.R_OK) else ():
                context.load_verify_locations(certificate)
        proxies = urllib.request.ProxyHandler({} if self._loopback else None)
        return urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=context))

    def _unreachable(self, server: str, error: OSError) -> GpuyardError:
        registry = self._reference.registry
        advice = "Check the name, the network and https_proxy. To work offline, use the path of an imported file."
        if isinstance(error, ssl.SSLCertVerificationError):
            advice = f"If it has its own authority, put that certificate in {_CERTIFICATES[0]}/{registry}/ca.crt."
        elif isinstance(error, (ssl.SSLError, ConnectionRefusedError)) and not self._allow_http:
            advice = f"If it speaks plain HTTP, allow that: --plain-http, or GPUYARD_REGISTRY_PLAIN_HTTP={registry}."
        return GpuyardError(f"{self._reference}: could not reach {server}: {error.strerror or error}. {advice}")

    def _refusal(self, status: int) -> GpuyardError:
        if status in (401, 403) and self._credentials:
            origin = f" (from {self._credentials.origin})" if self._credentials.origin else ""
            problem = f'refused the user "{self._credentials.user}"{origin}. Check the password and the image\'s name.'
        elif status in (401, 403):
            problem = (
                "wants a login, or has no such image. Check the name, "
                f"and set {USER_VARIABLE} and {PASSWORD_VARIABLE} or use `docker login`."
            )
        elif status == 404:
            problem = "has no such image. Check the name and the tag."
        elif status == 429:
            problem = "has had too many requests. Log in for a higher limit, or try later."
        else:
            problem = "could not answer. Try again later."
        return GpuyardError(f"{self._reference}: the registry (HTTP {status}) {problem}")
