"""blobs.pyz download|upload|upload-new FOLDER STATE_FILE URL CONTAINER [COVERED_PATH...]

The credentials are in the environment. `upload-new` replaces no blob, and keeps such files beside STATE_FILE.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from ...common.errors import GpuyardError
from . import folder, versions
from .access import Access, access_for
from .service import Container, Refused


def main() -> int:
    way, path, state, url, name, *covered = sys.argv[1:]
    access = Access(url, "")
    try:
        access = access_for(url, os.environ)
        container = Container(access, name)
        etags = Path(f"{state}.etags")
        if way == "download":
            Path(state).write_text(json.dumps(folder.download(container, Path(path), covered, _log)), encoding="ascii")
            etags.write_text(json.dumps(container.listed), encoding="ascii")
            return 0
        aside = Path(f"{state.removesuffix('.json')}-withheld").absolute() if way == "upload-new" else None
        try:
            sent = folder.upload(container, Path(path), json.loads(Path(state).read_bytes()), covered, _log, aside)
        finally:
            if container.uploaded and (notes := os.environ.get(versions.NOTES_VARIABLE)):
                key = versions.key(access.endpoint, name)
                versions.note(Path(notes), key, json.loads(etags.read_bytes()), container.uploaded)
        if sent:
            _log(f'{sent} file{"s" * (sent > 1)} went to the blob container "{name}".')
    except (GpuyardError, OSError) as error:
        verb, kept = ("download", "") if way == "download" else ("upload to", f" The files are kept in {path}.")
        reason = f"{str(error).rstrip('.')}.{_advice(error, access)}{kept}"
        _log(f'it cannot {verb} the blob container "{name}" of {access.endpoint}: {reason}')
        return 1
    return 0


def _advice(error: Exception, access: Access) -> str:
    if not isinstance(error, Refused) or error.status not in (401, 403, 404, 409):
        return ""
    if not access.key and not access.sas:
        return (
            " No credential for that account was given: export AZURE_STORAGE_CONNECTION_STRING, or "
            "AZURE_STORAGE_ACCOUNT with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN."
        )
    if error.code == "ContainerNotFound":
        return " There is no such container. Create it, or correct its name."
    return f" Check {access.variables[-1]}, what it permits, and this machine's clock."


def _log(line: str) -> None:
    print(f"gpuyard: {line}", file=sys.stderr)
