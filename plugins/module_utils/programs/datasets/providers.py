"""Try the providers of one data set in turn."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...common.errors import GpuyardError
from .logins import private_folder
from .mirror import Copy, Mirror, Unlisted
from .names import digest, folder_name
from .nas import NasSource
from .s3 import S3Error
from .s3_source import S3Source, access_for
from .source import Unreachable

Log = Callable[[str], None]
Offer = Mapping[str, Any]


def stage(name: str, offers: Sequence[Offer], log: Log, progress: Log) -> dict[str, Any]:
    started, losses = time.monotonic(), list[str]()
    spares: list[tuple[int, Mirror]] = []

    def chosen(index: int, placed: Mapping[str, Any], warning: str = "") -> dict[str, Any]:
        origin = f"{offers[index]['kind']} {offers[index]['path']}"
        head = f"Warning: no provider of {name} can be reached. {warning} {origin}." if warning else ""
        log((head or f"Data {name} comes from {origin}.") + "".join(f"\n  not from {loss}" for loss in losses))
        return {"chosen": index, "placed": {**placed, "seconds": time.monotonic() - started, "stale": bool(warning)}}

    for index, offer in enumerate(offers):
        try:
            if offer["fault"]:
                raise Unreachable(offer["fault"])
            if offer["kind"] == "local" or (offer["kind"] == "nas" and not (offer["nodes"] or offer["mirror_named"])):
                return chosen(index, _in_place(offer))
            mirror = _mirror(name, offer, progress)
            if offer["kind"] == "custom":
                kept = offer["mirror_named"]
                path = mirror.writable("files") if kept else mirror.private(None)
                return chosen(index, {"path": str(path), "private": not kept})
            return chosen(index, _placed(offer, mirror, _updated(offer, mirror, log)))
        except (Unreachable, S3Error) as error:
            losses.append(f"{offer['kind']} {offer['path']}: {error}")
            if isinstance(error, Unlisted):
                spares.append((index, mirror))
        except OSError as error:
            raise GpuyardError(
                f"Cannot write the data {name} to {offer['mirror']}: {error.strerror}. "
                "Mend that, or name another folder in mirrorlocal. The next run resumes the copy."
            ) from None
    for index, mirror in spares:
        if copy := mirror.whole():
            return chosen(index, _placed(offers[index], mirror, copy), f"Using the mirror, made {copy.made}, of")
    reasons = "".join(f"\n  {loss}" for loss in losses)
    raise GpuyardError(f"No provider can give the data {name}. Mend one in data.json or credential.json:{reasons}")


def _in_place(offer: Offer) -> dict[str, Any]:
    path = Path.home() / os.path.expanduser(offer["path"])
    note = ", and NAS_NODES names no host" if offer["kind"] == "nas" else ""
    try:
        if path.is_file():
            path.open("rb").close()
            return {"path": str(path), "file": path.name, "size": path.stat().st_size}
        with os.scandir(path) as names:
            # What a share leaves behind when it is not mounted.
            if note and not any(names):
                raise Unreachable(f"the folder is empty on the target{note}")
    except OSError as error:
        raise Unreachable(f"{error.strerror} on the target{note}") from None
    return {"path": str(path)}


def _mirror(name: str, offer: Offer, progress: Log) -> Mirror:
    """Return this source's own mirror, so that two projects with one name for different data never share it."""
    origin = [offer["path"], sorted(node["host"] for node in offer.get("nodes", ()))]
    if "login" in offer:
        origin.append(access_for(offer["kind"], offer["login"], offer["variables"], os.environ).endpoint)
    leaf = f"{offer['kind']}-{digest(os.getuid(), *origin, offer['script'])}"
    folder = Path(os.path.abspath(os.path.expanduser(offer["mirror"])), folder_name(name), leaf)
    return Mirror(folder, lambda line: progress(f"Data {name}: {line}"))


def _updated(offer: Offer, mirror: Mirror, log: Log) -> Copy:
    if offer["kind"] != "nas":
        access = access_for(offer["kind"], offer["login"], offer["variables"], os.environ)
        return mirror.update(S3Source(access, offer["path"]))
    failures, answered = list[str](), False
    for node in offer["nodes"] or [{}]:
        label = node.get("name") or node.get("host") or "the target"
        with private_folder() as folder:
            try:
                try:
                    source = NasSource(offer["path"], node, folder)
                except GpuyardError as error:
                    raise Unreachable(str(error)) from None
                copy = mirror.update(source)
            except Unreachable as error:
                failures.append(f"{label}: {error}")
                answered = answered or not isinstance(error, Unlisted)
                continue
        if failures:
            log(f"NAS node {label} answers, after {'; '.join(failures)}")
        return copy
    raise (Unreachable if answered else Unlisted)("; ".join(failures))


def _placed(offer: Offer, mirror: Mirror, copy: Copy) -> dict[str, Any]:
    path = mirror.private(copy) if offer["readwrite"] else copy.path
    return {"path": str(path), "size": copy.size, "private": offer["readwrite"]}
