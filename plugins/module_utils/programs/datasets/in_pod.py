"""For a pod's shell. The request is a file, the logins come on standard input, and the answer is KIND|SIZE|PATH."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...common.errors import GpuyardError
from .names import STALE, data_size
from .providers import stage
from .repository import check_out


def main() -> int:
    request, logins = json.loads(Path(sys.argv[1]).read_bytes()), json.loads(sys.stdin.read() or "{}")
    try:
        print(_repository(request, logins) if "url" in request else _data(request, logins))
    except (GpuyardError, OSError) as error:
        # On one line, which becomes the reason in the model's row.
        _log(f"error: {' '.join(str(error).split())}")
        return 1
    return 0


def _log(line: str) -> None:
    print(f"gpuyard: {line}", file=sys.stderr, flush=True)


def _data(request: Mapping[str, Any], logins: Mapping[str, Any]) -> str:
    offers = [{**offer, **logins[offer["kind"]]} for offer in request["offers"]]
    staged = stage(request["name"], offers, _log, _log)
    placed = staged["placed"]
    kind = offers[staged["chosen"]]["kind"] + (STALE if placed["stale"] else "")
    return f"{kind}|{data_size(placed['size'])}|{placed['path']}"


def _repository(request: Mapping[str, Any], logins: Mapping[str, Any]) -> str:
    url = request["url"]
    try:
        commit = check_out(url, logins.get("git", {}), Path(request["cache"]), _log)
    except GpuyardError as error:
        raise GpuyardError(f"cannot check out {url}: {error} {request['advice']}") from None
    if not commit:
        raise GpuyardError(f"the image has no git, which a pod needs to check out {url}. Install it there.")
    return f"git||{request['cache']}/{commit}"
