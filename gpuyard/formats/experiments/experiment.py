"""An experiment as it was submitted: its trials, and the rules by which they are ranked.

It is the file experiment.json, which the run's record and its results folder both hold.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import Needs
from gpuyard.core.records import Record

# In format 1, `maximize` is never null.
FORMAT = 2
KIND = "experiment"
NEEDS = Needs("an experiment", ("array", "code", "output"))

# In the results folder.
PLAN_FILE = "experiment.json"
COPY_FILE = "experiment_config.yaml"
RUN_ID_FILE = "run_id"
# In a trial's folder, and in those of PRE and POST: all that it printed, and a number once it has ended.
OUTPUT_FILE = "output.log"
EXIT_FILE = "exit_status"
# What a trial or POST wrote in its working folder.
WORKDIR = "workdir"
# The run that wrote the EXIT_FILE, since a resumed run starts with the earlier one's.
ENDED_IN_FILE = ".ended_in"

# The jobs' names. Several arrays are trials-1, trials-2 and so on.
PRE, TRIALS, POST, NOTIFY = "pre", "trials", "post", "notify"
STEP_FOLDERS = {PRE: "pre_processing", POST: "post_processing"}
# Why a trial that exited with 0 is on record as failed.
NO_METRIC_REASON = "it gave no usable metric"


@dataclass(frozen=True)
class Rules:
    # The first decides. With none, it is whatever the trials report.
    metrics: tuple[str, ...] = ()
    # None leaves it to the metric's name.
    maximize: bool | None = None
    # Which value of a series counts: final, best or mean.
    problem_type: str = "final"
    # Over a candidate's seeds: mean, or a percentile such as p50.
    aggregate: str = "mean"
    # False where the trials are not to be ranked at all (no_results_logging).
    ranked: bool = True


@dataclass(frozen=True)
class Candidate:
    """One config with one choice of parameters. It has a trial for each seed."""

    # Unique, and a path below the results folder, such as b_1_eval_3.
    name: str
    # The base config, as a path in the code.
    config: str
    parameters: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    # The candidate's name, which the trials that differ only in their seed share.
    name: str
    parameters: Mapping[str, Any]
    seed: int | None
    config: str
    # Below the results folder, and this trial's alone. mle-logging's files are at any depth in it.
    folder: str
    # Its task in the run. No job means that it succeeded in a run that this one resumes.
    job: str | None
    index: int | None


@dataclass(frozen=True)
class Experiment:
    name: str
    project: str
    # single-config, multiple-configs or hyperparameter-search.
    type: str
    # Grid, Random, or None without a search.
    search_type: str | None
    rules: Rules
    candidates: tuple[Candidate, ...]
    # None leaves the seed to the script.
    seeds: tuple[int | None, ...]
    # The trials of each array, by their places in `trials`.
    arrays: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # The file's report_generation.
    report: bool = True
    purpose: str = ""
    # The id of the run that this one resumes.
    resumes: str | None = None
    # Tells whether a file still asks for the same trials.
    fingerprint: str = ""
    # Which of PRE and POST this run has.
    steps: tuple[str, ...] = ()
    # What the command line gave in place of the file's values, which a resumed run keeps.
    overrides: Mapping[str, str] = field(default_factory=dict)
    max_running: int | None = None

    @property
    def needs_metric(self) -> bool:
        return self.rules.ranked and self.search_type is not None

    @cached_property
    def trials(self) -> tuple[Trial, ...]:
        """All of them, also those that an earlier run has finished."""
        tasks = {place: (job, index) for job, places in self.arrays.items() for index, place in enumerate(places)}
        pairs = ((candidate, seed) for candidate in self.candidates for seed in self.seeds)
        return tuple(
            Trial(
                each.name,
                each.parameters,
                seed,
                each.config,
                each.name if seed is None else f"{each.name}/seed_{seed}",
                *tasks.get(place, (None, None)),
            )
            for place, (each, seed) in enumerate(pairs)
        )

    def as_text(self) -> str:
        stored = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return json.dumps({"format": FORMAT, **stored}, default=vars) + "\n"

    @classmethod
    def of_record(cls, record: Record) -> "Experiment":
        text = next((job.files[PLAN_FILE] for job in record.run.jobs if PLAN_FILE in job.files), None)
        if record.run.kind != KIND or text is None:
            raise GpuyardError(f"Run {record.id} was not started by `gpuyard experiment run`. See `gpuyard list`.")
        return cls._of_text(text, f"The {PLAN_FILE} of run {record.id}")

    @classmethod
    def of_folder(cls, folder: Path) -> "Experiment":
        path = folder / PLAN_FILE
        try:
            return cls._of_text(path.read_text(encoding="utf-8", errors="replace"), str(path))
        except OSError as error:
            raise GpuyardError(f"{path}: {error.strerror}. Give the folder with an experiment's results.") from None

    @classmethod
    def _of_text(cls, text: str, name: str) -> "Experiment":
        try:
            stored = versioned.loads(text, FORMAT, name)
            parts = {
                "rules": Rules(**{**stored["rules"], "metrics": tuple(stored["rules"]["metrics"])}),
                "candidates": tuple(Candidate(**each) for each in stored["candidates"]),
                "seeds": tuple(None if seed is None else int(seed) for seed in stored["seeds"]),
                "steps": tuple(stored.get("steps", ())),
                "arrays": {job: tuple(places) for job, places in stored["arrays"].items()},
            }
            experiment = cls(**{**stored, **parts})
            if any({"", ".."} & set(each.name.split("/")) for each in experiment.candidates):
                raise ValueError("a trial's folder is outside the results")
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise GpuyardError(f"{name} is damaged ({error!r}). Retrieve the results again.") from None
        return experiment


def ranked_by(rules: Rules, record: Record) -> Record:
    """Return the record with these rules, so that a corrected metric's name reruns nothing. It is not stored."""
    first, *others = record.run.jobs
    plan = replace(Experiment.of_record(record), rules=rules)
    first = replace(first, files={**first.files, PLAN_FILE: plan.as_text()})
    return replace(record, run=replace(record.run, jobs=(first, *others)))
