"""An experiment's metrics as lines to plot."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments.survey import id_in

from gpuyard.client.backends import has
from gpuyard.client.client import Client
from gpuyard.core.history import History
from gpuyard.core.records import Record
from gpuyard.formats.experiments.experiment import RUN_ID_FILE, Experiment, Trial
from gpuyard.formats.experiments.report import metrics
from gpuyard.monitor.cache import Cache

MOST_TRIALS = 48
_MOST_METRICS = 20
_MOST_POINTS = 200
_KEPT = 32


class Sweeps:
    def __init__(self, client: Client, interval: float) -> None:
        self._client = client
        self._plots: Cache[dict[str, Any]] = Cache(interval, _KEPT)

    def plots(self, record: Record) -> dict[str, Any]:
        def read(earlier: dict[str, Any] | None) -> dict[str, Any]:
            try:
                plan = Experiment.of_record(record)
                plots, why = _plots(plan, self._series(record, plan)), None
                if not plots and not has(record.target.backend, "work_folder"):
                    why = f"On this backend, metrics show once they are fetched: gpuyard experiment report {record.id}"
                return {"plots": plots, "trials": len(plan.trials), "error": why}
            except (GpuyardError, OSError) as error:
                return {**(earlier or {}), "error": f"Not up to date: {error}"}

        return self._plots.get(record.id, read)

    def _series(self, record: Record, plan: Experiment) -> Mapping[str, metrics.Series]:
        """Read the metrics from the target, or else from the results that were fetched."""
        try:
            return metrics.live(self._client, record, MOST_TRIALS) or _fetched(record, plan)
        except GpuyardError:
            # What was fetched while it ran would pass for the present.
            if History.of(record).open_tasks or not (fetched := _fetched(record, plan)):
                raise
            return fetched


def _fetched(record: Record, plan: Experiment) -> Mapping[str, metrics.Series]:
    folder = Path(record.run.labels.get("results_dir", record.folder))
    # A report goes beside a folder that holds other results.
    for each in (folder, Path(f"{folder}-{record.id}")):
        if id_in(each / RUN_ID_FILE) == record.id:
            return {trial.folder: metrics.series(each, trial) for trial in plan.trials[:MOST_TRIALS]}
    return {}


def _plots(plan: Experiment, found: Mapping[str, metrics.Series]) -> list[dict[str, Any]]:
    """One for each metric, those that rank first. A candidate's seeds are one group of lines."""
    names = dict.fromkeys([*plan.rules.metrics, *(name for series in found.values() for name in series)])
    plots = []
    for metric in list(names)[:_MOST_METRICS]:
        groups: dict[str, list[object]] = {}
        for trial in plan.trials[:MOST_TRIALS]:
            if values := found.get(trial.folder, {}).get(metric):
                groups.setdefault(_name(trial), []).append(thinned(values))
        if groups:
            lines = [{"name": name, "lines": each} for name, each in groups.items()]
            plots.append({"metric": metric, "groups": lines, "trials": sum(map(len, groups.values()))})
    return plots


def _name(trial: Trial) -> str:
    values = (
        f"{key}={f'{value:.4g}' if isinstance(value, float) else value}" for key, value in trial.parameters.items()
    )
    return f"{trial.name} {', '.join(values)}".strip()


def thinned(values: Sequence[float]) -> list[tuple[int, float | None]]:
    """Keeps the ends, and each stretch's lowest, highest and first value that is not finite, so that a spike shows."""
    size = math.ceil(len(values) / (_MOST_POINTS // 2)) if len(values) > _MOST_POINTS else 1
    kept = {0, len(values) - 1} if values else set()
    for start in range(0, len(values), size):
        stretch = range(start, min(start + size, len(values)))
        if finite := [place for place in stretch if math.isfinite(values[place])]:
            kept |= {min(finite, key=values.__getitem__), max(finite, key=values.__getitem__)}
        kept.update([place for place in stretch if not math.isfinite(values[place])][:1])
    return [(place + 1, values[place] if math.isfinite(values[place]) else None) for place in sorted(kept)]
