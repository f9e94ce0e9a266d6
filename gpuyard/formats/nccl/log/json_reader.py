"""Runs from JSON: what nccl-tests writes with -J, and our own report when it serves as a baseline.

The -J file holds the job's whole environment, so no message here quotes the document.
"""

import json
import math
import re
from pathlib import PurePosixPath
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import SIZE_LIMIT

from gpuyard.formats.nccl.log.stream import Stream
from gpuyard.formats.nccl.results import Figures, Measurement, Row, printable, remember

REPORT_FORMAT = 1

_KEYS = r"args|env|config|results|nccl_version|out_of_bounds|average_bus_bandwid\w+|passed|runs"
_MISSHAPEN = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def is_json(head: str) -> bool:
    """Whether the input is JSON, and not a log that begins with a line of another program's JSON."""
    return bool(re.match(r'\s*\{\s*"', head) and re.search(rf'"(?:{_KEYS})"\s*:', head))


def read_test_output(stream: Stream, source: str) -> list[Measurement]:
    document = _load(stream, source)
    if document and "runs" in document:
        raise GpuyardError(f"{source}: this is a report, not a log. Give it to --compare, or name the run's log.")
    return [_test_run(document, source)]


def read_report_or_test_output(stream: Stream, source: str) -> list[Measurement]:
    document = _load(stream, source)
    if not document or "runs" not in document:
        return [_test_run(document, source)]
    version = document.get("format")
    if isinstance(version, int):
        versioned.check(version, REPORT_FORMAT, source, "Upgrade gpuyard, or compare with the run's log.")
    try:
        return [_reported_run(entry, source) for entry in document["runs"]]
    except _MISSHAPEN:
        raise GpuyardError(
            f'{source}: "runs" is not as "gpuyard nccl report --format json" writes it. Compare with the run\'s log.'
        ) from None


def _load(stream: Stream, source: str) -> dict[str, Any] | None:
    text = stream.whole(SIZE_LIMIT)
    if text is None:
        raise GpuyardError(f"{source}: the JSON is over 20 MB, which is the limit. Give the run's text log instead.")
    try:
        document: dict[str, Any] = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return document


def _test_run(document: dict[str, Any] | None, source: str) -> Measurement:
    run = Measurement(source, line=1)
    if document is None:
        run.failures.append("The JSON is damaged or cut short.")
        return run
    try:
        _read_test_run(document, run)
    except _MISSHAPEN:
        raise GpuyardError(f"{source}: this JSON is not as nccl-tests -J writes it. Give the run's text log.") from None
    return run


def _read_test_run(document: dict[str, Any], run: Measurement) -> None:
    program = PurePosixPath(next(iter(document.get("args") or ()), "")).name
    run.collective = program if re.fullmatch(r"\w{1,40}_perf\w{0,16}", program) else None
    config = document.get("config", {})
    if "validation" in config:
        run.validation_requested = str(config["validation"]).lower() not in ("0", "false")
    for index, device in enumerate(config.get("devices", ())):
        host, model = _text(device.get("hostname")), _text(device.get("device_info")) or ""
        run.add_rank(int(device.get("rank", index)), host, model, int(device.get("group", 0)))
    for entry in document.get("results", ()):
        try:
            run.add_row(_row(entry, ("time", "alg_bw", "bus_bw", "nwrong")))
        except _MISSHAPEN:
            run.damaged_rows += 1
    bounds = document.get("out_of_bounds")
    average = document.get("average_bus_bandwidth") or document.get("average_bus_bandwidith")
    if bounds:
        run.out_of_bounds = int(bounds["count"])
    if average:
        run.avg_busbw = _number(average.get("bandwidth", average.get("bandwidith")))
    for name, check in ("Out of bounds values", bounds), ("Avg bus bandwidth", average):
        if check and str(check.get("okay")).lower() == "false":
            run.failed_checks.append(name)


def _reported_run(entry: dict[str, Any], source: str) -> Measurement:
    run = Measurement(source, collective=_text(entry["collective"]), label=_text(entry["label"]) or "")
    run.ranks = int(entry["ranks"] or 0)
    run.hosts = {printable(host): int(ranks) for host, ranks in entry["hosts"].items()}
    for model in entry["models"]:
        remember(run.models, model)
    for row in entry["rows"]:
        run.add_row(_row(row, ("time_us", "algbw", "busbw", "wrong")))
    run.avg_busbw = _number(entry["avg_busbw"]) if entry["completed"] else None
    run.out_of_bounds = int(entry["out_of_bounds"] or 0)
    run.split, run.mixed = bool(entry["split"]), bool(entry["mixed"])
    return run


def _row(entry: dict[str, Any], names: tuple[str, str, str, str]) -> Row:
    first, second = (_figures(entry.get(placement), *names) for placement in ("out_of_place", "in_place"))
    if not (first or second):
        raise ValueError("no figures")
    root = entry.get("root")
    leading = int(_number(entry["size"])), int(entry["count"]), _text(entry["type"]) or "", _text(entry.get("redop"))
    return Row(*leading, None if root in (None, "") else int(root), first, second)


def _figures(entry: dict[str, Any] | None, time: str, algbw: str, busbw: str, wrong: str) -> Figures | None:
    if not entry:
        return None
    count = None if entry.get(wrong) is None else math.ceil(_number(entry[wrong]))
    return Figures(_number(entry.get(time, entry.get("cpu_time"))), _number(entry[algbw]), _number(entry[busbw]), count)


def _number(value: Any) -> float:
    number = float(value)
    if not 0 <= number < 1e20:
        raise ValueError("not a measurement")
    return number


def _text(value: Any) -> str | None:
    return printable(value.strip()[:255]) or None if value else None
