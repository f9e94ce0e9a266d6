"""data.json, in either of its shapes."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Document, Field, load, nearest

from gpuyard.log import logger

# In the order in which they are tried.
KINDS = ("custom", "local", "minio", "nas", "aws")
_KEYS = ("path", "home", "mirrorlocal", "readwrite", "args")


@dataclass(frozen=True)
class Provider:
    kind: str
    path: str
    home: str = ""
    mirror: str = ""
    readwrite: bool = False
    # Shell text.
    args: str = ""


@dataclass(frozen=True)
class Sources:
    providers: Mapping[str, tuple[Provider, ...]] = field(default_factory=dict)
    mirror: str = ""


def read_sources(file: Path | None, extra: Mapping[str, Any]) -> Sources:
    """Read data.json. An entry of `extra`, a context's "data", replaces the file's entry of that name."""
    tops = [Field(load(file, logger.warning, defer_errors=True), logger.warning, comments=True)] if file else []
    tops.append(Field(Document.of({"data": extra}, "The context"), logger.warning, comments=True)["data"])
    providers, mirror = {}, ""
    for top in tops:
        for name, entry in _flattened(top):
            if name.lower() == "mirrorlocal":
                mirror = entry.stripped() or ""
            else:
                providers[name] = _providers(entry)
    if problems := [problem for top in tops for problem in top.document.errors]:
        raise GpuyardError("\n".join(dict.fromkeys(problems)))
    return Sources(providers, mirror)


def _flattened(top: Field) -> Iterator[tuple[str, Field]]:
    for name, entry in top.entries().items():
        if name.strip().lower() == "data_sources":
            yield from _flattened(entry)
        else:
            yield name.strip(), entry


def _providers(entry: Field) -> tuple[Provider, ...]:
    given = _known(entry, (*KINDS, "mirrorlocal"))
    providers = tuple(_provider(kind, given[kind], given["mirrorlocal"]) for kind in KINDS if given[kind].given)
    # Otherwise a misspelt provider would pass for an entry that needs no data.
    if not providers and any(key.strip().lower() not in given for key in entry.entries()):
        entry.error(f"names no known provider. Use one of {', '.join(KINDS)}.")
    return providers


def _provider(kind: str, block: Field, shared_mirror: Field) -> Provider:
    mirror = shared_mirror.stripped() or ""
    given = _known(block, _KEYS)
    path, home, own_mirror, args = (given[key].stripped() or "" for key in ("path", "home", "mirrorlocal", "args"))
    if not path:
        given["path"].error('is missing. Say where the data is, as in {"path": "/data/set"}.')
    elif kind in ("minio", "aws") and not re.fullmatch(r"(?is)(s3://)?\w[\w.-]*(/.*)?", path, re.ASCII):
        given["path"].error("has to be s3://BUCKET/PREFIX. The endpoint and the keys go in credential.json.")
    elif kind == "custom" and posixpath.normpath(path).split("/")[0] in ("", ".."):
        given["path"].refuse("Name a script of the project, from the project's root.")
    if home and (not home.startswith("/") or "," in home or not posixpath.normpath(home).strip("/")):
        given["home"].refuse("Give an absolute path in the container, without a comma.")
    if own_mirror and kind == "local":
        given["mirrorlocal"].error("local data is mounted where it is, and has no mirror. Remove the key.")
    if args and kind != "custom":
        given["args"].warn("has no effect: only a custom provider runs a script.")
    readwrite = bool(given["readwrite"].flag())
    return Provider(kind, path, home and posixpath.normpath(home), own_mirror or mirror, readwrite, args)


def _known(block: Field, known: Sequence[str]) -> dict[str, Field]:
    """Return a field for each known key, in whatever letter case it is written."""
    found = {}
    for written, entry in block.entries().items():
        key = written.strip().lower()
        if key in found:
            entry.error("is there twice, in different letter cases. Keep one.")
        elif key in known:
            found[key] = entry
        else:
            entry.warn(f'unknown key, ignored. The nearest known one is "{nearest(key, known)}".')
    return {key: found.get(key) or block[key] for key in known}
