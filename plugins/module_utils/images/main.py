"""An import on a login node that is reached over SSH. The request comes on standard input, since it has secrets."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from ..common.errors import GpuyardError
from .importer import import_image


def main() -> int:
    request = json.load(sys.stdin)
    os.environ.update(request["environment"])
    try:
        output = Path(request["output"])
        output.parent.mkdir(parents=True, exist_ok=True)
        import_image(request["uri"], output, progress=lambda line: print(line, file=sys.stderr, flush=True))
    except (GpuyardError, OSError) as error:
        print(error)
        return 1
    return 0
