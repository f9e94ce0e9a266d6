"""library_trace.csv: how often the model called each library with each configuration."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.log_lines import lines_with, starts_attempt

from gpuyard.formats.models.results.sheet import row_text
from gpuyard.report.cells import guarded

# By tool: the library, what marks its lines in the log, and the part of such a line that is the configuration.
_TRACES = {
    "rocblas_trace": (
        "rocblas",
        ("rocblas-bench ", "rocblas_function: "),
        re.compile(r"((?:\./)?rocblas-bench .*|(?:- \{ *)?rocblas_function: .*)"),
    ),
    "hipblaslt_trace": ("hipblaslt", ("hipblaslt-bench ",), re.compile(r"(hipblaslt-bench .*)")),
    "miopen_trace": ("miopen", ("MIOpenDriver ",), re.compile(r"((?:\./bin/)?MIOpenDriver .*)")),
    "tensile_trace": ("tensile", ("Running kernel: ",), re.compile(r"Running kernel: (.*)")),
}
# rocBLAS sums up its own calls at exit, one line for each configuration.
_CALL_COUNT = re.compile(r", *call_count: ([0-9]{1,18})")


def digest(names: Sequence[str], log: Path, folder: Path, model: str, run_id: str) -> None:
    """Write library_trace.csv in `folder`, from all nodes' lines of the last attempt, if a tool in `names` traces."""
    traces = [trace for name, trace in _TRACES.items() if name in names]
    if not traces:
        return
    calls: Counter[tuple[str, str]] = Counter()
    for node, text in lines_with(log, [mark for _, marks, _ in traces for mark in marks]):
        if starts_attempt(node, text):
            calls.clear()
        for library, _, pattern in traces:
            if match := pattern.search(text):
                count = _CALL_COUNT.search(match[1])
                config = _CALL_COUNT.sub("", match[1]).removeprefix("- ").strip()
                calls[library, config] += int(count[1]) if count else 1
    created = datetime.now().strftime("%Y-%m-%d %H:%M:%S")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "library_trace.csv"
    # The folder is the job's output, where this name could be a link.
    path.unlink(missing_ok=True)
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.write(row_text(["jobid", "created_date", "model", "library", "config", "calls"]))
        for (library, config), total in calls.most_common():
            file.write(row_text(map(guarded, [run_id, created, model, library, config, str(total)])))
