"""A repository's signing key, trusted for its fingerprint and never for the address that it came from."""

from __future__ import annotations

import base64
import binascii
import hashlib
import http.client
import re
import urllib.request

from ...common.errors import GpuyardError
from .installing import SILENCE_SECONDS
from .vendors import Repository

_BLOCK = re.compile(r"-----BEGIN PGP PUBLIC KEY BLOCK-----(.*?)-----END PGP PUBLIC KEY BLOCK-----", re.S)
_PRIMARY_KEY = 6


def fetch(repository: Repository) -> str:
    way_out = "Give the key that signs your repository in gpuyard_driver_key."
    try:
        with urllib.request.urlopen(repository.key_url, timeout=SILENCE_SECONDS) as answer:
            text = answer.read(1 << 20).decode("ascii", "replace")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise GpuyardError(
            f"gpuyard_driver: cannot fetch {repository.key_url} from the driver's repository: {error}. "
            "Name a mirror in gpuyard_driver_repository, or give the key in gpuyard_driver_key."
        ) from error
    found = fingerprints(text)
    if set(found) != {repository.fingerprint}:
        raise GpuyardError(
            f"{repository.key_url} holds {', '.join(found) or 'no key'}, and the vendor's key is "
            f"{repository.fingerprint}. {way_out}"
        )
    # Only what was checked is handed on.
    return "".join(match[0] + "\n" for match in _BLOCK.finditer(text))


def fingerprints(armoured: str) -> list[str]:
    """Return the fingerprint of every primary key, or none if any part cannot be read."""
    found = []
    try:
        for block in _BLOCK.findall(armoured):
            lines = (line.strip() for line in block.splitlines())
            data = base64.b64decode("".join(line for line in lines if ":" not in line and not line.startswith("=")))
            while data:
                tag, body, data = _packet(data)
                if tag == _PRIMARY_KEY:
                    found.append(hashlib.sha1(b"\x99" + len(body).to_bytes(2, "big") + body).hexdigest().upper())
    except (binascii.Error, ValueError, IndexError, OverflowError):
        return []
    return found


def _packet(data: bytes) -> tuple[int, bytes, bytes]:
    """The first packet's tag and body, and the rest (RFC 4880, 4.2)."""
    if data[0] & 0xC0 == 0x80 and data[0] & 3 != 3:
        tag, start = data[0] >> 2 & 15, 1 + (1 << (data[0] & 3))
        size = int.from_bytes(data[1:start], "big")
    elif data[0] & 0xC0 != 0xC0 or 224 <= data[1] < 255:
        raise ValueError("no packet of a key")
    elif data[1] < 192:
        tag, start, size = data[0] & 63, 2, data[1]
    elif data[1] < 224:
        tag, start, size = data[0] & 63, 3, (data[1] - 192 << 8) + data[2] + 192
    else:
        tag, start, size = data[0] & 63, 6, int.from_bytes(data[2:6], "big")
    if start + size > len(data):
        raise ValueError("cut short")
    return tag, data[start : start + size], data[start + size :]
