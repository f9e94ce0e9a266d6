"""Peak memory of `gpuyard nccl report` on made-up logs of 1 GB, which are piped in and never stored."""

import itertools
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from .results import Row, verdict

_SIZE, _TINY_SIZE = 1_000_000_000, 1_000_000
_LIMIT_MB = 100
# The peak that the kernel tells a parent includes the parent's own size, so the command reports its own.
_COMMAND = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr))
from gpuyard.cli import main
main(["nccl", "report", "-", "--format", "json", "--min-busbw", "50"])
"""
_HEAD = (
    "# nThread 1 nGpus 1 minBytes 1073741824 maxBytes 1073741824 step: 2(factor) validation: 1\n"
    + "".join(f"#  Rank {rank} Group 0 Pid 7 on node{rank // 8} device 0 [0000:1b:00] GPU\n" for rank in range(16))
    + "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
)
_ROW = "  1073741824     268435456     float     sum      -1" + "    25000   42.95   80.53      0" * 2 + "\n"
_FOOT = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 80.53\n"
_DEBUG = "node0:4711:4790 [0] NCCL INFO Channel 03/0 : 8[0] -> 0[0] [receive] via NET/IB/3/GDRDMA\n"
_RUN = _HEAD + _ROW + _FOOT

LOGS = {
    "debug lines": [_DEBUG],
    "a quarter each of debug lines, one line, rows and runs": [_DEBUG, "x", _ROW, _RUN],
}


def measure(tiny: bool) -> list[Row]:
    return [_measure(name, fillers, _TINY_SIZE if tiny else _SIZE) for name, fillers in LOGS.items()]


def _measure(name: str, fillers: list[str], size: int) -> Row:
    before = _cpu_seconds()
    with tempfile.TemporaryFile() as output:
        pipe = subprocess.PIPE
        with subprocess.Popen([sys.executable, "-c", _COMMAND], stdin=pipe, stdout=output, stderr=pipe) as process:
            assert process.stdin
            process.stdin.writelines(_log(fillers, size))
            errors = process.communicate()[1].decode()
        output.seek(0)
        # The one slow row comes last, so only a report that read everything has it.
        if not errors.strip().isdigit() or json.load(output)["runs"][-1]["large_busbw"] != 8.05:
            raise GpuyardError(f"the report of {name} misses the log's last row. {errors}")
    peak = int(errors) * 1024 / 1e6
    measured = f"{peak:.0f} MB, {_cpu_seconds() - before:.0f} s CPU"
    return Row(f"{size / 1e6:,.0f} MB log: {name}", measured, f"under {_LIMIT_MB} MB", verdict(peak < _LIMIT_MB))


def _log(fillers: list[str], size: int) -> Iterator[bytes]:
    for filler in fillers:
        block = filler.encode() * (min(size // 100, 1_000_000) // len(filler))
        yield (_HEAD + _ROW).encode()
        yield from itertools.repeat(block, size // len(fillers) // len(block) + 1)
        yield b"\n" if filler == _RUN else f"\n{_FOOT}".encode()
    yield _RUN.replace("42.95   80.53", " 4.29    8.05").encode()


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
