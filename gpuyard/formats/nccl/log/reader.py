"""Read the output of nccl-tests, rccl-tests or our own collective test, as a stream."""

import gzip
import math
import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum, auto

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.formats.nccl import ports
from gpuyard.formats.nccl.log import json_reader
from gpuyard.formats.nccl.log.rows import ROW_START, Layout, OpenRow, read_header
from gpuyard.formats.nccl.log.store import HOST_LIMIT, RUN_LIMIT, Store
from gpuyard.formats.nccl.log.stream import Stream
from gpuyard.formats.nccl.results import Measurement, printable, remember

# What a log collector and then a launcher (srun --label, Open MPI, MPICH, torchrun, pdsh) put before a line.
_PREFIX = re.compile(
    r"(?:\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,:+Z-]{0,20}\]? )?"
    r"(?:\s{0,8}(?:\[\d{1,9},(\d{1,9})\]<std\w{3}>:|\[[a-z]{0,8}(\d{1,9})\][: ]|(?!USAGE)([\w.-]{1,64}):\s))?"
)
_NETWORK = re.compile(r"Using network (.+)|via NET/(Socket)/|NET/OFI Selected [Pp]rovider is (tcp|sockets)\b")
# Each pattern begins with plain text, which makes it much faster to search for than one pattern with all of them.
_FAILURES = tuple(
    re.compile(pattern)
    for pattern in (
        r"Test (?:(?:\w+ )?failure|timeout)",
        r" failure \S+:\d+ '",
        r"srun: error: .{0,200}(?:tasks? [\d,-]+:|[Nn]ode failure)",
        r"\*\*\* (?:JOB|STEP) .{0,200}(?:CANCELLED|FAILED)",
        r"oom[-_]kill event",
        r"Segmentation fault",
        r"\(core dumped\)",
        r"exited (?:on signal \d|with non-zero status)",
        r"BAD TERMINATION",
        r"MPI_ABORT was invoked",
    )
)
_SETTINGS = re.compile(r"minBytes (\d{1,20}) maxBytes (\d{1,20}) step: (\d{1,20})\((factor|bytes)\)")


class _Stage(IntEnum):
    """The parts of a run, in the order in which they are printed."""

    NOTHING = auto()
    VERSION = auto()
    NAME = auto()
    SETTINGS = auto()
    RANKS = auto()
    HEADER = auto()
    ROWS = auto()
    BOUNDS = auto()
    AVERAGE = auto()


@dataclass(slots=True)
class _OpenRun:
    run: Measurement
    stage: _Stage = _Stage.NOTHING
    layout: Layout | None = None
    in_place_only: bool = False
    row: OpenRow | None = None

    def abandon_row(self) -> None:
        self.run.damaged_rows += self.row is not None
        self.row = None


def parse_log(chunks: Iterable[bytes], source: str = "") -> list[Measurement]:
    """Return the log's runs: at least one, so that a log without a table cannot pass unnoticed."""
    return _parse(chunks, source, json_reader.read_test_output)


def parse_baseline(chunks: Iterable[bytes], source: str = "") -> list[Measurement]:
    """Return the sound runs of an earlier log, or of an earlier report in JSON."""
    runs = _parse(chunks, source, json_reader.read_report_or_test_output)
    sound = [run for run in runs if run.rows and run.completed and not (run.has_wrong_values or run.mixed)]
    if not sound:
        raise GpuyardError(
            f"{source or 'The baseline'}: found no complete run with right results to compare with. "
            'Give the log of a good run, or its report from "--format json".'
        )
    return sound


def _parse(
    chunks: Iterable[bytes], source: str, read_json: Callable[[Stream, str], list[Measurement]]
) -> list[Measurement]:
    parser = _Parser(source)
    try:
        stream = Stream(chunks)
        if json_reader.is_json(stream.head):
            return read_json(stream, source)
        for line in stream.lines():
            parser.feed(line)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        parser.fail("The compressed file is damaged or cut short.")
    return parser.finish()


