"""CPU time of `gpuyard --help` beside `gpuyard --version`: whole processes, in turns."""

import resource
import statistics
import subprocess
import sys

from .results import Row, ratio

_ROUNDS = 15
_LIMIT = 1.5


def measure(tiny: bool) -> list[Row]:
    # The first turn compiles the modules.
    _, *turns = [[_cpu_seconds(flag) for flag in ("--help", "--version")] for _ in range(2 if tiny else 1 + _ROUNDS)]
    for_help, for_version = map(statistics.median, zip(*turns, strict=True))
    return [ratio("CPU time, gpuyard --help / --version", for_help * 1000, for_version * 1000, "ms", _LIMIT)]


def _cpu_seconds(flag: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-c", "from gpuyard.cli import main; main()", flag]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
