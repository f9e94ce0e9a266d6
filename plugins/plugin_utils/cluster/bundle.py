"""The running gpuyard as one archive for a login node, with the libraries that this machine has for it."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import application

_COLLECTION = "ansible_collections/gpuyard/cluster"


class Library(NamedTuple):
    module: str
    least: tuple[int, ...]
    debian: str
    # The modules that it imports, in some or all of its versions.
    brings: tuple[str, ...] = ()
    needed: bool = True


# All work without their compiled parts, so one copy serves every Python and processor.
_LIBRARIES = {
    "charset-normalizer": Library("charset_normalizer", (3, 3), "python3-charset-normalizer"),
    "click": Library("click", (8, 1), "python3-click"),
    "Jinja2": Library("jinja2", (3,), "python3-jinja2", ("markupsafe",)),
    "PyYAML": Library("yaml", (6,), "python3-yaml"),
    "rich": Library("rich", (13,), "python3-rich", ("markdown_it", "mdurl", "pygments", "commonmark")),
    "httpx": Library("httpx", (0, 28), "", ("httpcore", "h11", "idna", "certifi"), needed=False),
}


@functools.cache
def release() -> str:
    """A name that changes with any file of ours, and with any library's version."""
    digest = hashlib.sha256(json.dumps(_carried()).encode())
    for name, path in _own_files():
        digest.update(name.encode() + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return f"{_version()}-{digest.hexdigest()[:12]}"


def lacking() -> dict[str, str]:
    """What the node has to get by itself: each requirement for pip, with Debian's package."""
    absent = {name: each for name, each in _LIBRARIES.items() if each.needed and name not in _carried()}
    return {f"{name}>={'.'.join(map(str, each.least))}": each.debian for name, each in absent.items()}


def write(path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for name, source in (*_own_files(), *_library_files()):
            archive.write(source, name)
        metadata = f"Metadata-Version: 2.1\nName: gpuyard\nVersion: {_version()}\n"
        archive.writestr(f"gpuyard-{_version()}.dist-info/METADATA", metadata)


def _version() -> str:
    if (application.COLLECTION / "MANIFEST.json").exists():
        return str(json.loads((application.COLLECTION / "MANIFEST.json").read_bytes())["collection_info"]["version"])
    return str(re.findall(r"(?m)^version: (\S+)", (application.COLLECTION / "galaxy.yml").read_text())[0])


def _own_files() -> Iterator[tuple[str, Path]]:
    yield from _below(application.folder(), "gpuyard")
    for part in ("module_utils", "plugin_utils"):
        yield from _below(application.COLLECTION / "plugins" / part, f"{_COLLECTION}/plugins/{part}")


@functools.cache
def _carried() -> dict[str, str]:
    found = {}
    for name, library in _LIBRARIES.items():
        try:
            version = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
        if tuple(map(int, re.findall(r"[0-9]+", version))) >= library.least:
            found[name] = version
    return found


def _library_files() -> Iterator[tuple[str, Path]]:
    for library in map(_LIBRARIES.__getitem__, _carried()):
        for module in (library.module, *library.brings):
            if (spec := importlib.util.find_spec(module)) and spec.origin and spec.submodule_search_locations:
                yield from _below(Path(spec.origin).parent, module)


def _below(folder: Path, name: str) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        left_out = path.suffix in (".pyc", ".so") or any(part.startswith((".", "__pycache__")) for part in inside.parts)
        if not left_out and path.is_file():
            yield f"{name}/{inside.as_posix()}", path
