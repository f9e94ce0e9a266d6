"""Decide whether runs of a collective test are good. What cannot be confirmed is never taken as good."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.sizes import size_text
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress

from gpuyard.formats.nccl.compare import Comparison, compare
from gpuyard.formats.nccl.floors import PLATFORMS, Figure
from gpuyard.formats.nccl.log.store import HOST_LIMIT, RUN_LIMIT
from gpuyard.formats.nccl.ports import likely_causes
from gpuyard.formats.nccl.rank_count import inferred_ranks, rank_count
from gpuyard.formats.nccl.results import SAME_SIZE, Measurement, Row, counted

# Below this, latency rather than bandwidth limits a collective on GPUs.
LARGE_SIZE = 128 << 20

RDMA_ADVICE = (
    "Check that the job has /dev/infiniband, and its image the RDMA libraries or NCCL's network plugin. "
    'If sockets are meant, choose the fabric "sockets".'
)
_NEEDS_MPI = "Build nccl-tests with MPI=1, and launch it with the --mpi type that its MPI supports."


@dataclass(frozen=True)
class Expectation:
    """What every run has to meet, besides ending properly with right results."""

    # GB/s at the largest size. It takes the place of the platform's floor.
    min_busbw: float | None = None
    platform: str | None = None
    ranks: int | None = None
    # A number and not names, since a container or Slurm may know a host by another name.
    hosts: int | None = None
    # From `parse_baseline`.
    baseline: Sequence[Measurement] = ()
    # The percentage by which a run may be slower than the baseline.
    tolerance: float = 10.0
    # One of FABRICS: what runs between nodes are meant to use.
    fabric: str = "auto"

    def __post_init__(self) -> None:
        if self.min_busbw is not None and not 0 <= self.min_busbw < math.inf:
            raise GpuyardError(f"The floor is {self.min_busbw}. Give a bandwidth in GB/s, such as 80.")
        if not 0 <= self.tolerance < 100:
            raise GpuyardError(f"The tolerance is {self.tolerance}. Give a percentage under 100, such as 10.")
        if self.platform is None:
            return
        if self.platform not in PLATFORMS:
            raise GpuyardError(f'"{self.platform}" is not a known platform. Choose from {", ".join(PLATFORMS)}.')
        known = PLATFORMS[self.platform]
        if known.measured and not known.floor and self.min_busbw is None:
            raise GpuyardError(
                f"No floor is published for {self.platform}, only one measurement: {_cited(known.measured)}. "
                "Choose your own floor with --min-busbw."
            )


@dataclass
class RunVerdict:
    measurement: Measurement
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    floor: float | None = None
    comparison: Comparison | None = None
    # The row that a platform's floor was held against.
    floor_row: Row | None = None
    # It fails for having used sockets where something better was there or was asked for.
    wrong_network: bool = False

    @property
    def passed(self) -> bool:
        return not self.problems

    @property
    def judged_row(self) -> Row | None:
        """The slowest row of the floor's size, or else of the largest size. None without rows."""
        return self.floor_row or self.measurement.large_row

    @property
    def large_busbw(self) -> float | None:
        return self.judged_row.judged.busbw if self.judged_row else None

    @property
    def fell_back_to_sockets(self) -> bool:
        return any(name in ("Socket", "Libfabric tcp", "Libfabric sockets") for name in self.measurement.networks)

    @property
    def suspect_ports(self) -> dict[str, list[str]]:
        """By node, the ports that could have harmed this run. Neither a run on one node nor gloo uses any."""
        run = self.measurement
        spans_nodes = len(run.hosts) > 1 or len(run.ports.nodes) > 1
        return run.ports.suspects() if spans_nodes and not (run.on_cpus or run.printed_usage or run.mixed) else {}

    def name_likely_causes(self) -> None:
        """Note the suspect ports, if the run has failed in a way that a port can cause."""
        self.problems += [cause for cause in likely_causes(self.suspect_ports) if cause not in self.problems]


@dataclass
class Verdict:
    """`problems` and `notes` concern no single run. A caller may append its own."""

    runs: list[RunVerdict]
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    label: str = ""

    @property
    def passed(self) -> bool:
        return bool(self.runs) and not self.problems and all(run.passed for run in self.runs)

    @property
    def all_problems(self) -> list[str]:
        return [*self.problems, *(problem for run in self.runs for problem in run.problems)]


