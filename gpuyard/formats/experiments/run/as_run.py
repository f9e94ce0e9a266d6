"""An experiment as a Run: [pre] -> trials -> [post], which share one output folder and start from one copy of the code.

However many trials there are, an array has two files: a script, and a table with a line for each trial.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from gpuyard.core import own_folder, shell
from gpuyard.core.run import JOB_FILES, JOB_OUTPUT, Array, Job, Run
from gpuyard.formats.experiments.experiment import (
    COPY_FILE,
    KIND,
    NEEDS,
    PLAN_FILE,
    POST,
    PRE,
    RUN_ID_FILE,
    STEP_FOLDERS,
    TRIALS,
    WORKDIR,
    Experiment,
    Trial,
)
from gpuyard.formats.experiments.read.spec import SINGLE, Spec, Step
from gpuyard.formats.experiments.run.configs import Template
from gpuyard.formats.experiments.run.data import Layout

_SCRIPT, _TABLE = "run.sh", "trials"
_OUTPUT = re.compile(r"\$(?:GPUYARD_OUTPUT(?![A-Za-z0-9_])|\{GPUYARD_OUTPUT\})")
_EVALUATION = "b_[0-9]*_eval_[0-9]*"
# mle-toolbox passes over these on a machine that has no scheduler, so its files have them wherever they run.
_HINTS = ("resources.memory_mib", "placement.nodes", "placement.exclude")


def split(places: Sequence[int], limit: int | None) -> dict[str, tuple[int, ...]]:
    size = limit or len(places) or 1
    parts = [tuple(places[start : start + size]) for start in range(0, len(places), size)]
    return {TRIALS if len(parts) == 1 else f"{TRIALS}-{number}": part for number, part in enumerate(parts, 1)}


def as_run(spec: Spec, plan: Experiment, templates: Mapping[str, Template], layout: Layout) -> Run:
    """Return the experiment's jobs. `templates` has one entry for each config that a search changes."""
    if len(plan.trials) < 2:
        layout = replace(layout, own_results=None)
    # What pre-processing writes beside the code is for the trials.
    jobs = [_step(PRE, spec.pre, spec, layout, layout.links)] if spec.pre and PRE in plan.steps else []
    before = tuple(job.name for job in jobs)
    script = _trial_script(spec, plan, templates, layout)
    numbers = {config: number for number, config in enumerate(spec.configs)}
    for name, places in plan.arrays.items():
        table = "".join(_line(plan.trials[place], numbers, templates) for place in places)
        capped = spec.max_running and spec.max_running < sum(map(len, plan.arrays.values()))
        jobs.append(
            replace(
                _job(name, spec.train, {_SCRIPT: script, _TABLE: table}),
                array=Array(len(places), min(spec.max_running or 0, len(places)) if capped else None),
                makes_own_folder=True,
                after=before,
                # Side by side, each array would use the whole cap.
                after_any=(jobs[-1].name,) if capped and len(jobs) > len(before) else (),
            )
        )
    if spec.post and POST in plan.steps:
        post = _step(POST, spec.post, spec, layout, [*_gathering(layout), *_entering(STEP_FOLDERS[POST], layout)])
        jobs.append(replace(post, after=tuple(job.name for job in jobs)))
    first = replace(jobs[0], code=layout.code, files={**jobs[0].files, PLAN_FILE: plan.as_text(), COPY_FILE: spec.text})
    others = (replace(job, shares=first.name) for job in jobs[1:])
    return Run(plan.name, (first, *others), KIND, needs=NEEDS.names, hints=_HINTS)


def _job(name: str, step: Step, files: Mapping[str, str]) -> Job:
    return Job(
        name,
        ("sh", f"{JOB_FILES}/{_SCRIPT}"),
        resources=step.resources,
        placement=step.placement,
        # Or a killed script's last lines would be lost in its buffer.
        environment={"PYTHONUNBUFFERED": "1"},
        files=files,
        modules=step.modules,
        venv=step.venv,
        conda=step.conda,
        vm=step.vm,
    )


def _step(name: str, step: Step, spec: Spec, layout: Layout, entering: Sequence[str]) -> Job:
    lines = [f"begin {STEP_FOLDERS[name]}", *entering, _command(step, spec, '-exp_dir "$GPUYARD_OUTPUT"')]
    return _job(name, step, {_SCRIPT: _script(step, layout, lines)})


def _entering(name: str, layout: Layout, more: Sequence[str] = ()) -> list[str]:
    """Return the lines that enter a task's own folder. `name` is shell text, and the same after a resume."""
    enter = f'enter_own_folder {name} "$folder/{WORKDIR}" || exit'
    return [enter, 'export GPUYARD_SNAPSHOT="$_own"', *layout.links, *more, "restore_written || exit"]


