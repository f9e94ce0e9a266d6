"""An experiment's metrics, from its folder of results or from where it runs."""

import contextlib
import re
import tempfile
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.performance import LABEL
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments import ranking, survey
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments.series import from_hdf5, from_output

from gpuyard.client import origin
from gpuyard.client.backends import has
from gpuyard.client.client import Client
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.status import RunStatus, State
from gpuyard.formats.experiments.experiment import (
    ENDED_IN_FILE,
    EXIT_FILE,
    NO_METRIC_REASON,
    OUTPUT_FILE,
    PLAN_FILE,
    RUN_ID_FILE,
    STEP_FOLDERS,
    Experiment,
    Trial,
)
from gpuyard.target import work_folder
from gpuyard.target.extract import extract

Series = dict[str, list[float]]

# Of each trial, at most 2,000 short lines and 1 MB of HDF5.
_GATHER = f"""\
_to=$(mktemp -d) || exit
trap 'rm -rf "$_to"' EXIT
_n=0
for _trial; do
    mkdir -p "$_to/$_n/logs" || exit
    tail -c 4000000 "./$_trial/{OUTPUT_FILE}" 2> /dev/null | tr '\\r' '\\n' | grep -a {LABEL} | tail -n 2000 |
        cut -b 1-400 > "$_to/$_n/{OUTPUT_FILE}"
    _log=$(find "./$_trial" -type f -path '*/logs/log*.hdf5' -size -2048 -exec ls -t {{}} + 2> /dev/null | head -n 1)
    [ -z "$_log" ] || cp "$_log" "$_to/$_n/logs/" || :
    _n=$((_n + 1))
done
cd "$_to" && tar -cf - ."""


def series(results: Path, trial: Trial) -> Series:
    """Return the trial's values so far, by the metric's name. A value may be NaN."""
    return _series(results / trial.folder, trial.seed)


def live(client: Client, record: Record, most: int = 24) -> dict[str, Series]:
    """The first trials' series by their folders, also while they run. One call to the target, none to its scheduler."""
    trials = Experiment.of_record(record).trials[:most]
    if origin.out_of_reach(record) or not has(record.target.backend, "work_folder"):
        return {}
    results = shell.word(work_folder.output_folder(record, record.run.jobs[0].name))
    script = f"cd {results} 2> /dev/null || exit 0\nset -- {shell.words(each.folder for each in trials)}\n{_GATHER}"
    packed = work_folder.checked(client.transport(record.target).execute(script, timeout=60), "read the metrics")
    with tempfile.TemporaryDirectory() as copy:
        extract([packed], Path(copy), lambda _: None)
        found = {each.folder: _series(Path(copy, str(place)), each.seed) for place, each in enumerate(trials)}
    return {folder: values for folder, values in found.items() if values}


def _series(folder: Path, seed: int | None) -> Series:
    found: Series = {}
    # A file that is being written may not be whole.
    with contextlib.suppress(GpuyardError):
        found |= from_output(folder / OUTPUT_FILE)
        found |= from_hdf5(folder, seed)
    return found


def layout(plan: Experiment) -> survey.Layout:
    rules, steps = plan.rules, [folder for step, folder in STEP_FOLDERS.items() if step in plan.steps]
    if not re.fullmatch(r"(final|best|mean) (mean|p[0-9]{1,2})", f"{rules.problem_type} {rules.aggregate}"):
        raise GpuyardError(f"{PLAN_FILE} has rules that this gpuyard does not know: {rules}. Upgrade gpuyard.")
    return survey.Layout(
        ranking.Rules(rules.metrics if rules.ranked else (), rules.maximize, rules.problem_type, rules.aggregate),
        plan.needs_metric,
        {each.name: each.parameters for each in plan.candidates},
        [(trial.name, trial.seed, trial.folder) for trial in plan.trials],
        steps,
        [trial.folder for trial in plan.trials if not trial.job],
        OUTPUT_FILE,
        EXIT_FILE,
        ENDED_IN_FILE,
        RUN_ID_FILE,
    )


def ranked(results: Path, plan: Experiment, status: RunStatus | None = None) -> ranking.Ranking:
    """Rank the trials. A task's state overrides its exit code, since a stopped trial may exit with 0."""
    if status is None:
        return survey.survey(results, layout(plan))
    folders = {(trial.job, trial.index or 0): trial.folder for trial in plan.trials}
    folders |= {(job, 0): folder for job, folder in STEP_FOLDERS.items()}
    known = {}
    for task in status.tasks:
        # With 0, it was an earlier ranking that found fault with it, and this one looks again.
        rejected = task.state == State.FAILED and task.exit_code == 0 and task.reason == NO_METRIC_REASON
        folder = folders.get((task.job, task.index or 0))
        if folder and task.state not in (State.SUCCEEDED, State.UNKNOWN) and not rejected:
            failed = task.state in (State.FAILED, State.TIMED_OUT, State.OUT_OF_MEMORY)
            note = f"exit code {task.exit_code}" if task.state == State.FAILED and task.exit_code else str(task.state)
            known[folder] = ranking.FAILED if failed else ranking.UNFINISHED, note.replace("_", " ")
    return survey.survey(results, layout(plan), known)