def judge(
    measurements: Iterable[Measurement],
    expectation: Expectation | None = None,
    *,
    problems: Iterable[str] = (),
    label: str = "",
) -> Verdict:
    """Judge the runs. `problems` are the caller's own, such as a time-out. `label` heads the report."""
    expectation = expectation or Expectation()
    verdict = Verdict([_judge_run(run, expectation) for run in measurements], list(problems), label=label)
    _find_separate_tables(verdict.runs, expectation)
    measured = [run for run in verdict.runs if run.measurement.row_count]
    if not verdict.runs:
        verdict.problems.append("There is no run to judge.")
    if measured and not any(run.floor is not None for run in measured):
        if expectation.platform:
            verdict.problems.append(f"The floor of {expectation.platform} fits no run here. Give one with --min-busbw.")
        elif not expectation.baseline:
            verdict.notes.append("Bandwidth was not judged. Give --min-busbw, --platform or --compare for that.")
    if expectation.baseline and measured and not any(run.comparison for run in measured):
        verdict.problems.append("Nothing could be compared: no run in the baseline is like a run here.")
    return verdict


def _judge_run(run: Measurement, expectation: Expectation) -> RunVerdict:
    result = RunVerdict(run, list(_faults(run)))
    _judge_ranks(result, expectation)
    others = len(result.problems)
    _judge_network(result, expectation)
    if run.row_count:
        _judge_bandwidth(result, expectation)
        _judge_change(result, expectation)
    slow = len(result.problems) > others or "Avg bus bandwidth" in run.failed_checks
    if result.problems and (slow or run.failures or not run.completed):
        result.name_likely_causes()
    result.notes.extend(_remarks(result, expectation))
    return result


def _faults(run: Measurement) -> Iterator[str]:
    if run.failures:
        yield f"The run failed: {run.failures[0]}"
    if run.printed_usage:
        yield "The test printed its usage text and measured nothing. Remove the option that this version lacks."
    elif not run.row_count and not run.line:
        yield "No result rows: this holds no output of a collective test."
    elif not run.row_count:
        yield "No result rows." + ("" if run.failures else " Run it again with NCCL_DEBUG=INFO to see where it stops.")
    elif run.avg_busbw is None and run.rows:
        yield f"The run was cut short after {size_text(run.rows[-1].size)}: its closing lines are missing."
    if run.wrong:
        yield (
            f"Wrong values: {run.wrong:,}, first at {size_text(run.first_wrong_size or 0)}. "
            "The collective corrupted data, so do not use these nodes until the cause is known."
        )
    elif run.has_wrong_values:
        yield f"Wrong values: the test's own check failed, with {run.out_of_bounds} out of bounds."
    if "Avg bus bandwidth" in run.failed_checks:
        yield "The test itself found its average bandwidth too low for NCCL_TESTS_MIN_BW."
    if run.damaged_rows:
        yield (
            f"{counted(run.damaged_rows, 'row')} could not be read. "
            "If other output got into the table, send NCCL's elsewhere with NCCL_DEBUG_FILE."
        )
    if run.mixed:
        yield f"One table per node or task: several processes each ran the test alone. {_NEEDS_MPI}"
    if run.overflowed:
        yield f"Not all was judged: the log has over {RUN_LIMIT:,} kinds of run or {HOST_LIMIT:,} hosts. Split it."


