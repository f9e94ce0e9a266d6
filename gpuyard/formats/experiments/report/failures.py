"""What an experiment's failed trials and steps said, and where their logs are."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments.ranking import FAILED, Ranking

from gpuyard.formats.experiments.experiment import OUTPUT_FILE, STEP_FOLDERS, Experiment

_TAIL, _LONGEST, _MOST_DESCRIBED = 16_384, 300, 3
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ERROR = re.compile(
    r"(Error|Exception)\b|^gpuyard: |(?i:\b(error|fatal)\b ?:|not found$|no such file|permission denied|out of memory)"
)
# A launcher's own error follows the one that caused it.
_AFTERMATH = re.compile(r"ChildFailedError|CalledProcessError|error_file:")


@dataclass(frozen=True)
class Failure:
    # Of all that failed with the same words.
    folders: list[str]
    error: str
    # The first one's: a path in the results, or the command that prints it.
    log: str


def find(results: Path, plan: Experiment, ranking: Ranking, run_id: str | None) -> list[Failure]:
    found: dict[str, Failure] = {}
    for folder, options in _failed(plan, ranking):
        error, log = _error_line(results / folder / OUTPUT_FILE), f"{folder}/{OUTPUT_FILE}"
        if not error and run_id and options:
            log = f"gpuyard logs {run_id} {options}"
        # Each trial's words may have its own folder and numbers in them.
        key = re.sub(r"[0-9]+", "0", error)
        found.setdefault(key, Failure([], error, log)).folders.append(folder)
    return list(found.values())


def described(failures: Sequence[Failure], results: Path) -> list[str]:
    lines = []
    for each in failures[:_MOST_DESCRIBED]:
        who = each.folders[0] + f" and {len(each.folders) - 1:,} more" * (len(each.folders) > 1)
        lines.append(f"{who} failed: {each.error}" if each.error else f"{who} failed, and printed nothing.")
        lines.append(f"  The log: {results / each.log if each.log.endswith(OUTPUT_FILE) else each.log}")
    if more := failures[_MOST_DESCRIBED:]:
        lines.append(f"ranking.json has {len(more):,} other error{'s' * (len(more) > 1)}.")
    return lines


def _failed(plan: Experiment, ranking: Ranking) -> Iterator[tuple[str, str]]:
    """Yield each failed trial's or step's folder, and the options that name its task to `gpuyard logs`."""
    for step, folder in STEP_FOLDERS.items():
        if folder in ranking.failed_steps:
            yield folder, f"--job {step}"
    failed = {(one.name, one.seed) for each in ranking.evaluations for one in each.readings if one.state == FAILED}
    for trial in plan.trials if failed else ():
        if (trial.name, trial.seed) in failed:
            yield trial.folder, f"--job {trial.job} --index {trial.index}" if trial.job else ""


def _error_line(log: Path) -> str:
    """The last line that looks like an error, or else the last of all."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
            text = _COLOUR.sub("", file.read().decode(errors="replace"))
    except OSError:
        return ""
    lines = [line for line in map(str.strip, reversed(text.splitlines())) if line]
    errors = (line for line in lines if _ERROR.search(line[:_LONGEST]) and not _AFTERMATH.search(line))
    return next(errors, lines[0] if lines else "")[:_LONGEST]
