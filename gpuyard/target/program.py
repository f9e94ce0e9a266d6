"""Bring a program from module_utils to a target, as a zipapp: in the work folder, inside a text, or over a shell."""

import json
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from gpuyard.core import shell
from gpuyard.target.transports import CommandResult, Local, Transport

# The exit status where the target has no Python that is new enough.
NO_PYTHON = 127
_PYTHON_VARIABLE = "GPUYARD_PYTHON"

_LOADER = """\
import base64, gzip, runpy, sys, tempfile

with tempfile.NamedTemporaryFile(suffix=".pyz") as file:
    file.write(gzip.decompress(base64.b64decode({})))
    file.flush()
    runpy.run_path(file.name, run_name="__main__")
"""
_fragment = shell.fragments_beside(__file__)


def python_finder() -> str:
    """Return POSIX sh that sets $_python to a Python 3.9 or newer, or says what to do and exits."""
    # Our own variable wins over the target's.
    chosen = os.environ.get(_PYTHON_VARIABLE)
    own = f"{_PYTHON_VARIABLE}={shell.path(chosen) if '/' in chosen else shell.word(chosen)}\n" if chosen else ""
    return f"{_fragment('python.sh')}{own}_find_python || exit"


def python_finder_for(transport: Transport) -> str:
    """Like `python_finder`, but on this machine it takes the Python that runs us."""
    return f"_python={shell.word(sys.executable)}" if isinstance(transport, Local) else python_finder()


def module_loader() -> str:
    """Return the shell text that defines `_load_modules`, for environment modules."""
    return _fragment("modules.sh")


def packed(entry: str) -> bytes:
    """The zipapp that calls `main` of this module below module_utils."""
    # Imported here, so that a submission which needs no program does not wait for it to load.
    from ansible_collections.gpuyard.cluster.plugins.plugin_utils import packing

    return packing.build(entry)


def as_file(entry: str) -> str:
    """Return the zipapp as a text for Request.files, which shell.encoded turns back into the same bytes."""
    return packed(entry).decode(errors="surrogateescape")


def as_base64(entry: str) -> str:
    """The zipapp in lines that `base64 --decode | gzip --decompress` restores."""
    import base64
    import gzip

    return base64.encodebytes(gzip.compress(packed(entry), compresslevel=6, mtime=0)).decode().rstrip()


def as_script(entry: str) -> str:
    """A Python script that holds the zipapp and runs it, for Job.files."""
    return f'"""gpuyard\'s {entry}, as a zipapp."""\n' + _LOADER.format(f'"""\n{as_base64(entry)}\n"""')


def command(transport: Transport, entry: str, *arguments: str) -> tuple[str, bytes]:
    """Return the shell text that runs the program, and the start of its standard input."""
    loader = shlex.quote(_LOADER.format("sys.stdin.readline()"))
    script = f'{python_finder_for(transport)}\nexec "$_python" -I -c {loader} {shell.words(arguments)}'
    return script, as_base64(entry).replace("\n", "").encode() + b"\n"


def run(transport: Transport, entry: str, request: Mapping[str, Any], modules: Sequence[str] = ()) -> CommandResult:
    """The request goes on standard input, since it may have secrets. `modules` may bring the Python or tools."""
    script, stdin = command(transport, entry)
    if modules:
        # One that only the compute nodes have is no reason to stop.
        load = f'for _each in {shell.words(modules)}; do _load_modules "$_each" >&2 < /dev/null; done'
        script = shell.words(["exec", "bash", "-c", "\n".join([module_loader(), load, script])])
    return transport.execute(script, stdin + json.dumps(request).encode(), timeout=None, live=True)
