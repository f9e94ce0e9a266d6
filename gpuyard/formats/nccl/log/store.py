"""Holds a log's runs in bounded memory, without losing anything that would make the verdict fail."""

from collections.abc import Hashable

from gpuyard.formats.nccl.results import Measurement

ROW_LIMIT = 10_000
RUN_LIMIT = 1_000
HOST_LIMIT = 50_000


class Store:
    def __init__(self) -> None:
        self._rows_left = ROW_LIMIT
        self._hosts_left = HOST_LIMIT
        self._host_lists: dict[Hashable, dict[str, int]] = {}
        self._first: list[Measurement] = []
        self._slowest: dict[Hashable, Measurement] = {}

    def room_for_row(self) -> bool:
        self._rows_left -= 1
        return self._rows_left >= 0

    def room_for_host(self) -> bool:
        if not self._hosts_left:
            return False
        self._hosts_left -= 1
        return True

    def add(self, run: Measurement) -> None:
        if run.row_count > len(run.rows) and run.large_row and run.large_row not in run.rows:
            run.rows.append(run.large_row)
        # A soak test names the same hosts in every run.
        hosts = self._host_lists.setdefault(tuple(run.hosts.items()), run.hosts)
        if hosts is not run.hosts:
            self._hosts_left += len(hosts)
            run.hosts = hosts
        if len(self._first) < RUN_LIMIT:
            self._first.append(run)
            return
        kind = _kind(run)
        if like := self._slowest.get(kind):
            slower = self._slowest[kind] = min(like, run, key=lambda each: each.large_busbw or 0)
            for row in (*like.floor_rows.values(), *run.floor_rows.values()):
                slower.add_floor_row(row)
            slower.stands_for = like.stands_for + 1
        elif len(self._slowest) < RUN_LIMIT:
            self._slowest[kind] = run
        else:
            self._first[-1].overflowed = True

    def runs(self) -> list[Measurement]:
        return sorted([*self._first, *self._slowest.values()], key=lambda run: run.line)


def _kind(run: Measurement) -> Hashable:
    """All that a verdict depends on, but for the bandwidth."""
    large = run.large_row
    return (
        (run.task, run.collective, run.label, run.settings, id(run.hosts), run.ranks, run.highest_rank, run.split),
        large and (large.size, large.type, large.redop),
        # Without Rank lines, only this ratio shows the number of ranks.
        large and not run.ranks and round(large.judged.busbw / (large.judged.algbw or 1), 2),
        (run.completed, run.has_wrong_values, run.data_checked, bool(run.damaged_rows), run.mixed, run.overflowed),
        (run.printed_usage, *run.failed_checks, *run.networks, *run.models),
        (tuple(run.floor_rows), bool(run.ports.linked())),
    )
