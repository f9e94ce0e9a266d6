"""A bucket of S3, or of a server like it. The endpoint comes from AWS's variables and profile files.

With the extra `s3`, credentials come from botocore's chain: roles, SSO and the rest. Without it, only fixed keys do.
"""

import base64
import contextlib
import hashlib
import http.client
import io
import os
import re
from collections.abc import Callable, Iterator
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets.s3 import Bucket, S3Down, S3Error
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets.s3_source import access_for

from gpuyard.buckets import CHUNK, Missing, Unreachable

_PART = 16 << 20
_MOST_PARTS = 10_000
_EXTRA = " Roles and SSO need a library: pip install 'gpuyard[s3]'"


class S3:
    def __init__(self, bucket: str, prefix: str) -> None:
        self._prefix, self.url = prefix, f"s3://{bucket}/{prefix}".rstrip("/")
        try:
            self._bucket = Bucket(access_for("aws", {}, {}, os.environ), bucket, _credential_chain())
        except GpuyardError as error:
            raise GpuyardError(f"Cannot use {self.url}: {error}.") from None

    def list(self, prefix: str = "") -> dict[str, int]:
        with self._explained("list", prefix):
            return {blob.key[len(self._prefix) :]: blob.size for blob in self._bucket.blobs(self._prefix + prefix)}

    def size(self, name: str) -> int | None:
        # A HEAD does not tell a missing bucket from a missing file. A key sorts ahead of all that begin with it.
        with self._explained("read", name):
            first = next(self._bucket.blobs(self._prefix + name, page=1), None)
        return first.size if first and first.key == self._prefix + name else None

    def get(self, name: str, offset: int = 0) -> Iterator[bytes]:
        with self._explained("read", name):
            try:
                wanted = {"Range": f"bytes={offset}-"} if offset else {}
                response = self._bucket.open("GET", self._prefix + name, headers=wanted)
            except S3Error as error:
                if error.status == 416:
                    return
                raise Missing(f"{self.url} has no {name}.") if "NoSuchKey" in str(error) else error from None
            whole = False
            try:
                with contextlib.suppress(OSError, http.client.HTTPException):
                    yield from iter(lambda: response.read(CHUNK), b"")
                    whole = not response.length
            finally:
                if not whole:
                    self._bucket.hang_up()
            if not whole:
                raise S3Error("the transfer broke off")

    def put(self, name: str, content: bytes | Path) -> None:
        key, size = self._prefix + name, len(content) if isinstance(content, bytes) else content.stat().st_size
        file: IO[bytes] = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
        with file, self._explained("write", name):
            if size <= _PART:
                self._send(key, {}, file.read())
            else:
                self._in_parts(key, file, max(_PART, size // _MOST_PARTS + 1))

    def delete(self, name: str) -> None:
        with self._explained("delete", name):
            self._bucket.call("DELETE", self._prefix + name)

    def _send(self, key: str, query: dict[str, str], body: bytes) -> str:
        md5 = base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
        return self._bucket.call("PUT", key, query, {"Content-MD5": md5}, body)[0].get("ETag", "")

    def _in_parts(self, key: str, file: IO[bytes], part_size: int) -> None:
        begun = re.search(rb"<UploadId>([ -;=-~]+)<", self._bucket.call("POST", key, {"uploads": ""})[1])
        if not begun:
            raise S3Error("the server began no upload in parts")
        upload, parts = {"uploadId": begun[1].decode()}, ""
        try:
            for number, body in enumerate(iter(lambda: file.read(part_size), b""), 1):
                etag = self._send(key, {**upload, "partNumber": str(number)}, body)
                parts += f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"
            listing = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
            self._bucket.join_parts(key, upload, listing)
        except BaseException:
            # Parts that are left behind cost money, and no listing shows them.
            self._bucket.hang_up()
            with contextlib.suppress(S3Error):
                self._bucket.call("DELETE", key, upload)
            raise

    @contextlib.contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except S3Error as error:
            kind = GpuyardError if error.status else Unreachable
            advice = _EXTRA if error.status == 403 and not find_spec("botocore") else ""
            raise kind(f"Cannot {verb} {self.url}/{name}: {error}.{advice}") from None


def _credential_chain() -> Callable[[], tuple[str, str, str]] | None:
    """Return what gives the current key, secret and token, or None where botocore is absent or finds none."""
    if not find_spec("botocore"):
        return None
    import botocore.session

    with _botocore_errors():
        credentials = botocore.session.Session().get_credentials()

    def keys() -> tuple[str, str, str]:
        with _botocore_errors():
            current = credentials.get_frozen_credentials()
        return current.access_key, current.secret_key, current.token or ""

    return keys if credentials else None


@contextlib.contextmanager
def _botocore_errors() -> Iterator[None]:
    from botocore.exceptions import ConnectionError

    try:
        yield
    except ConnectionError as error:
        raise S3Down(f"AWS's credentials could not be fetched ({error})") from None
    # Errors of any type come through botocore, as when a credential_process is absent or prints nonsense.
    except Exception as error:
        raise S3Error(f"AWS's credentials could not be had ({str(error).strip()})", HTTPStatus.UNAUTHORIZED) from None
