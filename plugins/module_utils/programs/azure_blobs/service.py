"""The calls to one container of Azure Blob Storage. A failure that may pass is tried again."""

from __future__ import annotations

import base64
import email.utils
import hashlib
import hmac
import http.client
import mimetypes
import os
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote, urlencode, urlsplit
from xml.etree import ElementTree

from ...common import retries
from ...common.errors import GpuyardError
from ...common.tls import client_context
from .access import Access, is_private

_VERSION = "2021-08-06"
_BLOCK = 8 << 20
_MOST_BLOCKS = 50_000
_PAGE = 5000
_TIMEOUT_S = 120
_TRIES = 7
_Result = TypeVar("_Result")


class Refused(GpuyardError):
    def __init__(self, status: int, code: str) -> None:
        super().__init__(f"the service answered {status} {code}".rstrip())
        self.status, self.code = status, code


class _Damaged(GpuyardError):
    """A download arrived cut short or changed, so another try may succeed."""


@dataclass(frozen=True)
class Listed:
    name: str
    size: int
    is_folder: bool


class Container:
    def __init__(self, access: Access, name: str, timeout_s: float | None = None) -> None:
        """With `timeout_s`, a listing waits that long for an answer, and tries twice."""
        self._access, self._name, self._timeout_s = access, name, timeout_s
        # The ETags of the blobs that it has listed, and of those that it has uploaded.
        self.listed: dict[str, str] = {}
        self.uploaded: dict[str, str] = {}
        # With no handler for redirects, which would take a signature or token to another host.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler(context=client_context()))
        if not is_private(urlsplit(access.endpoint).hostname or ""):
            self._opener.add_handler(urllib.request.ProxyHandler())

    def blobs(self) -> Iterator[Listed]:
        query = {"restype": "container", "comp": "list", "include": "metadata", "maxresults": str(_PAGE)}

        def page() -> ElementTree.Element:
            with self._open("GET", "", query) as response:
                return ElementTree.fromstring(response.read())

        while True:
            listing = _retrying(page, 2 if self._timeout_s else _TRIES)
            if listing.tag != "EnumerationResults":
                raise GpuyardError("what answers there is not Blob Storage")
            for blob in listing.iterfind("Blobs/Blob"):
                name = blob.findtext("Name", "")
                name = unquote(name) if blob.find("Name[@Encoded='true']") is not None else name
                marked = any(
                    tag.tag.lower() == "hdi_isfolder" and tag.text == "true" for tag in blob.iterfind("Metadata/*")
                )
                size = int(blob.findtext("Properties/Content-Length") or 0)
                if not (is_folder := not size and (marked or name.endswith("/"))):
                    self.listed[name] = blob.findtext("Properties/Etag", "").strip('"')
                yield Listed(name, size, is_folder)
            if not (marker := listing.findtext("NextMarker")):
                return
            query["marker"] = marker

    def download(self, name: str, path: Path) -> str:
        """Return the file's `fingerprint`."""

        def attempt() -> str:
            md5, sha = hashlib.md5(usedforsecurity=False), hashlib.sha256()
            with self._open("GET", name) as response:
                try:
                    with path.open("wb") as file:
                        for chunk in _chunks(response):
                            md5.update(chunk)
                            sha.update(chunk)
                            file.write(chunk)
                except OSError as error:
                    raise GpuyardError(f"writing it failed: {error.strerror}") from None
                if response.length:
                    raise _Damaged("it broke off")
                if response.headers.get("Content-MD5") not in (None, "", _text(md5.digest())):
                    raise _Damaged("its content does not have the MD5 that is stored with it")
            return sha.hexdigest()

        return _retrying(attempt)

    def upload(self, name: str, path: Path, replace: bool = True) -> None:
        """Upload a file, all at once or not at all. Without `replace`, the service refuses a name that exists."""
        kind = {"x-ms-blob-content-type": mimetypes.guess_type(path.name)[0] or "application/octet-stream"}
        kind |= {} if replace else {"if-none-match": "*"}
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= _BLOCK:
                self.put(name, {}, file.read(), {**kind, "x-ms-blob-type": "BlockBlob"})
                return
            # Two who upload one blob must not commit each other's blocks.
            ours, blocks, whole = os.urandom(12), list[str](), hashlib.md5(usedforsecurity=False)
            while chunk := file.read(max(_BLOCK, -(-size // _MOST_BLOCKS))):
                whole.update(chunk)
                blocks.append(_text(ours + b"%06d" % len(blocks)))
                self.put(name, {"comp": "block", "blockid": blocks[-1]}, chunk, {})
        listing = "<BlockList>" + "".join(f"<Latest>{block}</Latest>" for block in blocks) + "</BlockList>"
        body = f'<?xml version="1.0" encoding="utf-8"?>{listing}'.encode()
        self.put(name, {"comp": "blocklist"}, body, {**kind, "x-ms-blob-content-md5": _text(whole.digest())})

    def put(self, name: str, query: Mapping[str, str], body: bytes, headers: Mapping[str, str]) -> None:
        checked = {"content-md5": _text(hashlib.md5(body, usedforsecurity=False).digest()), **headers}
        checked |= {"content-type": "application/octet-stream", "content-length": str(len(body))}
        with _retrying(lambda: self._open("PUT", name, query, body, checked)) as response:
            if query.get("comp") != "block":
                self.uploaded[name] = response.headers.get("ETag", "").strip('"')

    def _open(
        self,
        method: str,
        name: str,
        query: Mapping[str, str] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> http.client.HTTPResponse:
        access, query = self._access, query or {}
        url = f"{access.endpoint}/{quote(self._name, safe='$')}{'/' * bool(name)}{quote(name)}"
        sent = {**(headers or {}), "x-ms-version": _VERSION, "x-ms-date": email.utils.formatdate(usegmt=True)}
        if access.key:
            sent["authorization"] = _shared_key(access, method, urlsplit(url).path, query, sent)
        if query_string := "&".join(filter(None, [urlencode(query, quote_via=quote), access.sas])):
            url += f"?{query_string}"
        request = urllib.request.Request(url, body, sent, method=method)
        response: http.client.HTTPResponse = self._opener.open(request, timeout=self._timeout_s or _TIMEOUT_S)
        if response.status not in (200, 201):
            with response:
                # Only the code, since the message may repeat the request.
                found = re.search(rb"<Code>(\w+)</Code>", response.read(4096))
                code = response.headers.get("x-ms-error-code") or (found[1].decode() if found else "")
            raise Refused(response.status, re.sub(r"\W", "", code)[:80])
        return response


def _chunks(response: http.client.HTTPResponse) -> Iterator[bytes]:
    """Yield a download. A failure of the network becomes _Damaged, so that it is not taken for the disk's."""
    try:
        while chunk := response.read(1 << 20):
            yield chunk
    except OSError as error:
        raise _Damaged(str(error)) from None


def fingerprint(path: Path) -> str:
    sha = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            sha.update(chunk)
    return sha.hexdigest()


def _shared_key(access: Access, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]) -> str:
    length = headers.get("content-length", "0")
    lines = [method, "", "", "" if length == "0" else length, headers.get("content-md5", "")]
    lines += [headers.get("content-type", ""), "", "", "", headers.get("if-none-match", ""), "", ""]
    lines += [f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("x-ms-")]
    lines += [f"/{access.account}{path}", *(f"{name}:{query[name]}" for name in sorted(query))]
    signature = hmac.digest(base64.b64decode(access.key), "\n".join(lines).encode(), "sha256")
    return f"SharedKey {access.account}:{_text(signature)}"


def _retrying(action: Callable[[], _Result], tries: int = _TRIES) -> _Result:
    for _ in retries.attempts(tries):
        try:
            return action()
        except Refused as error:
            if not retries.is_transient(error.status) and error.code != "Md5Mismatch":
                raise
            failure = str(error)
        except urllib.error.URLError as error:
            failure = str(error.reason)
            if isinstance(error.reason, ssl.SSLCertVerificationError):
                raise GpuyardError(f"{failure}. SSL_CERT_FILE names other authorities") from None
        except (_Damaged, OSError, ElementTree.ParseError) as error:
            failure = str(error)
        except http.client.HTTPException as error:
            # The exception's text may hold the URL, and so the token.
            failure = f"the answer was broken ({type(error).__name__})"
    raise GpuyardError(f"{failure}, in each of {tries} tries")


def _text(raw: bytes) -> str:
    return base64.b64encode(raw).decode()
