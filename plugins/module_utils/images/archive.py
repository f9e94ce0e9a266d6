"""Images on disk: what `docker save` writes, an OCI archive, or an OCI folder."""

from __future__ import annotations

import gzip
import hashlib
import json
import posixpath
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..errors import GpuyardError
from .manifests import MALFORMED, SIZE_LIMIT, Contents, read_contents

_NAME_KEYS = ("org.opencontainers.image.ref.name", "io.containerd.image.name")


@dataclass(frozen=True)
class Archived:
    """`position` is the image's place in a Docker archive, and None in an OCI one."""

    digest: str
    contents: Contents
    position: int | None = None


def read_archive(path: Path, tag: str, architecture: str) -> Archived:
    """The content decides the kind. `tag` may be empty if there is only one image."""
    try:
        if path.is_dir():
            return _oci(path, {}, tag, architecture)
        documents, sizes, packed = _survey(path)
        if "manifest.json" in documents:
            images = json.loads(documents["manifest.json"])
            position = _choose(path, [image.get("RepoTags") or [] for image in images], tag)
            config = documents[posixpath.normpath(images[position]["Config"])]
            layers = [posixpath.normpath(name) for name in images[position]["Layers"]]
            contents = Contents(
                architecture=str(json.loads(config).get("architecture") or architecture),
                size=sum(sizes[name] for name in layers),
                compressed=bool(packed.intersection(layers)),
            )
            return Archived("sha256:" + hashlib.sha256(config).hexdigest(), contents, position)
        if "index.json" in documents:
            return _oci(path, documents, tag, architecture)
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        raise GpuyardError(f"{path} is not a tar file, or is cut short. Save or copy it again.") from None
    except (*MALFORMED, FileNotFoundError):
        raise GpuyardError(f"{path}: the list of images in it is missing or damaged. Save the image again.") from None
    raise GpuyardError(
        f"{path} is a tar file, but has no manifest.json or index.json. Use `docker save`, not `docker export`."
    )


def lay_out(path: Path, contents: Contents, layout: Path) -> None:
    """Make an OCI folder that holds only this image, so that no other tool has to choose."""
    layout.mkdir()
    if path.is_dir():
        (layout / "blobs").symlink_to(path / "blobs")
    else:
        (layout / "blobs/sha256").mkdir(parents=True)
        wanted = {_blob_path(digest) for digest in (contents.manifest, *contents.blobs)}
        for name, _, stream in _members(path):
            if name in wanted and stream:
                with (layout / name).open("wb") as copy:
                    shutil.copyfileobj(stream, copy, 1 << 20)
    manifest = (layout / _blob_path(contents.manifest)).read_bytes()
    kind = json.loads(manifest).get("mediaType") or "application/vnd.oci.image.manifest.v1+json"
    entry = {"mediaType": kind, "digest": contents.manifest, "size": len(manifest)}
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def _oci(path: Path, documents: dict[str, bytes], tag: str, architecture: str) -> Archived:
    def read(name: str) -> bytes:
        return documents[name] if documents else (path / name).read_bytes()

    def blob(digest: str) -> bytes:
        return read(_blob_path(digest))

    entries = json.loads(read("index.json"))["manifests"]
    # Some tools list each platform at the top, under one name.
    ours = [one for one in entries if one.get("platform", {}).get("architecture", architecture) == architecture]
    entries = ours or entries
    names = [[value for key, value in one.get("annotations", {}).items() if key in _NAME_KEYS] for one in entries]
    digest = entries[_choose(path, names, tag)]["digest"]
    return Archived(digest, read_contents(digest, architecture, blob, blob, str(path)))


def _choose(path: Path, names: list[list[str]], tag: str) -> int:
    if len(names) == 1 and not tag:
        return 0
    for position, own in enumerate(names):
        if any(name == tag or name.endswith(f"/{tag}") for name in own):
            return position
    offered = ", ".join(name for own in names for name in own) or "none has a name"
    problem = f'no image called "{tag}"' if tag else f"{len(names)} images"
    scheme = "oci" if path.is_dir() else "docker-archive"
    raise GpuyardError(f"{path} holds {problem}. Choose one ({offered}) with {scheme}:{path}:NAME.")


def _survey(path: Path) -> tuple[dict[str, bytes], dict[str, int], set[str]]:
    """In one pass, as going back in a compressed file starts it over: the JSON files, all sizes, what is compressed."""
    documents, sizes, packed = {}, {}, set()
    for name, size, stream in _members(path):
        sizes[name] = size
        start = stream.read(4) if stream else b""
        if start.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd")):
            packed.add(name)
        elif stream and size <= SIZE_LIMIT and start.lstrip()[:1] in (b"{", b"["):
            documents[name] = start + stream.read()
    return documents, sizes, packed


def _members(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with tarfile.open(path) as tar:
        for member in tar:
            yield posixpath.normpath(member.name), member.size, tar.extractfile(member) if member.isfile() else None


def _blob_path(digest: str) -> str:
    return "blobs/" + digest.replace(":", "/")
