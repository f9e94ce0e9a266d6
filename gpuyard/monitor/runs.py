"""Our newest runs and their states."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.history import History
from gpuyard.core.records import Record
from gpuyard.core.status import RunStatus, State

_MOST_TASKS = 200


class Runs:
    def __init__(self, client: Client, limit: int) -> None:
        self._client, self._limit = client, limit
        self._answered: dict[str, tuple[RunStatus, float]] = {}
        # What the last round found, by id and newest first. Replaced whole, since other threads read it.
        self.shown: Mapping[str, tuple[Record, RunStatus]] = {}

    def read(self) -> dict[str, Any]:
        records, problems = [], []
        for run_id in itertools.islice(self._client.records.ids(), self._limit):
            try:
                record = self._client.records.load(run_id)
                History.of(record)
                records.append(record)
            except GpuyardError as error:
                problems.append(str(error))
        statuses = self._statuses(records, problems)
        now, shown, answered, described = time.time(), {}, {}, []
        for record in records:
            status = statuses[record.id]
            last = (status, now) if status.reached else self._answered.get(record.id)
            if last:
                answered[record.id] = last
            shown[record.id] = record, last[0] if last else status
            age = round(now - last[1]) if last else None
            described.append({**_describe(*shown[record.id]), "stale": not status.reached, "age_s": age})
        self.shown, self._answered = shown, answered
        return {"runs": described, "problems": problems}

    def _statuses(self, records: list[Record], problems: list[str]) -> dict[str, RunStatus]:
        """One call for each target, so that one which cannot even be asked does not hide the runs on the others."""
        groups: dict[object, list[Record]] = {}
        for record in records:
            groups.setdefault(replace(record.target, folder=None), []).append(record)
        statuses = {}
        for group in groups.values():
            try:
                found = self._client.statuses(group, look_only=True)
            except GpuyardError as error:
                problems.append(str(error))
                found = [History.of(record).unreached("its target could not be asked") for record in group]
            statuses.update({record.id: status for record, status in zip(group, found, strict=True)})
        return statuses


def _describe(record: Record, status: RunStatus) -> dict[str, Any]:
    tasks = list(status.tasks)
    if len(tasks) > _MOST_TASKS:
        # In a large sweep, show first the tasks whose logs people look for.
        dull = {State.SUCCEEDED: 1, State.PENDING: 2, State.SKIPPED: 2}
        tasks = sorted(tasks, key=lambda task: dull.get(task.state, 0))[:_MOST_TASKS]
    return {
        "id": record.id,
        "name": record.run.name,
        "kind": record.run.kind,
        "purpose": record.run.labels.get("purpose", ""),
        "created": record.created,
        "backend": record.target.backend,
        "host": record.target.host,
        "state": status.state,
        "reason": status.deciding.reason,
        "counts": status.counts,
        "tasks": [{**asdict(task), "label": task.label} for task in tasks],
    }
