"""Read the small notations of sysfs, procfs and vendor tools. What cannot be read is None or empty, never an error."""

from __future__ import annotations

import re
import unicodedata

_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_MOST_CPUS = 65536


def number(text: str | None) -> int | None:
    """Read "12" or "12 MiB"."""
    match = re.match(r"\s*([0-9]{1,20})(?!\S)", text or "")
    return int(match[1]) if match else None


def decimal(text: str | None) -> float | None:
    """Read "699.18" or "699.18 W"."""
    match = re.match(r"\s*([0-9]{1,9}(?:\.[0-9]{1,9})?)(?!\S)", text or "")
    return float(match[1]) if match else None


def hexadecimal(text: str | None) -> int | None:
    match = re.fullmatch(r"\s*(?:0x)?([0-9a-f]{1,16})\s*", (text or "").lower())
    return int(match[1], 16) if match else None


def pairs(text: str, separator: str) -> dict[str, str]:
    """Read lines of a key and a value."""
    parts = (line.strip().partition(separator) for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in parts}


def pci_address(text: str | None) -> str | None:
    """Spell an address as sysfs does. nvidia-smi uses upper case and eight digits for the domain."""
    match = _ADDRESS.fullmatch((text or "").strip().lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


def pci_order(address: str) -> tuple[int, str]:
    """A sort key that allows for domains of more than four digits."""
    return len(address), address


def cpu_list(text: str) -> set[int]:
    """Read "0-15,32-47"."""
    cpus: set[int] = set()
    for first, last in re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text):
        cpus.update(range(int(first), min(int(last or first) + 1, _MOST_CPUS)))
    return cpus


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def label(text: str | None) -> str | None:
    """Return a name or an identifier, or None for the many ways in which a driver says that it does not know."""
    plain = unicodedata.normalize("NFC", without_colours(text or ""))
    clean = " ".join("".join(letter if letter.isprintable() else " " for letter in plain).split())
    unknown = re.fullmatch(r"|N/A|\[.*\]|Unknown.*|GPU is lost|GPU requires reset|.*\?\?.*", clean)
    return None if unknown else clean
