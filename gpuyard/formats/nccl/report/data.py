"""The report as JSON. `log_json` reads it back as a baseline, so a change of meaning needs a new format number."""

from dataclasses import asdict
from typing import Any

from gpuyard.formats.nccl.log.json_reader import REPORT_FORMAT
from gpuyard.formats.nccl.rank_count import rank_count
from gpuyard.formats.nccl.report.messages import full_label
from gpuyard.formats.nccl.verdict import RunVerdict, Verdict


def as_json(verdict: Verdict) -> dict[str, Any]:
    return {
        "format": REPORT_FORMAT,
        "passed": verdict.passed,
        "label": full_label(verdict),
        "problems": list(verdict.problems),
        "notes": list(verdict.notes),
        "runs": [_run(result) for result in verdict.runs],
    }


def _run(result: RunVerdict) -> dict[str, Any]:
    run, change = result.measurement, result.comparison
    return {
        "passed": result.passed,
        "problems": list(result.problems),
        "notes": list(result.notes),
        "source": run.source,
        "line": run.line or None,
        "collective": run.collective,
        "label": run.label,
        "ranks": run.ranks or None,
        "inferred_ranks": None if run.ranks else rank_count(run),
        "hosts": run.hosts,
        "models": list(run.models),
        "networks": list(run.networks),
        "fell_back_to_sockets": result.fell_back_to_sockets,
        "split": run.split,
        "mixed": run.mixed,
        "completed": run.completed,
        "failures": list(run.failures),
        "validation_requested": run.validation_requested,
        "data_checked": run.data_checked,
        "wrong": run.wrong,
        "out_of_bounds": run.out_of_bounds,
        "placement": run.large_row and ("out_of_place" if run.large_row.out_of_place else "in_place"),
        "peak_busbw": run.peak_busbw,
        "avg_busbw": run.avg_busbw,
        "large_busbw": result.large_busbw,
        "large_size": result.judged_row.size if result.judged_row else None,
        "floor": result.floor,
        "comparison": change
        and {
            "source": change.baseline.source,
            "size": change.size,
            "before": change.before,
            "now": change.now,
            "change_percent": round(change.change_percent, 2),
        },
        "row_count": run.row_count,
        "rows": [asdict(row) for row in run.rows],
    }