def _own_results(spec: Spec, plan: Experiment, layout: Layout) -> list[str]:
    """Return the lines that give a trial its own results folder, with what pre-processing has left."""
    if not layout.own_results:
        return []
    lines = [f"own_results {shell.word(layout.own_results)} || exit"]
    if spec.pre:
        tops = {trial.folder.partition("/")[0] for trial in plan.trials}
        tops |= {STEP_FOLDERS[POST], PLAN_FILE, COPY_FILE, RUN_ID_FILE}
        ours = [_EVALUATION, *(shell.word(top) for top in sorted(tops) if not fnmatchcase(top, _EVALUATION))]
        lines += [
            'for path in "$run_results"/* "$run_results"/.[!.]*; do',
            f'    case ${{path##*/}} in {" | ".join(ours)}) ;; *) inherit "$path" || exit ;; esac',
            "done",
        ]
    return lines


def _gathering(layout: Layout) -> list[str]:
    return [f"gather {shell.word(layout.own_results)}"] if layout.own_results else []


def _trial_script(spec: Spec, plan: Experiment, templates: Mapping[str, Template], layout: Layout) -> str:
    lines = [
        "# A line has the trial's folder, seed and config, and then its parameters.",
        f'eval "set -- $(sed -n "$((GPUYARD_ARRAY_INDEX + 1)){{p;q;}}" "$GPUYARD_FILES/{_TABLE}")"',
        '[ $# -ge 3 ] || { echo "gpuyard: this trial is not in the table of trials." >&2; exit 1; }',
        'begin "$1"',
        *_entering('"$(printf %s "$1" | tr / +)"', layout, _own_results(spec, plan, layout)),
        "case $3 in",
    ]
    for number, config in enumerate(spec.configs):
        if template := templates.get(config):
            gaps = {name: f'"${{{place}}}"' for place, name in enumerate(template.base, 4)}
            words = (gaps[part] if place % 2 else shell.word(part) for place, part in enumerate(template.parts))
            name = shell.word(PurePosixPath(config).name)
            lines.append(f'{number}) config=$folder/{name}; printf %s {" ".join(words)} > "$config" || exit ;;')
        else:
            path = shell.word(_no_option(config))
            lines.append(f'{number}) config={path}; cp "$config" "$folder/" || exit ;;')
    # With one trial, mle-logging's own folder below the experiment_dir is that trial's.
    folder = "$GPUYARD_OUTPUT" if spec.type == SINGLE and len(spec.configs) == 1 else "$folder"
    lines += ["esac", _command(spec.train, spec, f'-exp_dir "{folder}" -config "$config" ${{2:+-seed "$2"}}')]
    return _script(spec.train, layout, lines)


def _line(trial: Trial, numbers: Mapping[str, int], templates: Mapping[str, Template]) -> str:
    words = [trial.folder, "" if trial.seed is None else str(trial.seed), str(numbers[trial.config])]
    if template := templates.get(trial.config):
        words += [template.filling(name, trial.parameters[name]) for name in template.base]
    return " ".join(map(shlex.quote, words)) + "\n"


def _script(step: Step, layout: Layout, lines: Sequence[str]) -> str:
    functions = own_folder.functions() + shell.fragments_beside(__file__)("task.sh").rstrip()
    logs = f"log_file={shell.word(step.log_file or '')} err_file={shell.word(step.err_file or '')}"
    return "\n".join([functions, logs, layout.variables, *lines, ""])


def _command(step: Step, spec: Spec, ours: str) -> str:
    program = '"$python"' if step.script.lower().endswith(".py") else '"$(command -v bash || echo sh)"'
    given = {name: value for name, value in step.arguments.items() if value is not None}
    extra = (word for name, value in given.items() for word in (f"-{name}", _into_output(value, spec)))
    return f"record {program} {shell.word(_no_option(step.script))} {ours} {shell.words(extra)}".rstrip()


def _no_option(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _into_output(value: str, spec: Spec) -> str:
    """Point a path below the experiment_dir at the job's output. A word without a slash stays as it is."""
    full = Path(os.path.normpath(spec.root / os.path.expanduser(value)))
    if "/" not in value or not full.is_relative_to(spec.experiment_dir):
        return _OUTPUT.sub(JOB_OUTPUT, value)
    below = full.relative_to(spec.experiment_dir).parts
    return "/".join([JOB_OUTPUT, *below]) + "/" * value.endswith("/")
