"""Stage data or check out code. The request, which has secrets, comes on standard input, and JSON goes out."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...common.errors import GpuyardError
from ...images.janitor import remove
from .providers import stage
from .repository import check_out


def main() -> int:
    messages: list[str] = []
    try:
        result = _serve(json.load(sys.stdin), messages.append)
    except GpuyardError as error:
        result = {"error": str(error)}
    except OSError as error:
        result = {"error": f"{error.filename or 'On the target'}: {error.strerror}."}
    except KeyboardInterrupt:
        return 130
    print(json.dumps({**result, "said": messages}))
    return 0


def _serve(request: Mapping[str, Any], log: Callable[[str], None]) -> dict[str, Any]:
    if request["action"] == "check_out":
        return {"commit": check_out(request["url"], request["login"], Path(request["cache"]), log)}
    if request["action"] == "release":
        remove([path for path in map(Path, request["paths"]) if path.parent.name == "private" and path.name.isalnum()])
        return {}
    return stage(request["name"], request["offers"], log, lambda line: print(line, file=sys.stderr, flush=True))