class _Parser:
    """Keeps one run open for each task that a launcher has tagged, since their lines may alternate."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._store = Store()
        self._open: dict[str, _OpenRun] = {}
        self._latest: _OpenRun | None = None
        self._early_networks: list[str] = []
        self._ports = ports.JobPorts()
        self._ports_left = HOST_LIMIT
        self._number = 1
        self._task = ""

    def feed(self, line: str) -> None:
        debug = line.find(" NCCL INFO ")
        if debug < 0:
            self._read(line)
        else:
            # Most of a large log is such lines, and "host:pid:tid [0]" alone cannot hold a part of a row.
            if line.count(" ", 0, debug) > 3:
                self._read(line[:debug])
            if ("Using network" in line or "NET/" in line) and (found := _NETWORK.search(line, debug)):
                self._network(found[1] or found[2] or f"Libfabric {found[3]}")
        self._number += line.endswith("\n")

    def fail(self, text: str) -> None:
        # Any rank may report a failure, while only the first prints the table.
        current = self._open.get(self._task) or self._latest or self._begin()
        remember(current.run.failures, text)

    def finish(self) -> list[Measurement]:
        for task in list(self._open):
            self._close(task)
        return self._store.runs() or [Measurement(self._source, ports=self._ports)]

    def _read(self, line: str) -> None:
        if ports.MARK in line and (found := ports.LINE.search(line)):
            self._port(found)
            line = line[: found.start()]
        prefix = _PREFIX.match(line)
        assert prefix, "every part of it is optional"
        self._task = prefix[1] or prefix[2] or prefix[3] or ""
        text = line[prefix.end() :]
        current = self._open.get(self._task)
        if start := ROW_START.search(text):
            self._start_row(start)
        elif current and current.row and (rest := current.row.continuation(text)):
            self._continue_row(current, rest)
        else:
            for word, pattern, handle in _MARKERS:
                if word in text and (found := pattern.search(text)):
                    handle(self, found)
                    break
        for pattern in _FAILURES:
            # NCCL recovers from much that it warns of. A dump of the environment is never quoted.
            if (found := pattern.search(line)) and "NCCL WARN" not in line[: found.start()] and '"env"' not in line:
                self.fail(line[max(found.start() - 80, 0) :])
                break

    def _begin(self) -> _OpenRun:
        self._close(self._task)
        if len(self._open) >= RUN_LIMIT:
            self._close(next(iter(self._open)))
        run = Measurement(self._source, self._number, self._task, networks=self._early_networks, ports=self._ports)
        self._early_networks = []
        self._latest = self._open[self._task] = _OpenRun(run)
        return self._latest

    def _close(self, task: str) -> None:
        if current := self._open.pop(task, None):
            current.abandon_row()
            self._store.add(current.run)

    def _reach(self, stage: _Stage, latest_before: _Stage | None = None) -> _OpenRun:
        """Return the run that a line of this stage belongs to: a new one, if the open one is past it."""
        current = self._open.get(self._task)
        if current is None or current.stage > (latest_before or stage - 1):
            current = self._begin()
        current.stage = max(current.stage, stage)
        return current

    def _network(self, name: str) -> None:
        running = self._latest if self._latest and self._latest.stage < _Stage.BOUNDS else None
        remember(running.run.networks if running else self._early_networks, name)

    def _port(self, found: re.Match[str]) -> None:
        if not self._ports_left:
            return
        self._ports_left -= 1
        node, gpus, port = ports.read_line(found)
        last = self._latest.run if self._latest else None
        stranger = last and last.ports is self._ports and last.completed and node not in last.hosts
        # The log goes on with another job, or another attempt.
        if stranger or port.name in self._ports.nodes.get(node, ()):
            self._ports = ports.JobPorts()
        self._ports.add(node, gpus, port)

    def _version(self, found: re.Match[str]) -> None:
        self._reach(_Stage.VERSION)

    def _own_test(self, found: re.Match[str]) -> None:
        self._reach(_Stage.VERSION).run.label = f"{found[1]}, {found[2]}"

    def _usage(self, found: re.Match[str]) -> None:
        current = self._reach(_Stage.AVERAGE, _Stage.NAME)
        current.run.printed_usage = True

    def _name(self, found: re.Match[str]) -> None:
        self._reach(_Stage.NAME).run.collective = found[1]

    def _settings(self, found: re.Match[str]) -> None:
        run = self._reach(_Stage.SETTINGS).run
        run.settings = printable(" ".join(found[0].split()))
        if validation := re.search(r"validation: (\d{1,9})", run.settings):
            run.validation_requested = int(validation[1]) > 0
        run.planned_size = _planned_size(run.settings)

    def _reduced(self, found: re.Match[str]) -> None:
        if current := self._open.get(self._task):
            current.run.planned_size = _planned_size(current.run.settings, int(found[1]))

    def _rank(self, found: re.Match[str]) -> None:
        run = self._reach(_Stage.RANKS, _Stage.ROWS).run
        host = printable(found["host"])
        fits = host in run.hosts or self._store.room_for_host()
        run.overflowed |= not fits
        run.add_rank(int(found["rank"]), host if fits else None, found["model"], int(found["group"] or 0))

    def _placements(self, found: re.Match[str]) -> None:
        self._reach(_Stage.RANKS, _Stage.HEADER).in_place_only = not found[1]

    def _header(self, found: re.Match[str]) -> None:
        current = self._reach(_Stage.HEADER, _Stage.HEADER)
        current.run.mixed |= current.layout is not None
        current.layout = read_header(found[0], current.in_place_only)

    def _start_row(self, start: re.Match[str]) -> None:
        current = self._reach(_Stage.ROWS, _Stage.ROWS)
        current.abandon_row()
        current.row = OpenRow(start, current.layout)
        self._continue_row(current, start.string[start.end() :])

    def _continue_row(self, current: _OpenRun, text: str) -> None:
        assert current.row
        current.row.take(text, current.run.hosts)
        try:
            row = current.row.finished(checked=current.run.validation_requested is not False)
        except ValueError:
            current.abandon_row()
            return
        if row:
            current.row = None
            current.run.add_row(row, keep=self._store.room_for_row())

    def _footer(self, stage: _Stage, found: re.Match[str]) -> Measurement:
        current = self._open.get(self._task) or self._begin()
        current.abandon_row()
        # A second footer, with no table of its own before it.
        current.run.mixed |= current.stage >= stage
        current.stage = max(current.stage, stage)
        if "FAILED" in found["rest"]:
            remember(current.run.failed_checks, found["name"])
        return current.run

    def _bounds(self, found: re.Match[str]) -> None:
        run = self._footer(_Stage.BOUNDS, found)
        run.out_of_bounds = (run.out_of_bounds or 0) + int(found["value"])

    def _average(self, found: re.Match[str]) -> None:
        self._footer(_Stage.AVERAGE, found).avg_busbw = float(found["value"])


def _planned_size(settings: str, memory_limit: float = math.inf) -> int | None:
    """The last size that the settings ask for."""
    found = _SETTINGS.search(settings)
    if not found:
        return None
    size, step = int(found[1]), int(found[3])
    limit = int(min(int(found[2]), memory_limit))
    if found[4] == "bytes":
        return size + (limit - size) // step * step if step else None
    while step > 1 and 0 < size * step <= limit:
        size *= step
    return size


# The word spares most lines the pattern.
_MARKERS: tuple[tuple[str, re.Pattern[str], Callable[[_Parser, re.Match[str]], None]], ...] = (
    (
        "Rank",
        re.compile(
            r"Rank\s+(?P<rank>\d{1,9})\s+(?:Group\s+(?P<group>\d{1,9})\s+)?(?:Pid\s+\d+\s+)?"
            r"on\s+(?P<host>\S{1,255})\s+device\s+-?\d+\s*(?:\[[^\]]*\])?(?P<model>.*)"
        ),
        _Parser._rank,
    ),
    ("busbw", re.compile(r"\b(?:size\s+count|bytes\s+N)\s+type\s.*"), _Parser._header),
    ("in-place", re.compile(r"#\s+(out-of-place\s+)?in-place\s*$"), _Parser._placements),
    ("nThread", re.compile(r"nThread\s+\d+\s+nGpus\s.{0,300}"), _Parser._settings),
    ("starting", re.compile(r"Collective test starting:\s+([\w.-]{1,64})"), _Parser._name),
    ("-tests version", re.compile(r"#\s+[nr]ccl-tests version"), _Parser._version),
    ("gpuyard", re.compile(r"gpuyard collective test: device=(\w{1,16}) backend=(\w{1,16})"), _Parser._own_test),
    ("Reducing", re.compile(r"Reducing maxBytes to (\d{1,20})"), _Parser._reduced),
    ("USAGE", re.compile(r"USAGE: \S*_perf"), _Parser._usage),
    ("bounds", re.compile(r"(?P<name>Out of bounds values)\s*:\s*(?P<value>\d{1,20})(?P<rest>.*)"), _Parser._bounds),
    (
        "Avg",
        re.compile(r"(?P<name>Avg bus bandwidth)\s*:\s*(?P<value>\d{1,20}(?:\.\d+)?(?:e[-+]\d\d)?)(?P<rest>.*)"),
        _Parser._average,
    ),
)
