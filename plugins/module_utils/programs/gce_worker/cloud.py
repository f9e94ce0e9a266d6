"""The metadata server, Cloud Storage and Compute Engine, as a VM reaches them with its service account.

Each address comes from the variable that Google's own tools read, if that is set.
"""

from __future__ import annotations

import http.client
import json
import os
import shutil
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import quote, urlencode

from ...common import retries
from ...common.errors import GpuyardError
from .plan import ALIVE

_T = TypeVar("_T")
_TRIES = 10
_OPERATION_S = 900
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Refused(GpuyardError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{message} (HTTP {status})")
        self.status = status


class Changed(Exception):
    """A file changed while it was being uploaded."""


def _retrying(attempt: Callable[[], _T]) -> _T:
    """Repeat a request that may yet succeed. All of ours are safe to repeat, since each names what it creates."""
    for _ in retries.attempts(_TRIES):
        try:
            return attempt()
        except urllib.error.HTTPError as error:
            failure: GpuyardError = Refused(error.code, _explanation(error))
            if not retries.is_transient(error.code):
                raise failure from None
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise
        except (OSError, http.client.HTTPException) as error:
            failure = GpuyardError(str(error))
    raise failure


def _explanation(error: urllib.error.HTTPError) -> str:
    try:
        return str(json.load(error)["error"]["message"])
    except (OSError, ValueError, KeyError, TypeError):
        return str(error.reason)


def metadata(path: str) -> str:
    host = os.environ.get("GCE_METADATA_HOST") or "metadata.google.internal"
    request = urllib.request.Request(f"http://{host}/computeMetadata/v1/{path}", headers={"Metadata-Flavor": "Google"})

    def attempt() -> str:
        with _OPENER.open(request, timeout=20) as response:
            return str(response.read().decode())

    return _retrying(attempt)


def _open(method: str, url: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Any:
    # The metadata server keeps the token, and renews it in time.
    token = json.loads(metadata("instance/service-accounts/default/token"))["access_token"]
    request = urllib.request.Request(url, body, {"Authorization": f"Bearer {token}", **(headers or {})}, method=method)
    return _OPENER.open(request, timeout=150)


def _call(method: str, url: str, body: bytes | None = None, kind: str = "application/json") -> bytes:
    def attempt() -> bytes:
        with _open(method, url, body, {"Content-Type": kind}) as response:
            return bytes(response.read())

    return _retrying(attempt)


def _unless_missing(method: str, url: str) -> bytes | None:
    try:
        return _call(method, url)
    except Refused as error:
        if error.status != 404:
            raise
        return None


class Bucket:
    def __init__(self, name: str) -> None:
        host = (os.environ.get("STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com").rstrip("/")
        self._objects = f"{host}/storage/v1/b/{name}/o"
        self._downloads = f"{host}/download/storage/v1/b/{name}/o"
        self._uploads = f"{host}/upload/storage/v1/b/{name}/o?uploadType=media&name="

    def names(self, prefix: str) -> Iterator[str]:
        query = {"prefix": prefix}
        while True:
            page = json.loads(_call("GET", f"{self._objects}?{urlencode(query)}"))
            yield from (item["name"] for item in page.get("items", ()))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def read(self, name: str) -> bytes | None:
        return _unless_missing("GET", f"{self._downloads}/{quote(name, safe='')}?alt=media")

    def write(self, name: str, content: bytes) -> None:
        _call("POST", self._uploads + quote(name, safe=""), content, "application/octet-stream")

    def delete(self, name: str) -> None:
        _unless_missing("DELETE", f"{self._objects}/{quote(name, safe='')}")

    def download(self, name: str, path: Path) -> None:
        def attempt() -> None:
            with (
                _open("GET", f"{self._downloads}/{quote(name, safe='')}?alt=media") as source,
                open(path, "wb") as file,
            ):
                shutil.copyfileobj(source, file, 1 << 20)
                if source.length:
                    raise OSError(f"{name} broke off")

        path.parent.mkdir(parents=True, exist_ok=True)
        _retrying(attempt)

    def upload(self, name: str, path: Path, size: int, is_intact: Callable[[IO[bytes]], bool]) -> None:
        """Send the first `size` bytes. If the file turns out not to be intact, the object stays as it was."""

        def attempt() -> None:
            with open(path, "rb") as file:
                if not is_intact(file):
                    raise Changed
                headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
                _open("POST", self._uploads + quote(name, safe=""), _blocks(file, size, is_intact), headers).close()

        _retrying(attempt)


def _blocks(file: IO[bytes], left: int, is_intact: Callable[[IO[bytes]], bool]) -> Iterator[bytes]:
    """Yield a file's blocks, and check it before the last: Cloud Storage drops an upload that ends early."""
    while left:
        block = file.read(min(left, 1 << 20))
        left -= len(block)
        if not block or not (left or is_intact(file)):
            raise Changed
        yield block


class Compute:
    """The VMs of this one's project and zone."""

    def __init__(self) -> None:
        api = os.environ.get("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE") or "https://compute.googleapis.com/compute/v1/"
        zone = metadata("instance/zone").rpartition("/")[2]
        self._zone = f"{api.rstrip('/')}/projects/{metadata('project/project-id')}/zones/{zone}"

    def state(self, name: str) -> str | None:
        found = _unless_missing("GET", f"{self._zone}/instances/{name}")
        return None if found is None else str(json.loads(found)["status"])

    def is_alive(self, name: str) -> bool:
        return self.state(name) in ALIVE

    def create(self, instance: Mapping[str, Any]) -> None:
        """Create a VM, and wait for it. One of that name that exists already counts as success."""
        try:
            operation = json.loads(_call("POST", f"{self._zone}/instances", json.dumps(instance).encode()))
        except Refused as error:
            if error.status == 409:
                return
            raise
        deadline = time.monotonic() + _OPERATION_S
        while operation["status"] != "DONE" and time.monotonic() < deadline:
            operation = json.loads(_call("POST", f"{self._zone}/operations/{operation['name']}/wait", b""))
        errors = [each for each in operation.get("error", {}).get("errors", ()) if "ALREADY_EXISTS" not in each["code"]]
        if errors:
            raise GpuyardError("; ".join(f"{each['code']}: {each.get('message', '')}" for each in errors))

    def delete(self, name: str) -> None:
        _unless_missing("DELETE", f"{self._zone}/instances/{name}")
