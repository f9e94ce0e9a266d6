"""Requests to a ModelHub service: where they may go, how long they may take, and whether they can have arrived."""

import ipaddress
import json
import math
import os
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import retries
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tls import client_context

from gpuyard.formats.pipelines.modelhub.redaction import Secrets
from gpuyard.log import logger

_SIZE_LIMIT = 20_000_000
_SHOWN_CHARACTERS = 500


@dataclass(frozen=True)
class Reply:
    # 0 where no whole reply came.
    status: int
    # What happened, for messages, with the secrets hidden.
    words: str
    # None unless the body is JSON.
    value: Any = field(default=None, repr=False)
    empty: bool = False
    # False only where the service surely never saw the request.
    may_have_arrived: bool = True
    retry_after_s: float = 0

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def refused(self) -> bool:
        """Whether it is certain that nothing was done. A gateway says 408 or 499 of what it has passed on."""
        return not self.may_have_arrived or (400 <= self.status < 500 and self.status not in (408, 499))

    @property
    def worth_repeating(self) -> bool:
        return self.status == 0 or retries.is_transient(self.status)


def checked_url(url: str) -> str:
    """Check a URL. The errors leave it out, since a wrong one may hold a password."""
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        fits = parts.scheme in ("http", "https") and bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:
        fits = False
    if not fits or not url.isprintable() or any(mark in url for mark in " ?#@\\"):
        raise GpuyardError(
            "ModelHub's URL has to be like https://HOST[:PORT][/PATH], with no user, password or query. "
            "Correct MODELHUB_URI, MODELHUB_BASE_URL or modelhub_url."
        )
    return url


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_protection(url: str, verify_tls: bool | str | Path) -> None:
    if urlsplit(url).scheme == "https":
        if verify_tls is False:
            logger.warning(f"TLS checks are off, so whoever poses as {url} gets your secret. Name a CA file instead.")
    elif not is_loopback(url):
        if verify_tls is not False:
            raise GpuyardError(
                f"{url} is plain HTTP, which would show your secret to the network. "
                "Use https://, or on a network that you trust turn TLS checks off: --insecure, or verify_ssl=False."
            )
        logger.warning(f"{url} is plain HTTP, so your secret crosses the network unencrypted.")


def repeated(attempt: Callable[[], Reply], again: Callable[[Reply], bool]) -> Reply:
    return retries.repeated(attempt, again, lambda reply: reply.retry_after_s)


class Channel:
    def __init__(self, url: str, secrets: Secrets, verify_tls: bool | str | Path, timeout_s: float) -> None:
        if isinstance(timeout_s, bool) or not isinstance(timeout_s, int | float) or not 0 < timeout_s <= 86400:
            raise GpuyardError(f"The time-out is {timeout_s!r}. Give a number of seconds, above 0 and at most 86400.")
        self.url = url
        self._secrets = secrets
        self._timeout_s = timeout_s
        self._tls = _tls_context(verify_tls)

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: Any = None, form: Mapping[str, str] | None = None
    ) -> Reply:
        """Send once, and follow no redirect."""
        try:
            import httpx
        except ImportError:
            raise GpuyardError("ModelHub needs the library httpx. Install it: pip install httpx") from None
        try:
            # A connection for each request: when a reused one breaks, nobody knows whether the request arrived.
            client = httpx.Client(
                verify=self._tls, timeout=self._timeout_s, follow_redirects=False, trust_env=not is_loopback(self.url)
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            raise GpuyardError("The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. Check it.") from None
        content = None if body is None else json.dumps(body).encode()
        headers = {"Accept": "application/json", **({"Content-Type": "application/json"} if content else {}), **headers}
        try:
            request = client.build_request(method, url, headers=headers, content=content, data=form)
        except (httpx.InvalidURL, ValueError) as error:
            raise GpuyardError(f"{self.url}: {self._shown(str(error))}. Correct ModelHub's URL.") from None
        logger.debug(self._secrets.hide(f"{method} {url}"))
        deadline = time.monotonic() + 2 * self._timeout_s
        try:
            with self._secrets.hidden_from_logs(), client, closing(client.send(request, stream=True)) as response:
                data = bytearray()
                for chunk in response.iter_bytes():
                    data += chunk
                    if len(data) > _SIZE_LIMIT:
                        return Reply(0, "the reply is over 20 MB")
                    # httpx times each read, so a reply that trickles in would never end.
                    if time.monotonic() > deadline:
                        return Reply(0, f"no whole reply within {2 * self._timeout_s:g} s")
                return self._reply(response.status_code, response.headers, bytes(data))
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            words = f"no connection ({self._shown(str(error))})"
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                hint = "If the service has a CA of its own, name its file in --ca-file, verify_ssl or SSL_CERT_FILE"
                raise GpuyardError(f"{self.url}: {words}. {hint}.") from None
            return Reply(0, words, may_have_arrived=False)
        except httpx.TimeoutException:
            return Reply(0, f"no reply within {self._timeout_s:g} s")
        # httpx reads a redirect's address even where it follows none.
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            return Reply(0, f"the connection broke ({self._shown(str(error))})")

    def _reply(self, status: int, headers: Mapping[str, str], data: bytes) -> Reply:
        try:
            value = json.loads(data, parse_constant=str)
            # Hidden once decoded, since JSON has many ways to write one text.
            text = json.dumps(self._secrets.hide_within(value), ensure_ascii=False)
        except (ValueError, RecursionError):
            value, text = None, data.decode(errors="replace")
        if 300 <= status < 400:
            text = f"a redirect to {headers.get('location', 'nowhere')}, which is not followed. Check ModelHub's URL"
        try:
            wait_s = float(headers.get("retry-after", ""))
        except ValueError:
            wait_s = 0
        words = f"HTTP {status}: {self._shown(text) or 'an empty reply'}"
        wait_s = wait_s if math.isfinite(wait_s) else 0
        return Reply(status, words, value, empty=not data.strip(), retry_after_s=wait_s)

    def _shown(self, text: str) -> str:
        # Hidden before it is cut, or half a secret would stay.
        text = self._secrets.hide(text)
        line = " ".join("".join(c if c.isprintable() else " " for c in text[:_SHOWN_CHARACTERS]).split())
        return line + ("..." if len(text) > _SHOWN_CHARACTERS else "")


def _tls_context(verify_tls: bool | str | Path) -> ssl.SSLContext:
    if verify_tls is True:
        return client_context()
    if verify_tls is False:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context
    if not isinstance(verify_tls, str | os.PathLike) or not os.fspath(verify_tls):
        raise GpuyardError(f"verify_ssl is {verify_tls!r}. Give True, False or the path of a CA file.")
    try:
        return client_context(verify_tls)
    except (OSError, ValueError) as error:
        raise GpuyardError(f"{verify_tls}: {error}. Give the path of a CA's certificate in PEM form.") from None
