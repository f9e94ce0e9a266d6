"""Run a program from module_utils on a target. The request goes on standard input, since it may have secrets."""

import base64
import json
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.packing import build

from gpuyard.core import shell
from gpuyard.target import python
from gpuyard.target.transports import CommandResult, Local, Transport

NO_PYTHON = python.NO_PYTHON

_LOADER = (
    "import base64, runpy, sys, tempfile\n"
    "with tempfile.NamedTemporaryFile(suffix='.pyz') as file:\n"
    "    file.write(base64.b64decode(sys.stdin.readline())); file.flush()\n"
    "    runpy.run_path(file.name, run_name='__main__')"
)


def module_loader() -> str:
    """Return the shell text that defines `_load_modules`, for environment modules."""
    return shell.fragments_beside(__file__)("modules.sh")


def run(transport: Transport, entry: str, request: Mapping[str, Any], modules: Sequence[str] = ()) -> CommandResult:
    """`modules` are loaded first, for the Python or the tools that they may bring."""
    find = f"_python={shlex.quote(sys.executable)}" if isinstance(transport, Local) else python.finder()
    stdin = base64.b64encode(build(entry)) + b"\n" + json.dumps(request).encode()
    script = f'{find}\nexec "$_python" -I -c {shlex.quote(_LOADER)}'
    if modules:
        # One that only the compute nodes have is no reason to stop.
        load = f'for _each in {shell.words(modules)}; do _load_modules "$_each" >&2 < /dev/null; done'
        script = shell.words(["exec", "bash", "-c", "\n".join([module_loader(), load, script])])
    return transport.execute(script, stdin, timeout=None, live=True)
