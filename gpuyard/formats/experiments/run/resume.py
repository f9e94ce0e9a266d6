"""What an earlier run of an experiment left undone."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.records import Record
from gpuyard.core.run import Earlier
from gpuyard.core.status import State
from gpuyard.formats.experiments.experiment import KIND, NO_METRIC_REASON, POST, PRE, Experiment
from gpuyard.log import logger

FILE_LABEL, RESUMES_LABEL = "config_path", "resumes"


@dataclass(frozen=True)
class Left:
    plan: Experiment
    # By their places in the plan's trials.
    trials: tuple[int, ...]
    steps: tuple[str, ...]
    continues: Earlier | None


def find(client: Client, run_id: str, file: Path, experiment_dir: str | None = None) -> Record:
    """Return the run to resume: the named one, or else the file's newest with that `experiment_dir`."""
    named = client.records.find(run_id) if run_id else None
    if named:
        Experiment.of_record(named)
    for each in client.records.ids():
        if named and each <= named.id:
            break
        try:
            record = client.records.load(each)
        except GpuyardError:
            continue
        if named and record.run.labels.get(RESUMES_LABEL) == named.id:
            raise GpuyardError(f"Run {named.id} has been resumed already. Go on from there: --resume {record.id}")
        if not named and record.run.kind == KIND and _is_of(record.run.labels, file, experiment_dir):
            return record
    if not named:
        raise GpuyardError(f"{file} has no run to resume. Leave out --resume, or give it an id from `gpuyard list`.")
    return named


def _is_of(labels: Mapping[str, str], file: Path, experiment_dir: str | None) -> bool:
    if labels.get(FILE_LABEL) != os.path.abspath(file):
        return False
    # The code's folder, where a relative path starts, is one of these.
    roots = Path.cwd(), os.path.realpath(file.parent)
    wanted = [os.path.normpath(Path(root, os.path.expanduser(experiment_dir or ""))) for root in roots]
    return not experiment_dir or labels.get("results_dir") in wanted


def left(client: Client, record: Record, fingerprint: str, fetch: bool) -> Left:
    """Return what has to run again. `fetch` also looks for trials that exited with 0 but gave no metric."""
    plan = Experiment.of_record(record)
    if plan.fingerprint != fingerprint:
        raise GpuyardError(
            f"The file asks for other configs, parameters, seeds or processing steps than run {record.id} had. "
            "Put those back, or leave out --resume."
        )
    status = client.status(record)
    own = {job.name for job in record.run.jobs if not job.incidental}
    tasks = [task for task in status.tasks if task.job in own]
    if not status.reached and not all(task.state.ended for task in tasks):
        raise GpuyardError(f"Run {record.id} may still be going, since its target cannot be asked. Try again later.")
    if any(task.state.active for task in tasks):
        raise GpuyardError(f"Run {record.id} is still going. Wait for it, or stop it: gpuyard cancel {record.id}")
    undone = {task.key for task in tasks if task.state != State.SUCCEEDED}
    places = {place for place, trial in enumerate(plan.trials) if (trial.job, trial.index) in undone}
    keys = {task.key for task in tasks if task.reason == NO_METRIC_REASON}
    rejected = {place for place in places if (plan.trials[place].job, plan.trials[place].index) in keys}
    if fetch and (rejected or plan.needs_metric) and len(places - rejected) < len(plan.trials):
        try:
            places = (places - rejected) | _without_result(client, record, plan)
        except GpuyardError as error:
            logger.warning(f"{error}\nOnly the trials' states count, since their metrics could not be read.")
    trials = tuple(sorted(places))
    steps = tuple(name for name in (PRE, POST) if (name, None) in undone or (name == POST and trials))
    # A run that the scheduler refused, or that never started, has nothing of its own to take over.
    started = any(task.nodes or task.exit_code is not None or task.state == State.SUCCEEDED for task in tasks)
    continues = Earlier(record.work, record.run.jobs[0].name) if started else record.run.continues
    return Left(plan, trials, steps, continues)


def _without_result(client: Client, record: Record, plan: Experiment) -> set[int]:
    # Imported here, so that a first submission does not wait for it to load.
    from gpuyard.formats.experiments.report import collect

    faulty = collect.finish(client, record, client.settings).ranking.without_result
    return {place for place, trial in enumerate(plan.trials) if (trial.name, trial.seed) in faulty}
