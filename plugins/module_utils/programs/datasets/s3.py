"""A client of S3 and of servers like it. It speaks only to the endpoint that it is given, or to AWS's own."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import hmac
import http.client
import re
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus, urlsplit
from xml.etree import ElementTree

from ...common import retries
from ...common.errors import GpuyardError
from ...common.tls import client_context

# S3 asks its clients to slow down while it spreads a busy prefix over more servers, which takes a while.
_TRIES_WHEN_BUSY = 11
_BUSY = (429, 503)
_CONNECT_S, _READ_S = 10, 60
_TRANSIENT_CODES = ("RequestTimeout", "InternalError", "ServiceUnavailable")
_REGION = re.compile(r"[\w-]+", re.ASCII)


class S3Error(GpuyardError):
    """`status` is 0 where the server gave no usable answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class S3Down(S3Error):
    """No connection could be made, or it broke."""


class _ErrorInBody(Exception):
    """A response whose status is good and whose body holds an error. The arguments are those two."""


@dataclass(frozen=True)
class Access:
    """Where and as whom to connect. An empty endpoint means AWS, and an empty key an anonymous request."""

    endpoint: str = ""
    region: str = ""
    key: str = field(default="", repr=False)
    secret: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    ca_bundle: str = ""


class Blob(NamedTuple):
    key: str
    size: int
    etag: str


def authorization(access: Access, region: str, method: str, target: str, headers: Mapping[str, str]) -> str:
    """Signature Version 4. `target` is the path and sorted query as they are sent; `headers` are in lower case."""
    path, _, query = target.partition("?")
    names = sorted(headers)
    lines = [f"{name}:{' '.join(headers[name].split())}" for name in names]
    canonical = "\n".join([method, path, query, *lines, "", ";".join(names), headers["x-amz-content-sha256"]])
    scope = [headers["x-amz-date"][:8], region, "s3", "aws4_request"]
    text = f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{'/'.join(scope)}\n{_sha256(canonical.encode())}"
    signature = f"AWS4{access.secret}".encode()
    for part in (*scope, text):
        signature = hmac.digest(signature, part.encode(), "sha256")
    return (
        f"AWS4-HMAC-SHA256 Credential={access.key}/{'/'.join(scope)}, "
        f"SignedHeaders={';'.join(names)}, Signature={signature.hex()}"
    )


def address(endpoint: str, region: str, bucket: str) -> tuple[bool, str, str]:
    """Return whether to use TLS, the host with its port, and what precedes a key in the path."""
    if not endpoint:
        host = f"s3.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")
        # AWS's certificate covers one label, so a name with a dot goes in the path.
        return (True, f"{bucket}.{host}", "") if re.fullmatch(r"[a-z0-9-]+", bucket) else (True, host, f"/{bucket}")
    with contextlib.suppress(ValueError):
        url = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
        if url.scheme in ("http", "https") and url.port != 0 and re.fullmatch(r"[\w.:\[\]-]+", url.netloc, re.ASCII):
            return url.scheme == "https", url.netloc, f"{quote(url.path.rstrip('/'))}/{bucket}"
    raise S3Error("the endpoint has to be https://HOST[:PORT] or http://HOST[:PORT], without a user or password")


