"""What an image's manifests say, wherever they are kept."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..common.errors import GpuyardError
from .reference import DIGEST

# What reading JSON of the wrong shape raises.
MALFORMED = (ValueError, KeyError, IndexError, TypeError, AttributeError, RecursionError)
SIZE_LIMIT = 8_000_000


@dataclass(frozen=True)
class Contents:
    """One platform's image. `size` is that of its layers as they are stored, and `blobs` are their digests."""

    architecture: str
    size: int
    compressed: bool
    manifest: str = ""
    blobs: tuple[str, ...] = ()
    zstd: bool = False


def digest_of(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def read_contents(
    digest: str, architecture: str, manifest_at: Callable[[str], bytes], blob_at: Callable[[str], bytes], name: str
) -> Contents:
    """Follow `digest` through any indexes to the image for `architecture`. `name` is for messages."""
    try:
        manifest = json.loads(manifest_at(_checked(digest)))
        for _ in range(4):
            if "manifests" not in manifest:
                break
            digest = _checked(_choose(manifest["manifests"], architecture, name))
            manifest = json.loads(manifest_at(digest))
        kinds = [layer["mediaType"] for layer in manifest["layers"]]
        blobs = tuple(_checked(blob["digest"]) for blob in (manifest["config"], *manifest["layers"]))
        config = json.loads(blob_at(blobs[0]))
        if not kinds or "rootfs" not in config or config.get("os", "linux") != "linux":
            raise GpuyardError(f"{name} is not a Linux container image with files in it. Is the name right?")
        return Contents(
            architecture=str(config.get("architecture") or architecture),
            size=sum(int(layer["size"]) for layer in manifest["layers"]),
            compressed=any(kind.endswith(("gzip", "zstd")) for kind in kinds),
            manifest=digest,
            blobs=blobs,
            zstd=any(kind.endswith("zstd") for kind in kinds),
        )
    except MALFORMED:
        raise GpuyardError(
            f"{name}: the manifest is damaged, or neither OCI nor Docker's schema 2. Push or save the image again."
        ) from None


def _choose(entries: list[dict[str, Any]], architecture: str, name: str) -> str:
    offered = []
    for entry in entries:
        platform = entry.get("platform") or {"os": "linux", "architecture": architecture}
        if (platform["os"], platform["architecture"]) == ("linux", architecture):
            return str(entry["digest"])
        # Signatures and attestations are listed as "unknown".
        if platform["os"] != "unknown":
            offered.append(f"{platform['os']}/{platform['architecture']}")
    raise GpuyardError(
        f"{name} has no image for linux/{architecture}, only for: {', '.join(offered) or 'nothing'}. "
        "If it is meant for other machines, name their architecture (--arch, GPUYARD_IMAGE_ARCH)."
    )


def _checked(digest: str) -> str:
    """Refuse a malformed digest, since it becomes part of paths and URLs."""
    if not DIGEST.fullmatch(digest):
        raise ValueError("not a digest")
    return digest
