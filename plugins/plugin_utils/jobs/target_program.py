"""Run a program from module_utils on a target. The request goes on standard input, since it may have secrets."""

import base64
import json
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from ..backends.transports import Local, Reply, Transport
from ..packing import build
from . import target_python

NO_PYTHON = target_python.NO_PYTHON

_LOADER = (
    "import base64, runpy, sys, tempfile\n"
    "with tempfile.NamedTemporaryFile(suffix='.pyz') as file:\n"
    "    file.write(base64.b64decode(sys.stdin.readline())); file.flush()\n"
    "    runpy.run_path(file.name, run_name='__main__')"
)


def run(transport: Transport, entry: str, request: Mapping[str, Any]) -> Reply:
    find = f"_python={shlex.quote(sys.executable)}" if isinstance(transport, Local) else target_python.finder()
    stdin = base64.b64encode(build(entry)) + b"\n" + json.dumps(request).encode()
    return transport.execute(f'{find}\nexec "$_python" -I -c {shlex.quote(_LOADER)}', stdin, timeout=None, live=True)