def _judge_ranks(result: RunVerdict, expectation: Expectation) -> None:
    run, wanted, problems = result.measurement, expectation.ranks, result.problems
    if not (run.ranks or run.row_count):
        return
    bounds = inferred_ranks(run)
    if run.ranks:
        if run.ranks <= run.highest_rank:
            problems.append(f"Missing ranks: the list goes up to rank {run.highest_rank} but has only {run.ranks}.")
        elif wanted and run.ranks != wanted:
            problems.append(_other_count("rank", str(run.ranks), wanted, run.ranks < wanted))
        elif bounds and bounds.most < run.ranks and not (run.split or run.mixed):
            problems.append(
                f"Missing ranks: {run.ranks} are listed, but busbw / algbw shows {bounds} in the collective."
            )
    elif wanted and bounds and not bounds.fewest <= wanted <= bounds.most:
        problems.append(_other_count("rank", f"{bounds} (by busbw / algbw)", wanted, bounds.most < wanted))
    elif wanted and (not bounds or bounds.fewest < 0.95 * wanted):
        problems.append(
            f"{wanted} ranks were expected, but nothing here confirms it. Give the log with its Rank lines."
        )
    elif bounds:
        result.notes.append(f"The log lists no ranks. By busbw / algbw there were {bounds}.")

    if expectation.hosts and not run.hosts:
        problems.append(f"{counted(expectation.hosts, 'node')} expected, but the log has no Rank lines to confirm it.")
    elif expectation.hosts and len(run.hosts) != expectation.hosts:
        found = f"{len(run.hosts)} ({run.hosts_text})"
        problems.append(_other_count("node", found, expectation.hosts, len(run.hosts) < expectation.hosts))

    if rank_count(run) == 1 and run.row_count:
        if wanted is None:
            problems.append(f"Only one rank took part, so no link was tested. {_NEEDS_MPI} If it is meant: --ranks 1.")
        elif wanted == 1:
            result.notes.append("Only one rank took part, so no link was tested.")


def _judge_network(result: RunVerdict, expectation: Expectation) -> None:
    run, fabric = result.measurement, expectation.fabric
    if run.on_cpus or fabric == "sockets" or len(run.hosts or run.ports.nodes) < 2:
        return
    linked = run.ports.linked()
    if fabric == "auto" and not linked:
        return
    result.wrong_network = result.fell_back_to_sockets
    if not run.networks and run.row_count:
        result.notes.append("The log does not say which network NCCL used. Run with NCCL_DEBUG=INFO to see it.")
    elif result.wrong_network and fabric != "auto":
        result.problems.append(f"The fabric is meant to be {fabric}, but NCCL used TCP sockets.")
    elif result.wrong_network:
        result.problems.append(
            f"NCCL used TCP sockets, although RDMA ports are up on {compress(linked)[:500]}. {RDMA_ADVICE}"
        )


def _other_count(noun: str, found: str, wanted: int, fewer: bool) -> str:
    return f"{'Missing' if fewer else 'Too many'} {noun}s: {found} took part, and {wanted} should have."


def _find_separate_tables(results: list[RunVerdict], expectation: Expectation) -> None:
    """Report a program built without MPI, which runs alone on each node and looks good there."""
    groups: dict[tuple[str, str | None, str], list[RunVerdict]] = {}
    for result in results:
        run = result.measurement
        # With the number of ranks given and met, a test of each node by itself is what was meant.
        if len(run.hosts) == 1 and run.ranks != expectation.ranks:
            groups.setdefault((run.source, run.collective, run.settings), []).append(result)
    for group in groups.values():
        writers = {(*result.measurement.hosts, result.measurement.task) for result in group}
        if len(writers) > 1:
            for result in group:
                result.problems.append(
                    f"One table per node or task: this is one of {len(group)}, and no data crossed between them. "
                    f"{_NEEDS_MPI} If it is meant: --ranks {result.measurement.ranks}."
                )


def _judge_bandwidth(result: RunVerdict, expectation: Expectation) -> None:
    run, name = result.measurement, expectation.platform
    platform = PLATFORMS[name] if name else None
    if platform and platform.measured and _fits(platform.measured, run):
        result.notes.append(f"For comparison, a published measurement (not a floor): {_cited(platform.measured)}.")
    if expectation.min_busbw is not None:
        result.floor = expectation.min_busbw
        _hold_to_floor(result, LARGE_SIZE, "", "No large size was measured")
    elif name and platform and platform.floor:
        if _fits(platform.floor, run):
            _hold_to_platform(result, name, platform.floor)
        else:
            scope = "GPUs" if run.on_cpus else platform.floor.conditions
            result.notes.append(f"Bandwidth was not judged: the floor of {name} is for {scope}.")


