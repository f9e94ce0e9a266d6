"""CPU time of validating made-up pipelines of 1,000 and 10,000 stages."""

import gc
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.formats.pipelines.read import reader, report

from .results import Row, ratio

_SMALL, _LARGE = 1_000, 10_000
_TINY = 5, 10
_ROUNDS = 3
_LIMIT = 12
_UNKNOWN = "unknown dependencies"

# The stages that stage `number` of `count` waits for, and whose artifacts it reads.
SHAPES: dict[str, Callable[[int, int], range]] = {
    "a chain": lambda number, count: range(max(number - 1, 0), number),
    "wide": lambda number, count: range(1, number) if number == count - 1 else range(min(number, 1)),
    _UNKNOWN: lambda number, count: range(max(number - 1, 0), number),
}


def measure(tiny: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        return [_measure(shape, Path(folder), *(_TINY if tiny else (_SMALL, _LARGE))) for shape in SHAPES]


def pipeline_text(shape: str, count: int) -> str:
    lines = ["name: benchmark", "experiment_id: 1", "image: registry.example.com/train:1", "stages:"]
    prefix = "stgae" if shape == _UNKNOWN else "stage"
    for number in range(count):
        earlier = SHAPES[shape](number, count)
        lines += [
            f"  - name: stage-{number}",
            f"    command: python train.py --part {number}",
            f"    depends_on: [{', '.join(f'{prefix}-{each}' for each in earlier)}]",
            "    resources: {requests: {cpu: 500m, memory: 2Gi}, limits: {cpu: 2, memory: 4Gi}}",
            "    artifacts:",
            f"      outputs: [{{name: part-{number}, path: /out}}]",
            "      inputs:",
            *(f"        - {{name: part-{each}, path: /in/{each}}}" for each in earlier),
        ]
    return "\n".join(lines)


def _measure(shape: str, folder: Path, few: int, many: int) -> Row:
    paths = {count: folder / f"{count}.yaml" for count in (few, many)}
    for count, path in paths.items():
        path.write_text(pipeline_text(shape, count))
    # The first call compiles patterns and fills caches, which is start-up.
    _seconds(shape, few, paths[few])
    small, large = [], []
    for _ in range(_ROUNDS):
        # Both sides run for about as long, so that they meet the same share of a busy machine's slow moments.
        small.append(statistics.mean(_seconds(shape, few, paths[few]) for _ in range(many // few)))
        large.append(_seconds(shape, many, paths[many]))
    what = f"CPU time, {many:,} / {few:,} stages: {shape}"
    return ratio(what, min(large), min(small), "s", _LIMIT)


def _seconds(shape: str, count: int, path: Path) -> float:
    gc.collect()
    start = time.process_time()
    checked = reader.check(path)
    report.as_text(checked)
    seconds = time.process_time() - start
    # Each unknown dependency also leaves an input without its producer.
    expected = (0, 2 * (count - 1)) if shape == _UNKNOWN else (count, 0)
    found = (len(checked.pipeline.stages) if checked.pipeline else 0, len(checked.errors))
    if found != expected:
        raise GpuyardError(f"{shape}: {count} stages gave {found} stages and errors, and not {expected}.")
    return seconds
