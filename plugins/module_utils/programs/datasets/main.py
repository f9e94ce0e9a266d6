"""The request comes on standard input, since it has secrets. The answer is JSON; progress is on standard error."""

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
    said: list[str] = []
    try:
        answer = _answer(json.load(sys.stdin), said.append)
    except GpuyardError as error:
        answer = {"error": str(error)}
    except OSError as error:
        answer = {"error": f"{error.filename or 'On the target'}: {error.strerror}."}
    except KeyboardInterrupt:
        return 130
    print(json.dumps({**answer, "said": said}))
    return 0


def _answer(request: Mapping[str, Any], say: Callable[[str], None]) -> dict[str, Any]:
    if request["action"] == "check_out":
        return {"commit": check_out(request["url"], request["login"], Path(request["cache"]), say)}
    if request["action"] == "release":
        remove([path for path in map(Path, request["paths"]) if path.parent.name == "private" and path.name.isalnum()])
        return {}
    return stage(request["name"], request["offers"], say, lambda line: print(line, file=sys.stderr, flush=True))
