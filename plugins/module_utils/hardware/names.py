"""Short, stable GPU types. They end up in users' job scripts, so a type that has been given never changes."""

from __future__ import annotations

import re

_BRANDS = {"nvidia", "geforce", "tesla", "quadro", "grid", "amd", "instinct", "radeon"}
# Words after the model's number that make it another product. Memory size and form factor do not.
_VARIANTS = {"ti", "super", "ada", "d", "laptop", "xt", "xtx", "gre"}

# PCI device ids, for cards that their driver does not name.
_NVIDIA_IDS = {
    "k80": (0x102D,),
    "p100": (0x15F7, 0x15F8, 0x15F9),
    "v100": (0x1DB1, 0x1DB4, 0x1DB5, 0x1DB6),
    "t4": (0x1EB8,),
    "a100": (0x20B0, 0x20B2, 0x20B5, 0x20F1),
    "a30": (0x20B7,),
    "a40": (0x2235,),
    "a10": (0x2236,),
    "rtx3090": (0x2204,),
    "h100": (0x2321, 0x2330, 0x2331),
    "h200": (0x2335, 0x233B),
    "gh200": (0x2342,),
    "rtx4090": (0x2684,),
    "l40": (0x26B5,),
    "l40s": (0x26B9,),
    "l4": (0x27B8,),
    "b200": (0x2901,),
    "gb200": (0x2941,),
}
_INSTINCT_IDS = {
    "mi50": (0x66A1,),
    "mi100": (0x738C, 0x738E),
    "mi250x": (0x7408,),
    "mi250": (0x740C,),
    "mi210": (0x740F,),
    "mi300a": (0x74A0,),
    "mi300x": (0x74A1, 0x74A9, 0x74B5, 0x74BD),
    "mi308x": (0x74A2, 0x74A8, 0x74B6),
    "mi325x": (0x74A5, 0x74B9),
    "mi350x": (0x75A0, 0x75B0),
    "mi355x": (0x75A3, 0x75B3),
}


def type_from_name(name: str | None) -> str | None:
    """Turn "NVIDIA A100-SXM4-80GB" into "a100", and "GeForce RTX 2080 Ti" into "rtx2080ti"."""
    words = [word for word in re.findall(r"[a-z0-9]+", (name or "").lower()) if word not in _BRANDS]
    if words == ["graphics", "device"]:  # What a driver calls a card that is newer than itself.
        return None
    end = next((index + 1 for index, word in enumerate(words) if not word.isalpha()), len(words))
    short = "".join(words[:end] + [word for word in words[end:] if word in _VARIANTS])[:32]
    # Slurm would read a type that starts with a digit as a count.
    return short if short[:1].isalpha() else None


def nvidia_type(name: str | None, device: int | None) -> str:
    """Return the type for a card's name. A vGPU's ends in its profile: "NVIDIA A10-4Q" gives "a10_4q"."""
    vgpu = re.fullmatch(r"(.+?)-((?:[0-9]+-)?[0-9]+[ABCQ])", name or "")
    card = type_from_name(vgpu[1] if vgpu else name) or _by_id(_NVIDIA_IDS, device) or _unnamed("nvidia", device)
    return f"{card}_{vgpu[2].lower().replace('-', '_')}" if vgpu else card


def amd_type(name: str | None, device: int | None, gfx_version: int | None) -> str:
    """Return the type by device id if possible, since a card's name is whatever the board's maker wrote."""
    architecture = None
    if gfx_version:
        architecture = f"gfx{gfx_version // 10000}{gfx_version // 100 % 100:x}{gfx_version % 100:x}"
    marketed = re.search(r"(?i)\b(?:instinct|radeon)\b.*[0-9].*", name or "")
    named = type_from_name(marketed[0]) if marketed else None
    return _by_id(_INSTINCT_IDS, device) or named or architecture or _unnamed("amd", device)


def amd_model(name: str | None, device: int | None) -> str | None:
    known = _by_id(_INSTINCT_IDS, device)
    return name or (f"AMD Instinct {known.upper()}" if known else None)


def slice_type(card_type: str, profile: str) -> str:
    """Spell "1g.10gb+me" so that no Slurm option takes a part of it for syntax."""
    return f"{card_type}_{re.sub(r'[^a-z0-9.]', '_', profile.replace('-', '_no'))}"


def _by_id(table: dict[str, tuple[int, ...]], device: int | None) -> str | None:
    return next((name for name, ids in table.items() if device in ids), None)


def _unnamed(vendor: str, device: int | None) -> str:
    return f"{vendor}_{device:04x}" if device else vendor
