"""A stage's artifacts and blob storage, and whether their paths get in each other's way."""

import re
from collections.abc import Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs.access import (
    CONTAINER_NAME,
    access_for,
)
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field

from gpuyard.core.run import Artifact, Blob
from gpuyard.core.validate import path_faults
from gpuyard.formats.pipelines.read.findings import line_of, short

_ARCHIVES = ("none", "tar", "zip")
_SECRET = re.compile(r"[?@]|(?:sig|AccountKey|SharedAccessSignature)=", re.IGNORECASE)
_LONGEST_PATH = 4095


def read_artifacts(at: Field) -> list[tuple[Artifact, Field]]:
    """Read inputs or outputs. One whose path is at fault is kept, with no path, so that its links are checked."""
    read: dict[str, tuple[Artifact, Field]] = {}
    for item in at.items(lone=isinstance(at.value, dict)):
        if not isinstance(item.value, dict):
            item.error("is not an artifact. Write its name and its path as keys and values.")
            continue
        item.expect(("name", "path", "archive"))
        name, path, archive = item["name"].required().verbatim(), _path(item["path"]), archive_kind(item["archive"])
        if name in read:
            item["name"].refuse(f"Line {line_of(read[name][1])} has that name too. Keep one.")
        elif name:
            read[name] = Artifact(name, path, archive in ("tar", "zip")), item
    return list(read.values())


def archive_kind(at: Field) -> str | None:
    if not isinstance(at.value, dict):
        return at.choice(_ARCHIVES) if at.given else None
    kinds = [key.lower() for key in at.value]
    if len(kinds) > 1 or not set(kinds) <= set(_ARCHIVES):
        at.error("takes exactly one of none, tar and zip. Write {none: {}} or {tar: {}}.")
        return None
    for entry in at.entries().values():
        for option in entry.entries().values():
            option.warn("is ignored, since an archive is packed with the default settings.")
    return kinds[0] if kinds else None


def read_blobs(at: Field) -> list[tuple[Blob, Field]]:
    read = []
    for item in at.items(lone=True):
        # No message shows a value here, since it may be a URL with its secret.
        if not isinstance(item.value, dict):
            item.error("is not a mount. Write its container, blob_url and mount_path as keys and values.")
            continue
        item.expect(("container", "blob_url", "mount_path"))
        read.append((Blob(_url(item["blob_url"]), _container(item["container"]), _path(item["mount_path"])), item))
    return read


def check_paths(paths: Sequence[tuple[str, Field]]) -> None:
    """Compare what a stage is given, or what it leaves. An output may share its path with an input or a mount."""
    around: list[tuple[str, Field]] = []
    # In this order, what lies inside a folder follows it directly.
    for path, at in sorted((each for each in paths if each[0]), key=lambda each: each[0].split("/")):
        while around and not f"{path}/".startswith(f"{around[-1][0]}/"):
            around.pop()
        if around:
            outer, line = around[-1][0], line_of(around[-1][1])
            if outer == path:
                at.error(f"'{short(path)}' is also the path on line {line}. Give each artifact and mount its own.")
                continue
            at.warn(f"'{short(path)}' lies inside '{short(outer)}' (line {line}). Put them side by side.")
        around.append((path, at))


def _path(at: Field) -> str:
    if not (text := at.required().text()):
        return ""
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if "://" in text:
        at.error("is a URL. Write an absolute path in the container, such as /data.")
    elif not text.startswith("/") or not parts or ".." in parts:
        at.refuse("Write an absolute path in the container, such as /data: not / itself, and with no .. in it.")
    elif len(text.encode()) > _LONGEST_PATH:
        at.error(f"is longer than {_LONGEST_PATH:,} bytes, the limit for a path. Shorten it.")
    elif fault := next(path_faults("the path", text), None):
        at.error(fault)
    else:
        return "/" + "/".join(parts)
    return ""


def _url(at: Field) -> str:
    if not (text := (at.required().text() or "").strip()):
        if isinstance(at.value, str) and at.value.isspace():
            at.error("is missing. Add it.")
    elif _SECRET.search(text):
        at.error(
            "holds a query or a credential, such as a SAS token, which would end up in logs and run records. Write the "
            "account's address alone, and set AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_SAS_TOKEN where you start "
            "the pipeline. If this file was shared, revoke the secret."
        )
    else:
        at.read(lambda _: access_for(text, {}))
    return text


def _container(at: Field) -> str:
    text = at.required().verbatim() or ""
    if text and not CONTAINER_NAME.fullmatch(text):
        at.error("is not the name of a container. Write the name alone: 3 to 63 small letters, digits and hyphens.")
    return text