class Bucket:
    """A client of one bucket. Threads may share it, and each gets a connection of its own."""

    def __init__(self, access: Access, name: str, keys: Callable[[], tuple[str, str, str]] | None = None) -> None:
        """`keys` gives the key, secret and token for each request, where those expire and are renewed."""
        self._keys = keys or (lambda: (access.key, access.secret, access.token))
        self._access, self._name, self._region = access, name, access.region or "us-east-1"
        self._own = threading.local()
        if not _REGION.fullmatch(self._region):
            raise S3Error("the region has to be a name such as us-east-1")
        if not re.fullmatch(r"[ -~]*", access.key + access.token):
            raise S3Error("the access key or the session token has a character that none can have")

    def blobs(self, prefix: str, page: int = 1000) -> Iterator[Blob]:
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix, "max-keys": str(page)}
        while True:
            listing = _xml(self.call("GET", query=query)[1])
            if not listing.tag.endswith("ListBucketResult"):
                raise S3Error("the server's answer is not a list of objects. Is the endpoint that of its S3 API?")
            for item in listing.findall("{*}Contents"):
                key, size = item.findtext("{*}Key", ""), item.findtext("{*}Size", "")
                if not size.isdecimal():
                    raise S3Error(f"the server lists {key!r} without a size")
                if listing.findtext("{*}EncodingType") == "url":
                    key = unquote_plus(key, errors="surrogateescape")
                yield Blob(key, int(size), item.findtext("{*}ETag", "").strip('"'))
            if listing.findtext("{*}IsTruncated") != "true":
                return
            token = listing.findtext("{*}NextContinuationToken", "")
            if token in ("", query.get("continuation-token")):
                raise S3Error("the server cut the list of objects short, and gave no way to go on")
            query["continuation-token"] = token

    def call(
        self,
        method: str,
        key: str = "",
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
    ) -> tuple[http.client.HTTPMessage, bytes]:
        """Make a request whose answer fits in memory."""
        for _ in retries.attempts():
            response = self.open(method, key, query, headers, body)
            try:
                return response.headers, response.read()
            except (OSError, http.client.HTTPException):
                self.hang_up()
        raise S3Error("the server's answer broke off again and again")

    def open(
        self,
        method: str,
        key: str = "",
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
    ) -> http.client.HTTPResponse:
        """Read the answer to its end, or else call `hang_up`. A fault that may pass is tried again."""
        return self._retrying(lambda region: self._send(region, method, key, query or {}, headers or {}, body))

    def join_parts(self, key: str, upload: Mapping[str, str], listing: bytes) -> None:
        """Complete an upload in parts. S3 sends the status 200 before it starts, so an error is only in the body."""

        def send(region: str) -> http.client.HTTPResponse:
            response = self._send(region, "POST", key, upload, {}, listing)
            if response.status < 300:
                details = _xml(response.read().strip())
                if not details.tag.endswith("CompleteMultipartUploadResult"):
                    raise _ErrorInBody(response, details)
            return response

        self._retrying(send)

    def _retrying(self, send: Callable[[str], http.client.HTTPResponse]) -> http.client.HTTPResponse:
        """Call `send` with the region until it succeeds, following the bucket to the region that the server names."""
        attempt, tries = 0, retries.TRIES
        failure: S3Error
        while attempt < tries:
            retries.pause(attempt)
            attempt += 1
            region = self._region
            host = address(self._access.endpoint, region, self._name)[1]
            try:
                response = send(region)
                if response.status < 300:
                    return response
                details = _xml(response.read())
            except _ErrorInBody as late_error:
                response, details = late_error.args
            except ssl.SSLCertVerificationError as error:
                self.hang_up()
                advice = "Name its authority's certificate in AWS_CA_BUNDLE"
                raise S3Error(f"the certificate of {host} is not trusted ({error.verify_message}). {advice}") from None
            except (OSError, http.client.HTTPException) as error:
                self.hang_up()
                failure = S3Down(f"no answer from {host} ({getattr(error, 'strerror', None) or type(error).__name__})")
                continue
            # The rest of the server's message may repeat the key and the token.
            code = re.sub(r"\W", "", details.findtext("{*}Code", ""))[:60] or "HTTP"
            who = "" if response.status != 403 or self._keys()[0] else " to a request without credentials"
            failure = S3Error(f"{host} answers {code} ({response.status}){who}", response.status)
            home = response.getheader("x-amz-bucket-region") or details.findtext("{*}Region", "")
            if home != region and _REGION.fullmatch(home):
                self._region = home
            elif response.status in _BUSY or code == "SlowDown":
                tries = _TRIES_WHEN_BUSY
            elif not retries.is_transient(response.status) and code not in _TRANSIENT_CODES:
                break
        raise failure

    def hang_up(self) -> None:
        if getattr(self._own, "host", None):
            self._own.connection.close()
        self._own.host = None

    def _send(
        self, region: str, method: str, key: str, query: Mapping[str, str], more: Mapping[str, str], body: bytes
    ) -> http.client.HTTPResponse:
        secure, host, target = address(self._access.endpoint, region, self._name)
        if key or not target:
            target += "/" + quote(key, errors="surrogateescape")
        if query:
            pairs = (f"{name}={quote(query[name], safe='', errors='surrogateescape')}" for name in sorted(query))
            target += "?" + "&".join(pairs)
        headers = {"host": host, **{name.lower(): value for name, value in more.items()}}
        access_key, secret, token = self._keys()
        if access_key:
            headers["x-amz-date"] = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            headers["x-amz-content-sha256"] = _sha256(body)
            if token:
                headers["x-amz-security-token"] = token
            signer = Access(key=access_key, secret=secret)
            headers["authorization"] = authorization(signer, region, method, target, headers)
        if getattr(self._own, "host", None) != host:
            self.hang_up()
            self._own.connection, self._own.host = self._connection(secure, host), host
        connection: http.client.HTTPConnection = self._own.connection
        if connection.sock is None:
            connection.connect()
        connection.sock.settimeout(_READ_S)
        connection.request(method, target, body or None, headers)
        return connection.getresponse()

    def _connection(self, secure: bool, host: str) -> http.client.HTTPConnection:
        if not secure:
            return http.client.HTTPConnection(host, timeout=_CONNECT_S)
        try:
            context = client_context(self._access.ca_bundle or None)
        except OSError:
            raise S3Error(f"{self._access.ca_bundle} is not a file of certificates on the target") from None
        proxy = urllib.request.getproxies().get("https")
        if not proxy or host.partition(":")[0] in ("localhost", "127.0.0.1") or urllib.request.proxy_bypass(host):
            return http.client.HTTPSConnection(host, timeout=_CONNECT_S, context=context)
        user, _, place = urlsplit(proxy if "://" in proxy else f"//{proxy}").netloc.rpartition("@")
        connection = http.client.HTTPSConnection(place, timeout=_CONNECT_S, context=context)
        basic = {"Proxy-Authorization": "Basic " + base64.b64encode(unquote(user).encode()).decode()}
        connection.set_tunnel(host, headers=basic if user else None)
        return connection


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _xml(data: bytes) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(data)
    except ElementTree.ParseError:
        return ElementTree.Element("none")
