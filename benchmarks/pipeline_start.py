"""CPU time of `gpuyard pipeline start --dry-run` on 1,000 and 10,000 stages, and of refusing far too many."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from .pipeline import pipeline_text
from .results import Row, ratio, verdict

_SIZES, _TINY = (1_000, 10_000), (3, 6)
_LIMIT = 12
_BACKENDS = ("docker", "slurm", "sge", "argo", "modelhub")
_SHAPES = ("a chain", "wide")
# 18 MB, which is just below the limit for a file.
_TOO_MANY, _TINY_TOO_MANY = 9_000_000, 20_000


class _Cost(NamedTuple):
    seconds: float
    megabytes: float
    code: int
    said: str


def measure(tiny: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, (few, many) = Path(name), _TINY if tiny else _SIZES
        rows = [_refusal(folder, _TINY_TOO_MANY if tiny else _TOO_MANY)]
        for shape in _SHAPES[:1] if tiny else _SHAPES:
            for backend in _BACKENDS:
                small = min(_dry_run(folder, shape, few, backend) for _ in range(1 if tiny else 3))
                what = f"CPU time, {many:,} / {few:,} stages on {backend}: {shape}"
                rows.append(ratio(what, _dry_run(folder, shape, many, backend), small, "s", _LIMIT))
        return rows


def _dry_run(folder: Path, shape: str, count: int, backend: str) -> float:
    cost = _cost(folder, pipeline_text(shape, count), "start", "--dry-run", f"--backend={backend}")
    # A Workflow cannot hold that many, and the time is that of finding it out.
    if cost.code and not (backend == "argo" and "Split" in cost.said):
        raise GpuyardError(f"The dry run of {count} stages on {backend} failed: {cost.said}")
    return cost.seconds


def _refusal(folder: Path, count: int) -> Row:
    cost = _cost(folder, f"name: many\nexperiment_id: 1\nimage: a.example/b\nstages: [{'1,' * count}]\n", "validate")
    if cost.code != 1 or "the limit is 10,000" not in cost.said:
        raise GpuyardError(f"{count:,} stages were not refused for their number: {cost.said}")
    measured, is_met = f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB", cost.seconds < 1 and cost.megabytes < 150
    return Row(f"CPU time and peak memory, refusing {count:,} stages", measured, "under 1 s, 150 MB", verdict(is_met))


def _cost(folder: Path, text: str, *words: str) -> _Cost:
    """Of the command that GPUYARD_BENCH_COMMAND names, or else of this checkout's."""
    program = os.environ.get("GPUYARD_BENCH_COMMAND") or str(Path(sys.executable).with_name("gpuyard"))
    (file := folder / "pipeline.yaml").write_text(text)
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "MODELHUB_BASE_URL": "http://127.0.0.1:1"}
    with open(folder / "output", "w+b") as output:
        argv = [program, "pipeline", *words, "-f", str(file)]
        with subprocess.Popen(argv, cwd=folder, env=variables, stdout=output, stderr=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = code = os.waitstatus_to_exitcode(status)
        output.seek(max(0, os.fstat(output.fileno()).st_size - 1000))
        said = output.read().decode(errors="replace")
    return _Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, code, said)
