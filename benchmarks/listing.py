"""CPU time of `gpuyard list` among 1,000 and 100,000 made-up runs, start-up left out."""

import json
import os
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner

from gpuyard.cli import main
from gpuyard.core.records import FORMAT, Records
from gpuyard.core.run import Job, Run, Target
from gpuyard.core.status import State, TaskStatus

from .results import Row, ratio

_SMALL, _LARGE = 1_000, 100_000
_TINY = 20, 40
_ROUNDS = 15
_LIMIT = 2
_NEWEST = 1_767_225_599
# The time that the runs are spread over.
_SPANS = {"three years": 3 * 365 * 86_400, "one day": 86_400}


def measure(tiny: bool) -> list[Row]:
    return [_measure(name, span, *(_TINY if tiny else (_SMALL, _LARGE))) for name, span in _SPANS.items()]


def _measure(name: str, span: int, few: int, many: int) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        homes = {count: Path(folder, str(count)) for count in (few, many)}
        for count, home in homes.items():
            _fill(home, count, span)
        rounds = [[_seconds(home) for home in homes.values()] for _ in range(_ROUNDS)]
    small, large = map(min, zip(*rounds, strict=True))
    what = f"CPU time, the newest 20 of {many:,} / {few:,} runs in {name}"
    return ratio(what, large * 1000, small * 1000, "ms", _LIMIT)


def _fill(home: Path, count: int, span: int) -> None:
    """Every run is a link to the same two files, which is quick and takes little room."""
    run = {"run": asdict(Run("train", (Job("train", ("true",)),))), "target": asdict(Target()), "work": "/work"}
    end = {"kind": "ended", "tasks": [asdict(TaskStatus("train", None, State.SUCCEEDED, 0))]}
    records = Records(home)
    for number in range(count):
        run_id = (
            f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(_NEWEST - number * span // count))}-{number % 1000:03}aaaaa"
        )
        (records.folder(run_id) / "events").mkdir(parents=True)
        for path, content in (("run.json", run), ("events/1.json", end)):
            # A file takes only so many links.
            original = home / f"{Path(path).name}-{number // 10_000}"
            if number % 10_000 == 0:
                original.write_text(json.dumps({"format": FORMAT, **content}))
            os.link(original, records.folder(run_id) / path)


def _seconds(home: Path) -> float:
    start = time.process_time()
    done = CliRunner().invoke(main, ["list"], env={"GPUYARD_HOME": str(home), "GPUYARD_CONFIG": os.devnull})
    seconds = time.process_time() - start
    if done.output.count("succeeded") != 20:
        raise GpuyardError(f"gpuyard list did not show 20 runs: {done.output[-300:]}")
    return seconds
