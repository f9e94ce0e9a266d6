"""gpuyard-load: test the one visible GPU, burn it in, or copy between the visible GPUs.

It prints lines of MARK and JSON, and exits 0 whatever the card did. verdict.py judges the figures.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...hardware.snapshot import is_simulated
from .channel import Report
from .gpu import CannotRun
from .result import MARK, Result
from .watcher import Watcher
from .worker import work

_SILENCE_SECONDS = 60
# A runtime may have to download the image first.
_IMAGE_SECONDS = 600
_NO_COPY = {"from": None, "to": None, "gbps": None, "wrong_words": 0, "peer": False, "not_run": "", "error": ""}


def main(argv: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    request = vars(_parser().parse_args(argv))
    request["root"] = os.path.abspath(request["root"])
    simulated = request["simulated"] = is_simulated(Path(request["root"]))
    amd = request["vendor"] == "amd"
    blank = asdict(Result(engine="torch" if amd else "cuda", simulated=simulated))
    request["blank"] = {**_NO_COPY, "simulated": simulated} if request["command"] == "copies" else blank
    watcher = Watcher(_IMAGE_SECONDS if amd else _SILENCE_SECONDS, request["timeout"])
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, watcher.stop)
    for report in _burn(watcher, request) if request["command"] == "burn" else _reports(watcher, request):
        if report.get("seconds") == 0:
            report["seconds"] = round(time.monotonic() - started, 2)
        print(MARK + json.dumps(report), flush=True)
    return 0


def _burn(watcher: Watcher, request: dict[str, Any]) -> Iterator[Report]:
    """Try the product of random data in a worker of its own. If that fails, heat the card with the exact product."""
    (trial,) = _reports(watcher, {**request, "command": "try heat"})
    problem = trial["error"] or trial["not_run"]
    if watcher.stopping or not trial["generation"]:
        yield {**trial, "not_run": "" if trial["error"] else problem or "the test was stopped"}
        return
    note = f"it was heated without random data, which draws more power: {problem}" if problem else ""
    # What the trial found wrong counts in the first interval.
    found = {name: trial[name] for name in ("wrong_answers", "wrong_repeats")}
    for report in _reports(watcher, {**request, "random_data": not problem}):
        yield {**report, "note": note, **{name: report[name] + found.pop(name) for name in list(found)}}


def _reports(watcher: Watcher, request: dict[str, Any]) -> Iterator[Report]:
    if request["vendor"] == "nvidia":
        return watcher.reports(lambda: work(request), request["blank"])
    from . import image

    try:
        command = image.command(request["image"], request)
    except CannotRun as cause:
        return iter([{**request["blank"], "not_run": str(cause)}])
    return watcher.reports(lambda: os.execve(command[0], command, image.environment()), request["blank"])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpuyard-load", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    test = commands.add_parser("test", help="check and measure the one visible GPU")
    burn = commands.add_parser("burn", help="keep the one visible GPU under full load")
    copies = commands.add_parser("copies", help="copy between each pair of the visible GPUs")
    burn.add_argument("--seconds", type=_seconds, required=True, help="how long to go on")
    burn.add_argument("--interval", type=_seconds, default=10, help="seconds between two reports (default: 10)")
    for command in (test, burn, copies):
        command.add_argument("--vendor", choices=("nvidia", "amd"), required=True)
        command.add_argument("--root", default="/", help="the folder that holds sys, proc and dev")
        command.add_argument("--image", default="", help="for AMD: an image with PyTorch for ROCm")
        command.add_argument(
            "--timeout", type=_seconds, default=_SILENCE_SECONDS, help="seconds after which the driver counts as hung"
        )
    return parser


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f'"{text}" is not a number of seconds above 0')
