"""Images on disk: what `docker save` writes, an OCI archive, or an OCI folder.

skopeo reads these too, but compresses each plain layer only for umoci to undo it, and not every release takes a .tgz.
"""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ..common.errors import GpuyardError
from .manifests import MALFORMED, SIZE_LIMIT, Contents, digest_of, read_contents

TAG = "image"

_NAME_KEYS = ("org.opencontainers.image.ref.name", "io.containerd.image.name")
_NOT_TAR = (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile)


@dataclass(frozen=True)
class Archived:
    """`layers` are paths in the archive, lowest first."""

    digest: str
    contents: Contents
    config: bytes
    layers: list[str]


@dataclass
class _Survey:
    """What one pass over a tar file finds. Going back in a compressed one would start it over."""

    documents: dict[str, bytes] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    packing: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)


def read_archive(path: Path, tag: str, architecture: str) -> Archived:
    """Read an archive or OCI folder, whose content shows its kind. A lone image needs no `tag`."""
    try:
        if path.is_dir():
            return _oci(path, {}, tag, architecture)
        survey = _survey(path)
        if "manifest.json" in survey.documents:
            return _docker(path, survey, tag, architecture)
        if "index.json" in survey.documents:
            return _oci(path, survey.documents, tag, architecture)
    except _NOT_TAR:
        raise GpuyardError(f"{path} is not a tar file, or is cut short. Save or copy it again.") from None
    except (*MALFORMED, FileNotFoundError):
        raise GpuyardError(f"{path}: the list of images in it is missing or damaged. Save the image again.") from None
    raise GpuyardError(
        f"{path} is a tar file, but has no manifest.json or index.json. Use `docker save`, not `docker export`."
    )


def lay_out(path: Path, image: Archived, layout: Path) -> None:
    """Make an OCI folder with only this image, tagged TAG. umoci then checks each layer against the configuration."""
    (layout / "blobs/sha256").mkdir(parents=True)
    try:
        stored = {name: _store(layout, "layer.v1.tar", stream) for name, stream in _files(path, set(image.layers))}
        layers = [stored[name] for name in image.layers]
    except (*_NOT_TAR, KeyError):
        raise GpuyardError(f"{path} lacks a layer, or is cut short. Save or copy it again.") from None
    config = _store(layout, "config.v1+json", io.BytesIO(image.config))
    manifest = json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode()
    entry = {**_store(layout, "manifest.v1+json", io.BytesIO(manifest)), "annotations": {_NAME_KEYS[0]: TAG}}
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def _docker(path: Path, survey: _Survey, tag: str, architecture: str) -> Archived:
    images = json.loads(survey.documents["manifest.json"])
    image = images[_choose(path, [one.get("RepoTags") or [] for one in images], tag)]
    config = survey.documents[posixpath.normpath(image["Config"])]
    # A layer that is there twice is a link the second time.
    layers = [survey.links.get(name, name) for name in map(posixpath.normpath, image["Layers"])]
    packing = {survey.packing[name] for name in layers}
    contents = Contents(
        architecture=str(json.loads(config).get("architecture") or architecture),
        size=sum(survey.sizes[name] for name in layers),
        compressed=any(packing),
        zstd="+zstd" in packing,
    )
    return Archived(digest_of(config), contents, config, layers)


def _oci(path: Path, documents: dict[str, bytes], tag: str, architecture: str) -> Archived:
    def read(name: str) -> bytes:
        return documents[name] if documents else (path / name).read_bytes()

    def blob(digest: str) -> bytes:
        data = read(blob_path(digest))
        if digest_of(data) != digest:
            raise ValueError("another checksum")
        return data

    entries = json.loads(read("index.json"))["manifests"]
    # Some tools list each platform at the top, under one name.
    ours = [one for one in entries if one.get("platform", {}).get("architecture", architecture) == architecture]
    entries = ours or entries
    names = [[value for key, value in one.get("annotations", {}).items() if key in _NAME_KEYS] for one in entries]
    digest = entries[_choose(path, names, tag)]["digest"]
    contents = read_contents(digest, architecture, blob, blob, str(path))
    config, *layers = contents.blobs
    return Archived(digest, contents, blob(config), list(map(blob_path, layers)))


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


def _survey(path: Path) -> _Survey:
    survey = _Survey()
    with tarfile.open(path) as tar:
        for member in tar:
            name = posixpath.normpath(member.name)
            if member.issym() or member.islnk():
                folder = posixpath.dirname(name) if member.issym() else ""
                survey.links[name] = posixpath.normpath(posixpath.join(folder, member.linkname))
            elif stream := tar.extractfile(member):
                start = stream.read(16)
                survey.sizes[name], survey.packing[name] = member.size, _packing(start)
                if member.size <= SIZE_LIMIT and start.lstrip()[:1] in (b"{", b"["):
                    survey.documents[name] = start + stream.read()
    return survey


def _files(path: Path, names: set[str]) -> Iterator[tuple[str, IO[bytes]]]:
    if path.is_dir():
        for name in names:
            with (path / name).open("rb") as file:
                yield name, file
        return
    with tarfile.open(path) as tar:
        for member in tar:
            name = posixpath.normpath(member.name)
            if name in names and member.isfile() and (stream := tar.extractfile(member)):
                yield name, stream


def _store(layout: Path, kind: str, stream: IO[bytes]) -> dict[str, Any]:
    checksum, new = hashlib.sha256(), layout / "new"
    with new.open("wb") as file:
        chunk = stream.read(1 << 20)
        kind += _packing(chunk)
        while chunk:
            checksum.update(chunk)
            file.write(chunk)
            chunk = stream.read(1 << 20)
    digest, size = f"sha256:{checksum.hexdigest()}", new.stat().st_size
    new.replace(layout / blob_path(digest))
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": size}


def _packing(start: bytes) -> str:
    return "+gzip" if start.startswith(b"\x1f\x8b") else "+zstd" if start.startswith(b"\x28\xb5\x2f\xfd") else ""


def blob_path(digest: str) -> str:
    return "blobs/" + digest.replace(":", "/")
