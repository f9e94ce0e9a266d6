"""Start the load test's program on the node's GPUs, and log its reports."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...cluster.load_test.result import MARK, Result
from ...cluster.load_test.verdict import from_json
from ...hardware.model import Gpu
from ..local_scheduler.environment import gpu_variables
from .events import Copied, Journal, Loaded, Note

# ROCm applies these one after the other, so one that Slurm has set would hide the GPU that we name.
_CHOICES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


@dataclass(frozen=True)
class Program:
    zipapp: str
    root: Path
    image: str

    def reports(self, gpus: Sequence[Gpu], *arguments: str) -> Iterator[dict[str, Any]]:
        """Run it with only `gpus` visible. If it breaks off, a last report says so."""
        command = [sys.executable, "-I", self.zipapp, *arguments]
        command += [f"--vendor={gpus[0].vendor}", f"--root={self.root}", f"--image={self.image}"]
        inherited = {name: value for name, value in os.environ.items() if name not in _CHOICES}
        last_line = ""
        with subprocess.Popen(
            command,
            env={**inherited, **gpu_variables(gpus)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as child:
            for line in child.stdout or ():
                if line.startswith(MARK):
                    yield _report(line)
                else:
                    last_line = line.strip()[:300] or last_line
        if child.returncode:
            yield {"not_run": f"the test ended with status {child.returncode}{': ' * bool(last_line)}{last_line}"}


class Load(threading.Thread):
    """The load on one GPU."""

    def __init__(self, program: Program, gpu: Gpu, seconds: int, interval: float, journal: Journal) -> None:
        super().__init__(daemon=True)
        self.gpu, self._journal = gpu, journal
        self._reports = program.reports([gpu], "burn", f"--seconds={seconds}", f"--interval={interval}")
        self.latest: Result | None = None

    def run(self) -> None:
        for report in self._reports:
            self.latest = from_json(report)
            self._journal.add(Loaded(self.gpu.id, self.latest))


def copy_between(program: Program, gpus: Sequence[Gpu], journal: Journal) -> None:
    """Log a copy for each ordered pair of whole cards of one vendor, whether or not it could be made."""
    whole = [gpu for gpu in gpus if gpu.id == gpu.pci_address]
    if len(whole) < len(gpus):
        journal.add(Note("The copies leave out cards that are divided into slices."))
    for vendor in dict.fromkeys(gpu.vendor for gpu in whole):
        cards = [gpu for gpu in whole if gpu.vendor == vendor]
        if len(cards) < 2:
            continue
        made = {(each.get("from"), each.get("to")): each for each in program.reports(cards, "copies")}
        # A report without a pair says why there are no more.
        rest = made.get((None, None)) or {"not_run": "the test ended before this pair"}
        for source, target in itertools.permutations(range(len(cards)), 2):
            report = made.get((source, target), rest)
            figures = {name: report[name] for name in Copied.__annotations__ if name in report}
            links = cards[source].links
            count = links[gpus.index(cards[target])] if links else 0
            journal.add(Copied(cards[source].id, cards[target].id, links=count, **figures))


def _report(line: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        return dict(json.loads(line[len(MARK) :]))
    return {"not_run": "a report of the test cannot be read"}
