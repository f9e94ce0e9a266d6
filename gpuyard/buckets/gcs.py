"""A bucket of Google Cloud Storage, through Google's library."""

import contextlib
import json
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import google.auth
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from google.api_core.exceptions import GoogleAPICallError, NotFound, RetryError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY
from google.oauth2.credentials import Credentials as UserCredentials
from google.oauth2.service_account import Credentials as ServiceCredentials

from gpuyard.buckets import Missing, Unreachable

_PART = 16 << 20
_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
_LOG_IN = (
    "Name a key file in GOOGLE_APPLICATION_CREDENTIALS or in credentials_path under [gcp], "
    "or run: gcloud auth application-default login"
)


class Gcs:
    def __init__(self, bucket: str, prefix: str, key_file: Path | None, retry_s: float) -> None:
        self._prefix, self.url = prefix, f"gs://{bucket}/{prefix}".rstrip("/")
        self._name, self._key_file = bucket, key_file
        self._request_options = {"retry": DEFAULT_RETRY.with_timeout(retry_s), "timeout": (10, 120)}

    def list(self, prefix: str = "") -> dict[str, int]:
        with self._explained("list", prefix):
            blobs = self._bucket.list_blobs(prefix=self._prefix + prefix, **self._request_options)
            return {blob.name[len(self._prefix) :]: blob.size for blob in blobs}

    def size(self, name: str) -> int | None:
        with self._explained("read", name):
            blob = self._bucket.get_blob(self._prefix + name, **self._request_options)
        return None if blob is None else int(blob.size)

    def get(self, name: str, offset: int = 0) -> Iterator[bytes]:
        with self._explained("read", name):
            # This pins the generation, so that the parts are of one file.
            blob = self._bucket.get_blob(self._prefix + name, **self._request_options)
            if blob is None:
                raise Missing(f"{self.url} has no {name}.")
            size = int(blob.size)
            for start in range(offset, size, _PART):
                end = min(start + _PART, size)
                span = {} if end - start == size else {"start": start, "end": end - 1, "checksum": None}
                part = blob.download_as_bytes(raw_download=True, **span, **self._request_options)
                if span and len(part) == size:
                    # The server has ignored the range.
                    yield part[start:]
                    return
                if len(part) != end - start:
                    raise GpuyardError(f"Cannot read {self.url}/{name}: it changed or broke off. Try again.")
                yield part

    def put(self, name: str, content: bytes | Path) -> None:
        blob = self._bucket.blob(self._prefix + name, chunk_size=_PART)
        how = {"content_type": "application/octet-stream", "checksum": "crc32c", **self._request_options}
        with self._explained("write", name):
            if isinstance(content, bytes):
                blob.upload_from_string(content, **how)
            else:
                blob.upload_from_filename(str(content), **how)

    def delete(self, name: str) -> None:
        with self._explained("delete", name), contextlib.suppress(NotFound):
            self._bucket.delete_blob(self._prefix + name, **self._request_options)

    @cached_property
    def _bucket(self) -> Any:
        """Made on first use, since the search for credentials may wait for the network."""
        # Objects need no project, and the library would go looking for one.
        return Client(project=None, credentials=self._credentials()).bucket(self._name)

    def _credentials(self) -> Any:
        if os.environ.get("STORAGE_EMULATOR_HOST"):
            return AnonymousCredentials()
        variable = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        named = os.path.expanduser(variable or self._key_file or "")
        try:
            # The library reads that variable itself, but not with a ~ in it.
            if not named or named == variable:
                return google.auth.default(scopes=_SCOPES)[0]
            key = json.loads(Path(named).read_bytes())
            if key["type"] == "authorized_user":
                return UserCredentials.from_authorized_user_info(key)
            return ServiceCredentials.from_service_account_info(key, scopes=_SCOPES)
        except (GoogleAuthError, OSError, ValueError, AttributeError, KeyError, TypeError):
            # The library's message may quote the file.
            found = f"{named} is not a key file of Google Cloud" if named else "no credentials were found"
            raise GpuyardError(f"Cannot use {self.url}: {found}. {_LOG_IN}") from None

    @contextlib.contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        start = f"Cannot {verb} {self.url}/{name}"
        try:
            yield
        except NotFound:
            raise GpuyardError(f"{start}: the bucket or the file does not exist.") from None
        except GoogleAPICallError as error:
            advice = f" {_LOG_IN}" if error.code == 401 else ""
            message = str(error.message).rpartition(": ")[2][:300].rstrip(".")
            raise GpuyardError(f"{start}: the server answers {int(error.code or 0)} ({message}).{advice}") from None
        except (DataCorruption, InvalidResponse):
            raise GpuyardError(f"{start}: it was damaged on the way. Try again.") from None
        except (RetryError, TransportError, OSError) as error:
            if filename := getattr(error, "filename", None):
                raise GpuyardError(f"{start}: {filename} cannot be read.") from None
            raise Unreachable(f"{start}: no answer ({type(getattr(error, 'cause', error)).__name__}).") from None
        except GoogleAuthError:
            raise GpuyardError(f"{start}: Google refuses the credentials. {_LOG_IN}") from None
