"""What one run of a collective test printed, as plain data."""

import re
from dataclasses import dataclass, field

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard.formats.nccl.ports import JobPorts

# Each data type rounds a size down in its own way, so sizes this close count as one.
SAME_SIZE = 1.01


@dataclass(frozen=True, slots=True)
class Figures:
    """One placement's half of a row. Bandwidths are in GB/s."""

    time_us: float
    algbw: float
    busbw: float
    # None where the data was not checked. Old versions print a deviation, `error`, instead of a count.
    wrong: int | None = None
    error: float | None = None

    @property
    def checked(self) -> bool:
        return self.wrong is not None or self.error is not None


@dataclass(frozen=True, slots=True)
class Row:
    size: int
    count: int
    type: str
    redop: str | None
    root: int | None
    out_of_place: Figures | None
    in_place: Figures | None

    @property
    def judged(self) -> Figures:
        """Out-of-place, unless the run measured in place only."""
        figures = self.out_of_place or self.in_place
        assert figures, "a row has at least one placement"
        return figures


@dataclass(slots=True)
class Measurement:
    """One run. The totals cover every row, even where a huge log leaves only some of them in `rows`."""

    source: str = ""
    line: int = 0
    # The launcher's tag on its lines, such as "0" from `srun --label`.
    task: str = ""
    # As the log names it: "all_reduce_perf".
    collective: str | None = None
    # Set by our own test alone: "CPU, gloo".
    label: str = ""
    settings: str = ""
    planned_size: int | None = None
    validation_requested: bool | None = None

    # The number of Rank lines, and how many of them name each host.
    ranks: int = 0
    hosts: dict[str, int] = field(default_factory=dict)
    highest_rank: int = -1
    # NCCL_TESTS_SPLIT divides the ranks among several communicators.
    split: bool = False
    models: list[str] = field(default_factory=list)
    networks: list[str] = field(default_factory=list)

    rows: list[Row] = field(default_factory=list)
    row_count: int = 0
    damaged_rows: int = 0
    # The slowest row of the largest size.
    large_row: Row | None = None
    # The slowest row of each size that a platform's floor can be for: 1 GiB, 2 GiB, 4 GiB and so on.
    floor_rows: dict[int, Row] = field(default_factory=dict)
    peak_busbw: float | None = None
    wrong: int = 0
    first_wrong_size: int | None = None
    data_checked: bool = False

    out_of_bounds: int | None = None
    avg_busbw: float | None = None
    # The footer lines that end in FAILED.
    failed_checks: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    printed_usage: bool = False
    # Several processes wrote their own tables into these lines.
    mixed: bool = False

    # What the job wrote of its nodes' RDMA ports.
    ports: JobPorts = field(default_factory=JobPorts)

    # In a huge log: how many like runs this one is the slowest of, and whether anything had to go unjudged.
    stands_for: int = 1
    overflowed: bool = False

    @property
    def operation(self) -> str | None:
        """The collective without its program's suffix: "all_reduce"."""
        return re.sub(r"_perf.*", "", self.collective) if self.collective else None

    @property
    def hosts_text(self) -> str:
        text = hostlist.compress(self.hosts)
        return text if len(text) <= 500 else f"{text[:500]}..."

    @property
    def completed(self) -> bool:
        return self.avg_busbw is not None and not self.failures

    @property
    def has_wrong_values(self) -> bool:
        return bool(self.wrong or self.out_of_bounds or "Out of bounds values" in self.failed_checks)

    @property
    def on_cpus(self) -> bool:
        return self.label.startswith("CPU") or "CPU" in self.models

    @property
    def large_busbw(self) -> float | None:
        return self.large_row.judged.busbw if self.large_row else None

    def add_rank(self, rank: int, host: str | None, model: str = "", group: int = 0) -> None:
        # One process lists all ranks, in order, so a number that does not rise belongs to another table.
        self.mixed |= rank <= self.highest_rank
        self.highest_rank = max(rank, self.highest_rank)
        self.ranks += 1
        self.split |= group != 0
        if host:
            self.hosts[host] = self.hosts.get(host, 0) + 1
        remember(self.models, model)

    def add_row(self, row: Row, keep: bool = True) -> None:
        self.row_count += 1
        if keep:
            self.rows.append(row)
        self.peak_busbw = max(self.peak_busbw or 0.0, row.judged.busbw)
        self.data_checked |= row.judged.checked
        if wrong := sum(figures.wrong or 0 for figures in (row.out_of_place, row.in_place) if figures):
            self.wrong += wrong
            if self.first_wrong_size is None:
                self.first_wrong_size = row.size
        large = self.large_row
        if (
            large is None
            or row.size > large.size * SAME_SIZE
            or (row.size * SAME_SIZE >= large.size and row.judged.busbw < large.judged.busbw)
        ):
            self.large_row = row
        self.add_floor_row(row)

    def add_floor_row(self, row: Row) -> None:
        size = 1 << int(row.size * SAME_SIZE).bit_length() >> 1
        if size >= 1 << 30 and row.size <= size * SAME_SIZE:
            self.floor_rows[size] = min(self.floor_rows.get(size, row), row, key=lambda each: each.judged.busbw)


def remember(texts: list[str], text: str) -> None:
    """Keep the first few different texts, short and safe to print."""
    if len(texts) < 3 and (text := printable(text.strip()[:200])) and text not in texts:
        texts.append(text)


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
