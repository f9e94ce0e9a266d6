"""Where a storage account is reached, and which of the user's credentials belongs to it. Pure."""

from __future__ import annotations

import base64
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ...common.errors import GpuyardError

_CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"
_ACCOUNTS = ("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME")
_KEYS = ("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY")
_SAS = "AZURE_STORAGE_SAS_TOKEN"
VARIABLES = (_CONNECTION, *_ACCOUNTS, *_KEYS, _SAS)

_AZURE = re.compile(r"([a-z0-9]+)\.(?:privatelink\.)?blob\.core\.(?:windows\.net|usgovcloudapi\.net|chinacloudapi\.cn)")
_URL = re.compile(r"https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?(/[a-z0-9_.-]+)?/?", re.IGNORECASE)
CONTAINER_NAME = re.compile(r"(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*|\$(root|web|logs)")


@dataclass(frozen=True)
class Access:
    """With neither `key` nor `sas`, requests are anonymous."""

    endpoint: str
    account: str
    key: str = field(default="", repr=False)
    sas: str = field(default="", repr=False)
    # The environment variables that this was read from.
    variables: tuple[str, ...] = ()


def check_container(name: str) -> None:
    if not CONTAINER_NAME.fullmatch(name):
        raise GpuyardError(
            f"{name!r} cannot name a blob container. Use 3 to 63 small letters, digits and single hyphens."
        )


def access_for(url: str, environ: Mapping[str, str]) -> Access:
    endpoint = _endpoint(url, "The blob URL")
    account = _account(endpoint)
    if environ.get(_CONNECTION):
        own = _from_connection_string(environ[_CONNECTION])
        if own.endpoint == endpoint or (account and own.account == account):
            return own
    named = next((name for name in _ACCOUNTS if environ.get(name)), "")
    if named and environ[named].strip().lower() == account and _is_trusted(endpoint):
        for name in _KEYS:
            if environ.get(name):
                return Access(endpoint, account, key=_key(environ[name], name), variables=(named, name))
        if environ.get(_SAS):
            return Access(endpoint, account, sas=_sas(environ[_SAS], _SAS), variables=(named, _SAS))
    return Access(endpoint, account)


def _endpoint(url: str, what: str) -> str:
    # The URL is not quoted, since what is wrong with it may be a token.
    found = _URL.fullmatch(url)
    try:
        address = _address(urlsplit(url).hostname or "")
    except ValueError:
        found = None
    if not found or int((found[2] or ":0")[1:]) > 65535:
        raise GpuyardError(
            f"{what} is not that of a storage account. Write https://ACCOUNT.blob.core.windows.net, or "
            f"http://HOST:PORT/ACCOUNT for an emulator, with no container and no token: that goes in {_SAS}."
        )
    if address and address.is_link_local:
        raise GpuyardError(f"{what} has the link-local address {address}, where no storage account is. Correct it.")
    if found[3] and _AZURE.fullmatch(found[1].lower()):
        raise GpuyardError(f"{what} ends with {found[3]}. Leave that out, and name the container by itself.")
    return url.rstrip("/").lower()


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _account(endpoint: str) -> str:
    parts = urlsplit(endpoint)
    first, blob, _ = (parts.hostname or "").replace(".privatelink.", ".").partition(".blob.")
    return parts.path.strip("/") or (first if blob else "")


def _is_trusted(endpoint: str) -> bool:
    """Whether the user's credentials may go there: to Azure over HTTPS, or to a private address.

    Any server can put an account's name in its URL, so another has to be named by a connection string.
    """
    parts = urlsplit(endpoint)
    host = parts.hostname or ""
    return parts.scheme == "https" if _AZURE.fullmatch(host) else is_private(host)


def is_private(host: str) -> bool:
    address = _address(host)
    return address.is_private if address else host == "localhost"


def _from_connection_string(text: str) -> Access:
    pairs = (part.partition("=") for part in text.split(";"))
    fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
    account, key, sas = (fields.get(name, "") for name in ("accountname", "accountkey", "sharedaccesssignature"))
    if not account and not fields.get("blobendpoint"):
        raise GpuyardError(f"{_CONNECTION} has neither AccountName nor BlobEndpoint. Give it in full, or unset it.")
    scheme, suffix = fields.get("defaultendpointsprotocol", "https"), fields.get("endpointsuffix", "core.windows.net")
    endpoint = _endpoint(
        fields.get("blobendpoint") or f"{scheme}://{account}.blob.{suffix}", f"The endpoint in {_CONNECTION}"
    )
    account = account.lower() or _account(endpoint)
    return Access(endpoint, account, _key(key, _CONNECTION), "" if key else _sas(sas, _CONNECTION), (_CONNECTION,))


def _key(text: str, variable: str) -> str:
    try:
        base64.b64decode(text.strip(), validate=True)
    except ValueError:
        raise GpuyardError(f"The key in {variable} is not Base64, as an account's key is. Copy it again.") from None
    return text.strip()


def _sas(text: str, variable: str) -> str:
    token = text.strip().lstrip("?")
    if token and not (re.fullmatch(r'[!"$-~]+', token) and "sig=" in token):
        raise GpuyardError(f"The token in {variable} is not a shared access signature. Copy it again.")
    return token
