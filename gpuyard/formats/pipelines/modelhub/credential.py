"""Who calls a ModelHub service, and the token that proves it."""

import base64
import json
import math
import re
import threading
import time
from collections.abc import Mapping
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.formats.pipelines.modelhub.http import Channel, checked_url, repeated
from gpuyard.formats.pipelines.modelhub.redaction import Secrets

# The first that is set wins.
URL = ("MODELHUB_URI", "MODELHUB_BASE_URL")
CLIENT_ID = ("MODELHUB_AUTH_CLIENT_ID", "MODELHUB_CLIENT_ID")
CLIENT_SECRET = ("MODELHUB_AUTH_CLIENT_SECRET", "MODELHUB_CLIENT_SECRET")
TENANT = ("GENESIS_CLIENT_ID", "CLIENT_ID")
API_KEY = ("MODELHUB_API_KEY",)

TOKEN_PATH = "/ums/api/v1/auth/get-token"
_MARGIN_S = 60
_FITS_A_HEADER = re.compile(r"[!-~]+")


def setting(environ: Mapping[str, str], names: tuple[str, ...]) -> str:
    for name in names:
        if (value := environ.get(name, "")).strip():
            return checked_text(name, value)
    return ""


def checked_text(name: str, value: object) -> str:
    """Check a credential's text. The error leaves the value out, since it may be a secret."""
    if not isinstance(value, str):
        raise GpuyardError(f"{name} takes a string, and this {type(value).__name__} is not that.")
    if re.search("[\ud800-\udfff]", value):
        raise GpuyardError(f"{name} is not UTF-8 text. Set it again.")
    return value


def missing(url: str, client_id: str, client_secret: str, api_key: str) -> list[str]:
    """The variables still to set, by the names in ModelHub's guide."""
    needed = {URL: url} if api_key else {URL: url, CLIENT_ID: client_id, CLIENT_SECRET: client_secret}
    return [names[-1] for names, value in needed.items() if not value.strip()]


def token_form(client_id: str, client_secret: str) -> dict[str, str]:
    return {
        "grant_type": "client_credentials",
        "client_id": client_id,
        "client_secret": client_secret,
        "scope": "openid",
    }


class Credential:
    """Threads may share one."""

    def __init__(self, url: str, client_id: str, client_secret: str, api_key: str) -> None:
        self.url = checked_url(url)
        self.client_id = client_id.strip()
        self.client_secret = client_secret
        self.api_key = api_key.strip()
        if self.api_key and not _FITS_A_HEADER.fullmatch(self.api_key):
            raise GpuyardError("ModelHub's API key has a space, a line break or a letter outside ASCII. Copy it again.")
        self.secrets = Secrets()
        self.secrets.add(client_secret)
        self.secrets.add(api_key)
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = 0.0

    def headers(self, channel: Channel, rejected: Mapping[str, str] | None = None) -> dict[str, str]:
        """Return a request's headers. `rejected` have just got a 401; another thread may have renewed them."""
        if self.api_key:
            return {"X-API-Key": self.api_key}
        with self._lock:
            if not self._token or time.time() >= self._renew_at or rejected == self._bearer():
                self._token = ""
                self._token, self._renew_at = self._fetch(channel)
            return self._bearer()

    def _bearer(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}"}

    def _fetch(self, channel: Channel) -> tuple[str, float]:
        url, form = self.url + TOKEN_PATH, token_form(self.client_id, self.client_secret)
        reply = repeated(lambda: channel.send("POST", url, {}, form=form), lambda reply: reply.worth_repeating)
        if not reply.ok:
            check = "the client's id and secret" if reply.status in (400, 401, 403) else "the URL, and the service"
            raise GpuyardError(f"ModelHub gave no token. POST {url}: {reply.words}. Check {check}.")
        outer = _mapping(reply.value)
        inner = _mapping(outer.get("token"))
        offered = [outer.get("id_token"), inner.get("access_token"), outer.get("access_token")]
        tokens = [each for each in offered if isinstance(each, str) and _FITS_A_HEADER.fullmatch(each)]
        if not tokens:
            # The reply is not shown: it may hold a token under another name.
            raise GpuyardError(
                f"ModelHub gave no token. POST {url}: the reply is not JSON with an id_token or access_token. "
                "Check the URL."
            )
        for token in tokens:
            self.secrets.add(token)
        return tokens[0], renewal_time(tokens[0], outer.get("expires_in", inner.get("expires_in")), time.time())


def renewal_time(token: str, expires_in: object, now: float) -> float:
    """Return when to renew a token. One without a known end is kept until it gets a 401."""
    try:
        _, claims, _ = token.split(".")
        end = _seconds(_mapping(json.loads(base64.urlsafe_b64decode(claims + "=="))).get("exp"))
    except (ValueError, RecursionError):
        end = math.inf
    end = min(end, now + _seconds(expires_in))
    return end - min(_MARGIN_S, max(end - now, 0) / 2)


def _seconds(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.inf
    return number if math.isfinite(number) else math.inf


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
