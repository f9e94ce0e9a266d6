"""What a run's newest ranking found, as its record has it."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from gpuyard.core.records import Record
from gpuyard.core.status import TaskKey
from gpuyard.formats.experiments.experiment import KIND, PLAN_FILE, Experiment, Rules

_EVENT = "ranked"


def note(record: Record, rules: Rules, without_result: Iterable[TaskKey]) -> None:
    details = {
        "rules": asdict(rules) | {"metrics": list(rules.metrics)},
        "without_result": list(map(list, without_result)),
    }
    last = _newest(record)
    if any(last.get(name) != value for name, value in details.items()):
        record.add_event(_EVENT, **details)


def is_due(record: Record) -> bool:
    """Whether it is a search that has not been ranked since its end."""
    has_plan = record.run.kind == KIND and any(PLAN_FILE in job.files for job in record.run.jobs)
    return has_plan and Experiment.of_record(record).needs_metric and not _newest(record)


def rules(record: Record) -> Rules:
    """Return the rules of the newest ranking. A resume may have corrected those that were submitted."""
    if stored := _newest(record).get("rules"):
        return Rules(**{**stored, "metrics": tuple(stored["metrics"])})
    return Experiment.of_record(record).rules


def _newest(record: Record) -> dict[str, Any]:
    return next((event for event in reversed(record.events()) if event["kind"] == _EVENT), {})
