"""Bring a program from module_utils to a target, as a zipapp: in the work folder, inside a text, or over a shell."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from gpuyard.core import shell
from gpuyard.target import python
from gpuyard.target.transports import CommandResult, Transport

NO_PYTHON = python.NO_PYTHON

_LOADER = """\
import base64, gzip, runpy, sys, tempfile

with tempfile.NamedTemporaryFile(suffix=".pyz") as file:
    file.write(gzip.decompress(base64.b64decode({})))
    file.flush()
    runpy.run_path(file.name, run_name="__main__")
"""


def module_loader() -> str:
    """Return the shell text that defines `_load_modules`, for environment modules."""
    return shell.fragments_beside(__file__)("modules.sh")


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
    script = f'{python.finder_for(transport)}\nexec "$_python" -I -c {loader} {shell.words(arguments)}'
    return script, as_base64(entry).replace("\n", "").encode() + b"\n"


def run(transport: Transport, entry: str, request: Mapping[str, Any], modules: Sequence[str] = ()) -> CommandResult:
    """The request goes on standard input, since it may have secrets. `modules` may bring the Python or tools."""
    script, stdin = command(transport, entry)
    if modules:
        # One that only the compute nodes have is no reason to stop.
        load = f'for _each in {shell.words(modules)}; do _load_modules "$_each" >&2 < /dev/null; done'
        script = shell.words(["exec", "bash", "-c", "\n".join([module_loader(), load, script])])
    return transport.execute(script, stdin + json.dumps(request).encode(), timeout=None, live=True)