def _hold_to_platform(result: RunVerdict, name: str, floor: Figure) -> None:
    largest, size = result.measurement.large_row, size_text(floor.size)
    assert largest
    result.floor, result.floor_row = floor.busbw, result.measurement.floor_rows.get(floor.size)
    if not result.floor_row and largest.size > floor.size:
        result.problems.append(f"The table has no row of {size}, which the floor of {name} is for. Run that size too.")
        return
    met = _hold_to_floor(result, floor.size, f" for {name} ({floor.source})", f"That floor is for {size}")
    plain = PLATFORMS.get(f"{name}-no-sharp")
    if not met and plain and plain.floor and (result.large_busbw or 0) >= plain.floor.busbw:
        result.problems[-1] += f" If this machine has no NVLink SHARP, choose --platform {name}-no-sharp."
    if met and largest.judged.busbw < floor.busbw / 2:
        result.problems.append(
            f"Too slow: {largest.judged.busbw:g} GB/s at {size_text(largest.size)} is under half of the floor "
            f"that was met at {size}."
        )


def _hold_to_floor(result: RunVerdict, large: int, origin: str, lack: str) -> bool:
    """Return whether the floor was met. `large` is the size that it is for."""
    row, floor = result.judged_row, result.floor
    assert row and floor is not None
    busbw, size, small = row.judged.busbw, size_text(row.size), row.size * SAME_SIZE < large
    advice = f"{lack}: run up to {size_text(large)} or more."
    if busbw < floor:
        problem = f"Too slow: {busbw:g} GB/s at {size} is below the floor of {floor:g} GB/s{origin}."
        result.problems.append(f"{problem} {advice}" if small and not result.measurement.on_cpus else problem)
    elif small:
        result.notes.append(f"The floor was met, but only up to {size}. {advice}")
    return busbw >= floor


def _fits(figure: Figure, run: Measurement) -> bool:
    if run.on_cpus or run.split or rank_count(run) != figure.ranks or len(run.hosts) not in (0, figure.nodes):
        return False
    # Old logs name no collective, but only all_reduce has a bus bandwidth above its algorithm's.
    reduces = run.large_row and run.large_row.judged.busbw > run.large_row.judged.algbw
    return figure.operation == (run.operation or ("all_reduce" if reduces else None))


def _cited(figure: Figure) -> str:
    return f"{figure.busbw:g} GB/s for {figure.conditions} ({figure.source})"


def _judge_change(result: RunVerdict, expectation: Expectation) -> None:
    if not expectation.baseline:
        return
    run = result.measurement
    change = result.comparison = compare(run, expectation.baseline)
    if change is None:
        result.notes.append("Not compared: the baseline has no run with this collective, shape, hardware and sizes.")
    elif change.change_percent < -expectation.tolerance:
        result.problems.append(
            f"Slower than before: {change.now:g} GB/s at {size_text(change.size)}, down {-change.change_percent:.1f}% "
            f"from {change.before:g} GB/s. The tolerance is {expectation.tolerance:g}%."
        )
    elif run.large_row and change.size * SAME_SIZE < run.large_row.size:
        result.notes.append(f"Compared only at {size_text(change.size)}, the largest size that both runs measured.")


def _remarks(result: RunVerdict, expectation: Expectation) -> Iterator[str]:
    run, large = result.measurement, result.measurement.large_row
    if run.on_cpus:
        yield "This ran on CPUs with gloo. It says nothing about GPUs, NCCL or RDMA."
    if large and not run.data_checked:
        yield 'The data was not checked, whatever "0 OK" suggests. Run with -c 1 to check it.'
    if result.fell_back_to_sockets and not result.wrong_network and expectation.fabric != "sockets":
        yield "NCCL fell back to TCP sockets" + (
            ", which matters once a run spans nodes."
            if len(run.hosts) == 1
            else ". If the nodes have InfiniBand, RoCE or EFA, check that the job has its devices and libraries."
        )
    if run.split:
        yield "The ranks were split into groups (NCCL_TESTS_SPLIT), and the figures are those of a group."
    if large and run.peak_busbw and large.judged.busbw < run.peak_busbw / 2 and not run.on_cpus:
        yield f"At the largest size, bandwidth is under half of its peak of {run.peak_busbw:g} GB/s."
    planned = run.planned_size or 0
    # Small sizes shrink a lot when they are rounded to fit the ranks.
    if large and run.completed and planned >= 1 << 20 and large.size < 0.6 * planned:
        yield f"The table ends at {size_text(large.size)}, although the run was set to reach {size_text(planned)}."
    if run.row_count > len(run.rows):
        yield f"All {run.row_count:,} rows were judged, but the report keeps {len(run.rows):,} of them."
    if run.stands_for > 1:
        yield f"This is the slowest of {run.stands_for:,} like runs, which the report does not list one by one."
