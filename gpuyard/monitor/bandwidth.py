"""The bus bandwidth of NCCL runs over time. Each log is parsed once, after its job's end is on record."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.sizes import size_text

from gpuyard.client.client import Client
from gpuyard.core.history import History
from gpuyard.core.records import Record
from gpuyard.core.status import State
from gpuyard.formats.nccl.log.reader import parse_log
from gpuyard.formats.nccl.rank_count import rank_count
from gpuyard.formats.nccl.results import Measurement, counted
from gpuyard.formats.nccl.verdict import Expectation, judge

_RUNS_SEARCHED = 2000
_MOST_JOBS = 200
_LOGS_A_ROUND = 10
_LOG_LIMIT = 8 << 20
# A network file system may show the end of a log late, and a target may be away for a moment.
_ATTEMPTS = 3


@dataclass(frozen=True)
class _Point:
    # Only like runs share a line.
    series: str
    busbw: float
    hosts: str


class Bandwidth:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._records: dict[str, Record | None] = {}
        self._points: dict[tuple[str, str], list[_Point]] = {}
        self._attempts: dict[tuple[str, str], int] = {}

    def read(self) -> dict[str, Any]:
        series: dict[str, list[dict[str, Any]]] = {}
        left_out, unread, budget = 0, 0, _LOGS_A_ROUND
        for record, job, state in itertools.islice(self._ended_jobs(), _MOST_JOBS):
            key = record.id, job
            if state == State.SUCCEEDED and not self._points.get(key) and self._attempts.get(key, 0) < _ATTEMPTS:
                if not budget:
                    unread += 1
                    continue
                budget -= 1
                self._attempts[key] = self._attempts.get(key, 0) + 1
                self._points[key] = self._measure(record, job)
            left_out += not self._points.get(key)
            for point in self._points.get(key, ()):
                found = {"run": record.id, "time": record.created, "busbw": point.busbw, "hosts": point.hosts}
                series.setdefault(point.series, []).insert(0, found)
        lines = [{"name": name, "points": points} for name, points in series.items()]
        return {"series": lines, "left_out": left_out, "unread": unread}

    def _ended_jobs(self) -> Iterator[tuple[Record, str, State]]:
        for run_id in itertools.islice(self._client.records.ids(), _RUNS_SEARCHED):
            try:
                if run_id not in self._records:
                    loaded = self._client.records.load(run_id)
                    is_test = loaded.run.kind == "nccl" and loaded.run.jobs[0].name != "build"
                    self._records[run_id] = loaded if is_test else None
                if record := self._records[run_id]:
                    yield from ((record, task.job, task.state) for task in History.of(record).ended.values())
            except GpuyardError:
                # The list of runs names a damaged record.
                continue

    def _measure(self, record: Record, job: str) -> list[_Point]:
        """Nothing for a log that is not whole, or that shows wrong results: its figure would mislead."""
        log = bytearray()
        try:
            for chunk in self._client.log(record, job):
                log += chunk
                if len(log) > _LOG_LIMIT:
                    return []
            runs = parse_log([bytes(log)])
        except GpuyardError:
            return []
        # A fall back to sockets is what the plot is there to show.
        if not judge(runs, Expectation(fabric="sockets")).passed:
            return []
        where = record.target.host or record.target.backend
        return [
            _Point(f"{_kind(run)}, at {where}", run.large_busbw, run.hosts_text)
            for run in runs
            if run.large_busbw is not None
        ]


def _kind(run: Measurement) -> str:
    ranks = rank_count(run)
    parts = [
        run.operation or "collective",
        run.large_row and size_text(run.large_row.size),
        ranks and counted(ranks, "rank") + (f" on {counted(len(run.hosts), 'node')}" if run.hosts else ""),
        run.label or " and ".join(run.models),
    ]
    return ", ".join(str(part) for part in parts if part)
