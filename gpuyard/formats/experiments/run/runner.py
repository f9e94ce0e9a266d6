"""From an experiment file to a Run that is ready to submit."""

import contextlib
import functools
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import load

from gpuyard.client.backends import Needs, backends_for, capabilities
from gpuyard.client.client import Client
from gpuyard.config import Settings
from gpuyard.core.records import Record
from gpuyard.core.run import Pod, Run, Target
from gpuyard.formats.experiments.experiment import POST, PRE, Experiment, ranked_by
from gpuyard.formats.experiments.read.reader import read
from gpuyard.formats.experiments.read.spec import Spec, Step
from gpuyard.formats.experiments.run import configs, data, resume, schedule
from gpuyard.formats.experiments.run.as_run import as_run, split
from gpuyard.log import logger

_SHARED_FOLDERS = Needs("jobs that go on from each other's files", ("after", "after_any", "shares"))
# A script that ssh starts has read no profile, which is where WORKON_HOME is usually set.
_WORKON_HOME = """
    _home=${WORKON_HOME:-$(bash -lic 'printf "\\n=%s\\n" "$WORKON_HOME"' < /dev/null 2> /dev/null | sed -n 's/^=//p')}
    printf '\\n%s' "${_home:-$HOME/.virtualenvs}" """


@dataclass(frozen=True, kw_only=True)
class Options:
    purpose: str | None = None
    # For keys of meta_job_args.
    overrides: Mapping[str, str] = field(default_factory=dict)
    seed: int | None = None
    max_running: int | None = None
    image: str | None = None
    dry_run: bool = False
    pod: Pod = Pod()  # noqa: RUF009


@dataclass(frozen=True)
class Prepared:
    run: Run
    plan: Experiment
    target: Target

    def __str__(self) -> str:
        count, total = sum(map(len, self.plan.arrays.values())), len(self.plan.trials)
        trials = f"{count:,} of {total:,}" if count < total else f"{total:,}"
        here = "from this machine" if capabilities(self.target.backend).containers else "(this machine)"
        where = f"at {self.target.host}" if self.target.host else here
        return f"{self.plan.name}: {trials} trial{'s' * (total != 1)} on {self.target.backend} {where}."

    def describe(self, client: Client) -> str:
        return client.dry_run(self.run, self.target, reword=_once)

    def submit(self, client: Client, settings: Settings) -> Record:
        if not settings.slack:
            return client.submit(self.run, self.target, reword=_once)
        from gpuyard.formats.experiments.run import slack

        return slack.submit(client, self.run, self.target, settings, reword=_once)


def _once(job: str, field: str, words: str) -> str:
    """Leave the job's name out of a warning, so that one which holds for all jobs is shown once."""
    return words


def prepare(
    file: Path, options: Options, target: Target, earlier: Record | None, client: Client, settings: Settings
) -> Prepared | Record:
    """Return the run to submit, or `earlier`, with the file's present rules, if it has left nothing to do."""
    if earlier:
        was = Experiment.of_record(earlier)
        options = replace(
            options,
            overrides={**was.overrides, **options.overrides},
            max_running=options.max_running or was.max_running,
            image=options.image or earlier.run.jobs[0].image,
        )
    spec = read(file, settings, target.backend, options.overrides, must_exist=not options.dry_run)
    _check_backend(spec, options, target, bool(earlier), settings)
    templates = _templates(spec)
    seed = settings.random_seed if options.seed is None else options.seed
    earlier = earlier and ranked_by(spec.rules, earlier)
    left = earlier and resume.left(client, earlier, schedule.fingerprint(spec), fetch=not options.dry_run)
    if earlier and left and not left.trials and not left.steps:
        return earlier
    plan = Experiment(
        spec.train.name or file.stem,
        spec.project,
        spec.type,
        spec.search.type if spec.search else None,
        spec.rules,
        left.plan.candidates if left else schedule.candidates(spec, seed),
        left.plan.seeds if left else schedule.seeds(spec, seed),
        report=spec.report,
        purpose=options.purpose or client.labels.get("purpose") or (left.plan.purpose if left else ""),
        resumes=earlier.id if earlier else None,
        fingerprint=schedule.fingerprint(spec),
        steps=tuple(
            name for name, step in ((PRE, spec.pre), (POST, spec.post)) if step and (not left or name in left.steps)
        ),
        overrides=options.overrides,
        max_running=options.max_running,
    )
    places = left.trials if left else range(len(plan.candidates) * len(plan.seeds))
    limit = client.array_limit(target, ask=not options.dry_run) if len(places) > 1 else None
    plan = replace(plan, arrays=split(places, limit))
    spec = _completed(spec, options, _Environments(spec, options, target, client))
    layout = data.layout(spec, target, contained=bool(options.image))
    for note in layout.notes:
        logger.info(note)
    run = as_run(spec, plan, templates, layout)
    labels = {
        "purpose": plan.purpose,
        "project": plan.project,
        "config": file.name,
        resume.FILE_LABEL: str(spec.file),
        resume.RESUMES_LABEL: plan.resumes,
        "seeds": ",".join(str(seed) for seed in plan.seeds if seed is not None),
        "random_seed": earlier.run.labels.get("random_seed") if earlier else str(seed),
        "results_dir": str(spec.experiment_dir),
    }
    run = replace(
        run,
        jobs=tuple(replace(job, image=options.image, pod=options.pod) for job in run.jobs),
        labels={name: value for name, value in labels.items() if value},
        continues=left.continues if left else None,
    )
    if settings.slack:
        # Imported here, so that a submission without Slack does not wait for it to load.
        from gpuyard.formats.experiments.run import slack

        run = slack.with_notify(run, settings, plan)
    return Prepared(run, plan, target)


