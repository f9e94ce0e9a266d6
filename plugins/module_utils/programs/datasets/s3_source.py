"""A prefix of a bucket, or one object, as the source of a mirror."""

from __future__ import annotations

import configparser
import contextlib
import hashlib
import http.client
import os
import re
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...common import retries
from .s3 import Access, Bucket, S3Down, S3Error
from .source import CHUNK, FOLDER, Changed, Down, Entry, Unreachable, Work, size_of

_AT_ONCE = 8
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def access_for(kind: str, login: Mapping[str, str], sent: Mapping[str, str], own: Mapping[str, str]) -> Access:
    """Choose the endpoint and keys.

    `login` is from credential.json, `sent` the submitter's variables and `own` the target's.
    """
    variables = {name: value for name, value in (*own.items(), *sent.items()) if value}
    endpoint = login.get("aws_endpoint_url_s3") or login.get("minio_endpoint", "")
    # A key, its secret and its token belong together, so all three come from one place.
    keys = [[login.get(name, "") for name in ("username", "password", "session_token")]]
    profile: dict[str, str] = {}
    # What is meant for AWS is not shown to a MinIO that has an entry of its own.
    if kind == "aws" or not endpoint:
        profile = _profile(variables)
        endpoint = endpoint or variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL", "")
        endpoint = endpoint or profile.get("endpoint_url", "")
        keys += [[place.get(name, "") for name in _KEYS] for place in (sent, own)]
        keys.append([profile.get(name.lower(), "") for name in _KEYS])
    if kind == "minio" and not endpoint:
        raise Unreachable("no endpoint is known. Give MAD_MINIO a MINIO_ENDPOINT in credential.json")
    key, secret, token = next((each for each in keys if each[0] or each[1]), ["", "", ""])
    if bool(key) != bool(secret):
        raise Unreachable("only one of the access key and its secret is given")
    region = login.get("region") or variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
    bundle = login.get("ca_bundle") or variables.get("AWS_CA_BUNDLE", "")
    return Access(endpoint, region or profile.get("region", ""), key, secret, token, os.path.expanduser(bundle))


def _profile(variables: Mapping[str, str]) -> dict[str, str]:
    name, found = variables.get("AWS_PROFILE", "default"), {}
    for variable, file, section in (
        ("AWS_CONFIG_FILE", "config", name if name == "default" else f"profile {name}"),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials", name),
    ):
        parser = configparser.RawConfigParser(strict=False)
        with contextlib.suppress(configparser.Error, UnicodeError, KeyError):
            parser.read(os.path.expanduser(variables.get(variable, f"~/.aws/{file}")), encoding="utf-8-sig")
            found.update(dict(parser[section]))
    return found


