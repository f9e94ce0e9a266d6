"""What the text and the page both say."""

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.sizes import size_text

from gpuyard.formats.nccl.rank_count import rank_count
from gpuyard.formats.nccl.results import Figures, Measurement, Row, counted
from gpuyard.formats.nccl.verdict import RunVerdict, Verdict


def full_label(verdict: Verdict) -> str:
    own = dict.fromkeys(result.measurement.label for result in verdict.runs)
    return "; ".join(filter(None, [verdict.label, *(label for label in own if label not in verdict.label)]))


def headline(verdict: Verdict) -> str:
    results, label = verdict.runs, full_label(verdict)
    failed = sum(not result.passed for result in results)
    parts = [f"{failed} of {counted(len(results), 'run')} failed" if failed else counted(len(results), "run")]
    if verdict.problems:
        parts.append(counted(len(verdict.problems), "other problem" if failed else "problem"))
    if any(result.measurement.row_count and not result.measurement.data_checked for result in results):
        parts.append("data not checked")
    if any(result.fell_back_to_sockets for result in results):
        parts.append("NCCL on sockets")
    return f"{outcome(verdict.passed)}{f' ({label})' if label else ''}: {', '.join(parts)}"


def outcome(passed: bool) -> str:
    return "PASSED" if passed else "FAILED"


def title(run: Measurement) -> str:
    text = run.operation or "Collective test"
    if ranks := rank_count(run):
        text += f", {counted(ranks, 'rank')}"
    if run.hosts:
        text += f" on {counted(len(run.hosts), 'node')}"
    return f"{text} ({run.label})" if run.label else text


def facts(result: RunVerdict) -> list[tuple[str, str]]:
    run, change = result.measurement, result.comparison
    found = [
        ("Log", f"{run.source}:{run.line}" if run.source and run.line > 1 else run.source),
        ("Nodes", run.hosts_text),
        ("Devices", ", ".join(run.models)),
        ("Network", ", ".join(run.networks)),
    ]
    if row := result.judged_row:
        figures = [f"{row.judged.busbw:g} GB/s at {size_text(row.size)}"]
        for name, value in ("floor", result.floor), ("peak", run.peak_busbw), ("average", run.avg_busbw):
            if value is not None:
                figures.append(f"{name} {value:g}")
        data = "WRONG" if run.has_wrong_values else "checked, right" if run.data_checked else "not checked"
        found += [("Bus bandwidth", ", ".join(figures)), ("Data", data)]
    if change:
        before = f"{change.before:g} GB/s at {size_text(change.size)}"
        found.append(("Baseline", f"{before}, now {change.change_percent:+.1f}% ({change.baseline.source})"))
    return [(name, text) for name, text in found if text]


def grid(rows: list[Row]) -> list[tuple[str, ...]]:
    """The columns' names, then the rows: the judged placement in full, and of a second one what can differ."""
    both = any(row.out_of_place and row.in_place for row in rows)
    judged = "busbw" if any(row.out_of_place for row in rows) else "in-place busbw"
    names = ("size", "type", "op", "time (us)", "algbw", judged, "wrong", "in-place busbw", "wrong")
    return [line if both else line[:-2] for line in (names, *map(_cells, rows))]


def _cells(row: Row) -> tuple[str, ...]:
    judged = row.judged
    return (
        size_text(row.size),
        row.type,
        row.redop if row.redop and row.redop != "none" else "-",
        f"{judged.time_us:.1f}",
        _bandwidth(judged.algbw),
        _bandwidth(judged.busbw),
        _check(judged),
        _bandwidth(row.in_place.busbw) if row.in_place else "-",
        _check(row.in_place),
    )


def _bandwidth(value: float) -> str:
    return f"{value:.2f}" if round(value, 2) == value else f"{value:.4f}"


def _check(figures: Figures | None) -> str:
    if figures is None or not figures.checked:
        return "-"
    return f"error {figures.error:g}" if figures.wrong is None else str(figures.wrong)