def can_resume(target: Target) -> bool:
    return not _SHARED_FOLDERS.lacking(capabilities(target.backend))


def _check_backend(spec: Spec, options: Options, target: Target, resumes: bool, settings: Settings) -> None:
    """Refuse, by the user's own names for them, the features that need more than one array."""
    if options.pod.output_in_log:
        raise GpuyardError("The trials need one folder for their results, so leave out --output-in-log.")
    asked = {
        "pre-processing (pre_processing_args). Remove that": spec.pre,
        "post-processing (post_processing_args). Remove that": spec.post,
        "--resume. Run the experiment afresh": resumes,
        "the job that posts to Slack. Give --no_protocol": settings.slack,
    }
    if (refused := [what for what, value in asked.items() if value]) and not can_resume(target):
        title, others = capabilities(target.backend).title, ", ".join(backends_for(_SHARED_FOLDERS))
        raise GpuyardError("\n".join(f"{title} cannot run {what}, or choose from: {others}." for what in refused))


def _templates(spec: Spec) -> dict[str, configs.Template]:
    """Return a search's templates. It reads every config, so that a damaged one is found before queueing."""
    names = [parameter.name for parameter in spec.search.parameters] if spec.search else []
    templates = {}
    faults: list[str] = []
    for config in spec.configs:
        path = spec.root / config
        try:
            if names:
                templates[config] = configs.template(path, names) if path.exists() else configs.assumed(names)
            elif path.exists() and path.suffix.lower() in (".json", ".yaml", ".yml"):
                load(path, logger.warning, defer_errors=True)
        except GpuyardError as error:
            # Without a search the file is the script's alone, which may be able to read it.
            (faults.append if names else logger.warning)(str(error))
    if faults:
        raise GpuyardError("\n".join(faults))
    return templates


class _Environments:
    """Finds the path of a virtual environment on the target."""

    def __init__(self, spec: Spec, options: Options, target: Target, client: Client) -> None:
        self._root, self._options, self._target, self._client = spec.root, options, target, client

    def located(self, step: Step) -> Step:
        venv = step.venv and (self._path(step.venv) if "/" in step.venv else f"{self._workon_home}/{step.venv}")
        conda = step.conda and (self._path(step.conda) if "/" in step.conda else step.conda)
        return replace(step, venv=venv, conda=conda)

    def _path(self, path: str) -> str:
        elsewhere = self._target.host or self._options.image
        return path if elsewhere else os.path.normpath(self._root / os.path.expanduser(path))

    @functools.cached_property
    def _workon_home(self) -> str:
        if self._options.image or (self._target.host and self._options.dry_run):
            logger.info("Assumed: WORKON_HOME there is ~/.virtualenvs.")
            return "~/.virtualenvs"
        if not self._target.host:
            return os.path.abspath(os.path.expanduser(os.environ.get("WORKON_HOME") or "~/.virtualenvs"))
        reply = self._client.transport(self._target).execute(_WORKON_HOME)
        if reply.code != 0:
            raise GpuyardError(f"Could not ask {self._target.host} for its WORKON_HOME: {reply.complaint}")
        return os.fsdecode(reply.output).rpartition("\n")[2]


def _completed(spec: Spec, options: Options, environments: _Environments) -> Spec:
    train = replace(spec.train, arguments={**_wandb_arguments(spec), **spec.train.arguments})
    return replace(
        spec,
        train=environments.located(train),
        pre=spec.pre and environments.located(spec.pre),
        post=spec.post and environments.located(spec.post),
        max_running=options.max_running or spec.max_running,
    )


def _wandb_arguments(spec: Spec) -> dict[str, str]:
    """Return the options that mle-toolbox adds, unless the script would refuse them as unknown."""
    with contextlib.suppress(OSError):
        source = (spec.root / spec.train.script).read_bytes()
        if b".parse_args(" in source and b"wb_project" not in source:
            return {}
    return {"wb_project": spec.project, "wb_group": f"{time.strftime('%m-%d-%H-%M')}-{spec.experiment_dir.name}"}
