"""The wall time of the load test on this machine's first NVIDIA GPU. A simulated GPU is never measured."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.result import MARK, Result
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.verdict import from_json, summary
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import output_of
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import take_snapshot
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import packing

from .results import NOT_MEASURED, Row, verdict

_RUNS = 9
_LIMIT_SECONDS = 1
_TARGET = f"under {_LIMIT_SECONDS} s"


def measure(tiny: bool) -> list[Row]:
    runs = 1 if tiny else _RUNS
    gpu = next((gpu for gpu in detect(take_snapshot(Path("/"))).gpus if gpu.vendor == "nvidia"), None)
    if gpu is None:
        return [Row("The load test of one H100", "this machine has no NVIDIA GPU", _TARGET, NOT_MEASURED)]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "gpuyard-load")
        program.write_bytes(packing.build("cluster.load_test.main"))
        times, results = zip(*(_run(program, gpu.uuid or "0") for _ in range(runs)), strict=True)
    median = statistics.median(times)
    whole = Row(f"The load test of one {gpu.type}", f"{median:.2f} s ({min(times):.2f} to {max(times):.2f})")
    if gpu.type == "h100":
        whole = whole._replace(target=_TARGET, verdict=verdict(median < _LIMIT_SECONDS))
    return [whole, Row(f"The lowest figures of {runs} runs", summary(results))]


def _run(program: Path, visible: str) -> tuple[float, Result]:
    """Time the whole program, from the start of Python until the driver has let go of the GPU."""
    start = time.perf_counter()
    command = [sys.executable, "-IS", str(program), "test", "--vendor", "nvidia"]
    output = output_of(command, 300, {"CUDA_VISIBLE_DEVICES": visible})
    seconds = time.perf_counter() - start
    result = from_json(json.loads(output.removeprefix(MARK)))
    if result.not_run or result.error or result.wrong_words or result.wrong_answers:
        raise GpuyardError(f"the GPU did not pass: {output.strip()}")
    return seconds, result