class S3Source:
    def __init__(self, access: Access, path: str) -> None:
        name, _, self._key = re.sub(r"(?i)^s3://", "", path).partition("/")
        self._bucket = Bucket(access, name)
        self._prefix = ""
        self._stop = threading.Event()

    def entries(self) -> list[Entry]:
        try:
            return self._entries()
        except S3Error as error:
            if isinstance(error, S3Down) or error.status >= 500:
                raise Down(str(error)) from None
            raise

    def _entries(self) -> list[Entry]:
        self._prefix = self._key if self._key.endswith("/") or not self._key else self._key + "/"
        blobs = list(self._bucket.blobs(self._prefix))
        if not blobs and self._prefix != self._key:
            # A key sorts ahead of all that begin with it.
            first = next(self._bucket.blobs(self._key, page=1), None)
            blobs = [first] if first and first.key == self._key else []
            self._prefix = self._key[: self._key.rfind("/") + 1]
        entries = []
        for blob in blobs:
            is_folder = blob.key.endswith("/") and not blob.size
            entries.append(Entry(blob.key[len(self._prefix) :], FOLDER if is_folder else blob.size, blob.etag))
        return entries

    def fetch(self, work: Work) -> None:
        waiting = list(reversed(work.files))

        def worker() -> None:
            try:
                while not self._stop.is_set():
                    try:
                        entry, path = waiting.pop()
                    except IndexError:
                        return
                    if self._get(entry, path):
                        work.finish(path)
            except BaseException:
                self._stop.set()
                raise
            finally:
                self._bucket.hang_up()

        self._stop.clear()
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            try:
                for running in [pool.submit(worker) for _ in range(_AT_ONCE)]:
                    running.result()
            finally:
                self._stop.set()

    def _get(self, entry: Entry, path: Path) -> bool:
        """Return False if it was told to stop."""
        key, fruitless, damaged = self._prefix + entry.path, 0, 0
        path.touch()
        try:
            while fruitless < retries.TRIES and damaged < 2:
                retries.pause(fruitless)
                before = size_of(path)
                headers = self._append(key, entry, path) if before < entry.size else None
                if self._stop.is_set():
                    return False
                if size_of(path) < entry.size:
                    fruitless = 0 if size_of(path) > before else fruitless + 1
                elif size_of(path) == entry.size and self._matches(key, entry, path, headers):
                    return True
                else:
                    damaged += 1
                    os.truncate(path, 0)
        except S3Error as error:
            raise (Changed if error.status in (404, 412) else Unreachable)(f"{key!r}: {error}") from None
        problem = "does not match its size and ETag" if damaged else "broke off again and again"
        raise Unreachable(f"{key!r} {problem}")

    def _append(self, key: str, entry: Entry, path: Path) -> http.client.HTTPMessage:
        have = size_of(path)
        wanted = {"Range": f"bytes={have}-"} if have else {}
        if entry.version:
            wanted["If-Match"] = f'"{entry.version}"'
        response = self._bucket.open("GET", key, headers=wanted)
        if response.getheader("ETag", entry.version).strip('"') != entry.version:
            raise Changed(f"{key!r} changed while it was copied")
        with path.open("ab" if response.status == 206 else "wb") as file:
            while not self._stop.is_set() and file.tell() <= entry.size:
                try:
                    chunk = response.read(CHUNK)
                except (OSError, http.client.HTTPException):
                    break
                if not chunk:
                    break
                file.write(chunk)
        if size_of(path) != entry.size:
            self._bucket.hang_up()
        return response.headers

    def _matches(self, key: str, entry: Entry, path: Path, headers: http.client.HTTPMessage | None) -> bool:
        """Check a download against its ETag.

        An ETag is the MD5 of the object or of its parts' MD5s, unless the object is encrypted with a key service.
        """
        form = re.fullmatch(r"[0-9a-f]{32}(?:-([1-9][0-9]{0,4}))?", entry.version)
        if not form or not entry.size:
            return True
        if (headers or self._bucket.call("HEAD", key)[0]).get("x-amz-server-side-encryption", "AES256") != "AES256":
            return True
        if not form[1]:
            return _md5s(path, [entry.size])[0].hex() == entry.version

        def size(part: int) -> int:
            with contextlib.suppress(S3Error, ValueError):
                return int(self._bucket.call("HEAD", key, {"partNumber": str(part)})[0].get("Content-Length", ""))
            return 0

        def etag(sizes: Sequence[int]) -> str:
            return hashlib.md5(b"".join(_md5s(path, sizes)), usedforsecurity=False).hexdigest() + f"-{len(sizes)}"

        count = int(form[1])
        if etag([size(1)] * count) == entry.version:
            return True
        sizes = [size(part + 1) for part in range(count)]
        # A server that does not tell the parts' sizes leaves only the total to check.
        return sum(sizes) != entry.size or etag(sizes) == entry.version


def _md5s(path: Path, sizes: Sequence[int]) -> list[bytes]:
    sums = []
    with path.open("rb") as file:
        for left in sizes:
            md5 = hashlib.md5(usedforsecurity=False)
            while chunk := file.read(min(CHUNK, left)):
                md5.update(chunk)
                left -= len(chunk)
            sums.append(md5.digest())
    return sums
