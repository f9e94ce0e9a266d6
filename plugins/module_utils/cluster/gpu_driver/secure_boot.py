"""Whether the kernel would load a module that DKMS builds."""

from __future__ import annotations

import base64
import binascii
import re
from pathlib import Path

from ...common.process import run
from ..host import files

_EFIVARS = "sys/firmware/efi/efivars"
_GLOBAL, _SHIM = "8be4df61-93ca-11d2-aa0d-00e098032b8c", "605dab50-e046-4300-abb6-3dd810dd8b23"
# Each holds whole certificates. Shim splits a long list into MokListRT, MokListRT1 and so on.
_ENROLLED = (
    "sys/firmware/efi/mok-variables/MokListRT",
    f"{_EFIVARS}/MokListRT*-{_SHIM}",
    f"{_EFIVARS}/db-d719b2cb-3d3a-4596-a3bc-dad00e67656f",
)
# A certificate's subjectKeyIdentifier in DER, by which /proc/keys names the key.
_KEY_ID = re.compile(rb"\x06\x03\x55\x1d\x0e\x04\x16\x04\x14(.{20})", re.S)
# DKMS's settings are shell scripts.
_READ_SETTINGS = """kernelver=$2
for file in "$1"/framework.conf "$1"/framework.conf.d/*.conf; do [ -e "$file" ] && . "$file" >/dev/null; done
printf '%s\\n' "$mok_signing_key" "$mok_certificate"
"""
DKMS_SETTINGS = Path("/etc/dkms")


def enforcer(root: Path) -> str:
    """Why the kernel takes only signed modules, or nothing where it takes any."""
    lockdown = re.search(r"\[(\w+)\]", files.read_text(root / "sys/kernel/security/lockdown") or "")
    locked = bool(lockdown and lockdown[1] != "none")
    enforced = (files.read_text(root / "sys/module/module/parameters/sig_enforce") or "").strip() == "Y"
    # A kernel that says it is not locked down takes any module, whatever the firmware does.
    if _is_on(root) and (locked or enforced or not lockdown):
        return "Secure Boot"
    return "the kernel's lockdown" if locked else "module.sig_enforce" if enforced else ""


def obstacle(root: Path, system: str, kernel: str, builds: bool) -> str:
    """Why DKMS's module would not load, with the way out. `builds` is False where the module exists already."""
    cause = enforcer(root)
    if not cause:
        return ""
    key, path = signing_files(system, kernel)
    certificate = _certificate(Path(path))
    enrol = f"`mokutil --import {path}`, reboot, and confirm at the console"
    # DKMS makes a new pair if either file is missing. An image may come with signed modules and without the key.
    if builds and not (certificate and (key.startswith("pkcs11:") or Path(key).exists())):
        found = f"DKMS has no signing key yet ({key} and {path})"
        way = f"Make one as docs/admin/drivers.md shows, run {enrol}"
    elif certificate and not _is_trusted(root, certificate):
        found, way = f"DKMS's key {path} is not enrolled", f"Run {enrol}"
    else:
        return ""
    if not _is_on(root):
        # Without Secure Boot the kernel ignores enrolled keys.
        way = "Name a key that is built into the kernel in /etc/dkms/framework.conf"
    return f"{cause} is on and {found}, so the driver's module would not load. {way}. Or turn {cause} off."


def signing_files(system: str, kernel: str) -> tuple[str, str]:
    """DKMS's key and certificate, chosen as DKMS chooses them."""
    shown = run(["bash", "-c", _READ_SETTINGS, "bash", str(DKMS_SETTINGS), kernel]).stdout
    key, certificate, *_ = [*shown.splitlines(), "", ""]
    if not key and system.startswith("ubuntu"):
        return "/var/lib/shim-signed/mok/MOK.priv", "/var/lib/shim-signed/mok/MOK.der"
    return key or "/var/lib/dkms/mok.key", certificate or "/var/lib/dkms/mok.pub"


def _is_on(root: Path) -> bool:
    # Four bytes of attributes come before the value. `mokutil --disable-validation` sets MokSBState.
    def is_set(name: str) -> bool:
        return _bytes(root / _EFIVARS / name)[4:5] == b"\x01"

    return is_set(f"SecureBoot-{_GLOBAL}") and not is_set(f"MokSBStateRT-{_SHIM}")


def _is_trusted(root: Path, certificate: bytes) -> bool:
    key_id = _KEY_ID.search(certificate)
    if key_id and key_id[1].hex() in (files.read_text(root / "proc/keys") or ""):
        return True
    return _is_on(root) and any(certificate in _bytes(path) for pattern in _ENROLLED for path in root.glob(pattern))


def _certificate(path: Path) -> bytes:
    """Return the certificate in DER, or nothing if it cannot be read."""
    data = _bytes(path)
    pem = re.search(rb"-----BEGIN CERTIFICATE-----([^-]*)-----END", data)
    try:
        return base64.b64decode(pem[1]) if pem else data
    except binascii.Error:
        return b""


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
