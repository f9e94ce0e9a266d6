"""The name of an image, in any of the spellings that people use."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass

from ..common.errors import GpuyardError

DOCKER_HUB = "registry-1.docker.io"
HUB_NAMES = (DOCKER_HUB, "docker.io", "index.docker.io")
ENGINES = {"dockerd": "docker", "podman": "podman"}
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")

_ARCHIVE_SCHEMES = ("docker-archive", "oci-archive", "oci")
_ARCHIVE_SUFFIX = re.compile(r"\.(tar|tar\.gz|tgz)\Z", re.IGNORECASE)
_HOST = re.compile(r"[a-z0-9]([a-z0-9._-]*[a-z0-9])?(:(?P<port>[0-9]{1,5}))?")
_PATH_PART = re.compile(r"[a-z0-9]([a-z0-9._-]*[a-z0-9])?")
_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,127}")
_USER = re.compile(r"[A-Za-z0-9_.!~*+$=,@-]+")
_ENGINE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9/._:-]*")
_FORMS = "Write docker://[REGISTRY#]IMAGE[:TAG], dockerd://IMAGE, podman://IMAGE or the path of a .tar archive."


@dataclass(frozen=True)
class Reference:
    """`scheme` is docker, dockerd, podman, docker-archive, oci-archive, oci, or archive if only the content can tell.

    For an archive, `name` is its path and `tag` chooses among the images in it. For an engine, `name` holds the tag.
    """

    scheme: str
    name: str
    registry: str = ""
    tag: str = ""
    digest: str = ""
    user: str = ""

    @property
    def file_name(self) -> str:
        """Return enroot 4's name for the imported file. enroot reads no archives, so those keep their own name."""
        if self.scheme == "docker":
            name = self.name.removeprefix("library/") if self.registry == DOCKER_HUB else self.name
            return f"{name.replace('/', '+')}+{self.digest or self.tag}.sqsh"
        if self.scheme in ENGINES:
            return re.sub("[:/]", "+", self.name) + ".sqsh"
        stem = _ARCHIVE_SUFFIX.sub("", posixpath.basename(self.name.rstrip("/"))).lstrip(".") or "image"
        return re.sub("[:/]", "+", f"{stem}+{self.tag}" if self.tag else stem) + ".sqsh"

    def __str__(self) -> str:
        if self.scheme == "archive":
            return self.name
        if self.scheme in ENGINES:
            return f"{self.scheme}://{self.name}"
        tag = f":{self.tag}" if self.tag else ""
        if self.scheme != "docker":
            return f"{self.scheme}:{self.name}{tag}"
        user, digest = f"{self.user}@" if self.user else "", f"@{self.digest}" if self.digest else ""
        return f"docker://{user}{self.registry}#{self.name}{tag}{digest}"


def parse_reference(text: str) -> Reference:
    """Parse a name without touching any file. No error repeats a part of it that could be a password."""
    text = text.strip().lstrip("\ufeff")
    if not text:
        raise GpuyardError(f"The image's name is empty. {_FORMS}")
    if not text.isprintable():
        raise GpuyardError(f"The image's name holds a line break or another control character. {_FORMS}")
    scheme, colon, rest = text.partition(":")
    scheme = scheme.lower()
    if colon and scheme in _ARCHIVE_SCHEMES:
        return _archive(scheme, rest.removeprefix("//"))
    if re.fullmatch("[a-z][a-z0-9+.-]*", scheme) and rest.startswith("//"):
        if scheme == "docker":
            return _in_registry(rest[2:])
        _refuse_password(rest)
        if scheme not in ENGINES:
            raise GpuyardError(f'Images cannot be imported from "{scheme}://". {_FORMS}')
        if not _ENGINE_NAME.fullmatch(rest[2:]):
            raise GpuyardError(f'"{text}" is not an image\'s name. Take one from `{ENGINES[scheme]} images`.')
        return Reference(scheme, rest[2:])
    if _ARCHIVE_SUFFIX.search(text):
        return _archive("archive", text)
    if text.startswith(("/", ".", "~")) or text.lower().endswith((".sqsh", ".sif")):
        _refuse_password(text)
        raise GpuyardError(
            f'"{text}" names a file, but not a .tar, .tar.gz or .tgz archive. A .sqsh or .sif needs no import. '
            "For an archive with another name write docker-archive:PATH or oci-archive:PATH, for a folder oci:PATH."
        )
    return _in_registry(text)


def _refuse_password(text: str) -> None:
    if re.search(":|%3a", text.rpartition("@")[0], re.IGNORECASE):
        raise GpuyardError(
            "The image's name seems to hold a password (USER:PASSWORD@), which logs and process lists would show. "
            "Take it out, and set GPUYARD_REGISTRY_USER and GPUYARD_REGISTRY_PASSWORD instead."
        )


def _archive(scheme: str, text: str) -> Reference:
    if not text.startswith(("/", ".")):
        _refuse_password(text)
    path, _, tag = (text, "", "") if _ARCHIVE_SUFFIX.search(text) else text.partition(":")
    if not path:
        raise GpuyardError(f'"{scheme}:" needs a path after it, as in {scheme}:/data/image.tar.')
    return Reference(scheme, path, tag=tag)


def _in_registry(text: str) -> Reference:
    digest = ""
    if found := re.search(r"[@:](sha256:[^@]*)\Z", text):
        text, digest = text[: found.start()], found[1]
    _refuse_password(text)
    user, at, place = text.rpartition("@")

    def wrong(problem: str) -> GpuyardError:
        return GpuyardError(f'The image "{place[:300]}": {problem}')

    if at and not _USER.fullmatch(user):
        raise wrong(f"what stands before the @ is not a user's name. {_FORMS}")
    if digest and not DIGEST.fullmatch(digest):
        raise wrong("its digest must be sha256: and 64 lower-case hexadecimal digits.")
    registry, mark, name = place.partition("#")
    if not mark:
        registry, slash, name = place.partition("/")
        if not (slash and (re.search("[.:]", registry) or registry == "localhost")):
            registry, name = DOCKER_HUB, place
    registry = registry.lower()
    host = _HOST.fullmatch(registry)
    if not host or not 0 < int(host["port"] or 1) < 65536:
        raise wrong("its registry must be a host's name or an IPv4 address, with a :PORT if needed.")
    name, colon, tag = name.partition(":")
    if len(name) > 255 or not all(_PATH_PART.fullmatch(part) for part in name.split("/")):
        raise wrong(f"a name has up to 255 lower-case letters and digits, with . _ - or / between them. {_FORMS}")
    if colon and not _TAG.fullmatch(tag):
        raise wrong("a tag has 1 to 128 letters, digits and _, and after the first also . and -.")
    if registry in HUB_NAMES:
        registry, name = DOCKER_HUB, name if "/" in name else f"library/{name}"
    return Reference("docker", name, registry, tag or ("" if digest else "latest"), digest, user)
