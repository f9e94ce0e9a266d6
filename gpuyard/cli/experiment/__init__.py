"""`gpuyard experiment`: run the experiment files of mle-toolbox."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gpuyard import config
from gpuyard.cli.common.commands import DEBUG_FLAG, Function, Group, command, flag, heading
from gpuyard.cli.common.flags import complete_runs, dry_run_option, format_option
from gpuyard.cli.common.options import option, options_for, target_options
from gpuyard.cli.common.output import as_json, copy_out, echo_json, new_client
from gpuyard.client.backends import backends_for
from gpuyard.client.backup import automatic
from gpuyard.client.client import Client
from gpuyard.config import Settings
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.core.run import Target
from gpuyard.formats.command.build import pod_from
from gpuyard.formats.command.options import PodOptions
from gpuyard.formats.experiments.experiment import NEEDS
from gpuyard.formats.experiments.run import resume as resuming
from gpuyard.formats.experiments.run import runner
from gpuyard.log import logger

_RESOURCES = {"local": "local", "slurm-cluster": "slurm", "sge-cluster": "sge", "gcp-cloud": "gce"}
_OVERRIDES = ("base_train_fname", "base_train_config", "experiment_dir")
_POD_OPTIONS = [name for name in PodOptions.__annotations__ if name not in ("gpu_resource", "gather", "output_in_log")]

_COMMANDS = (
    ("run", "experiment", "Run the experiment in a file."),
    ("report", "experiment.report", "Fetch an experiment's results, and rank its trials."),
)


@click.group(
    cls=Group, sections={"Commands": _COMMANDS}, example='gpuyard experiment run grid.yaml --purpose "first try"'
)
def experiment() -> None:
    """Run a config, several seeds or a search, and rank the trials."""


def _target_or_earlier(command: Function) -> Function:
    """Gives the command `target`, and `earlier`: the run to resume, whose target that is."""

    @flag(
        "-resource",
        "--resource_to_run",
        "resource",
        type=click.Choice(list(_RESOURCES), case_sensitive=False),
        help="mle-toolbox's spelling of --backend.",
        heading="As in mle-toolbox",
    )
    @click.option(
        "--resume",
        metavar="[RUN]",
        is_flag=False,
        flag_value="",
        shell_complete=complete_runs("experiment"),
        help="Run only what failed or never ran in RUN, on its target.  [default: the file's newest run]",
    )
    @functools.wraps(command)
    def chosen(resource: str | None, resume: str | None, backend: str | None, **given: Any) -> Any:
        if resource and backend and backend != _RESOURCES[resource]:
            raise click.UsageError(f"-resource {resource} and --backend {backend} differ. Keep one.")
        backend, earlier = _RESOURCES[resource] if resource else backend, None
        if resume is not None:
            earlier = resuming.find(new_client(), resume, given["file"], given["experiment_dir"])
            _check_resume(earlier, backend, given)
            backend = earlier.target.backend
        return command(backend=backend, earlier=earlier, **given)

    return chosen


def _check_resume(earlier: Record, backend: str | None, given: dict[str, Any]) -> None:
    was, host = earlier.target, given["host"]
    if click.get_current_context().get_parameter_source("host") != click.core.ParameterSource.COMMANDLINE:
        host = None
    if backend not in (None, was.backend) or host not in (None, was.host, (was.host or "").rpartition("@")[2]):
        where = " at ".join(filter(None, [was.backend, was.host]))
        raise click.UsageError(f"Run {earlier.id} has its results on {where}, and can be resumed only there.")
    if given["seed"] is not None:
        raise click.UsageError("--resume keeps the earlier run's trials and seeds. Leave out --seed.")


def _refuse_p(ctx: click.Context, param: click.Parameter, given: str | None) -> None:
    if given is not None:
        raise click.UsageError(
            "-p is the partition in other commands, and an experiment has that in its file. "
            "For mle-toolbox's -p, write --purpose."
        )


@command(example='gpuyard experiment run grid.yaml --purpose "first try"')
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.argument("more_words", metavar="", nargs=-1)
@option("purpose")
@click.option("-p", hidden=True, expose_value=False, callback=_refuse_p)
@click.option("--wait/--detach", default=True, help="Fetch and rank the results at the end.  [default: wait]")
@dry_run_option
@click.option("--max-running", type=click.IntRange(1), metavar="N", help="Trials at once.  [default: the file's]")
@click.option("--seed", type=int, metavar="N", help="For a Random search and drawn seeds.  [default: random_seed]")
@click.option("--image", metavar="URI|FILE", help="Run every job in this container.")
@format_option()
@_target_or_earlier
@target_options(NEEDS, default=None)
@options_for(backends_for(NEEDS), *_POD_OPTIONS)
@heading("As in mle-toolbox")
@click.option("-train_fname", "--base_train_fname", metavar="FILE", help="In place of the file's script.")
@click.option("-train_config", "--base_train_config", metavar="FILE", help="In place of the file's configs.")
@click.option("-exp_dir", "--experiment_dir", metavar="DIR", help="In place of the file's folder for results.")
@click.option("-np", "--no_protocol", is_flag=True, help="No Slack and no backup. The run is still on record here.")
@click.option("-nw", "--no_welcome", is_flag=True, expose_value=False, help="Accepted. There is no banner.")
@flag("--debug", "-d", **DEBUG_FLAG)
def run(
    file: Path,
    more_words: tuple[str, ...],
    purpose: str | None,
    wait: bool,
    dry_run: bool,
    max_running: int | None,
    seed: int | None,
    image: str | None,
    style: str,
    target: Target,
    earlier: Record | None,
    no_protocol: bool,
    **given: Any,
) -> None:
    """Run the experiment in FILE. Ctrl-C leaves it running."""
    if more_words and purpose is None:
        raise click.UsageError(f"Got unexpected extra argument ({more_words[0]}). Give one experiment file.")
    client, settings = new_client(), config.load()
    if no_protocol:
        settings = replace(settings, slack=None, backup=replace(settings.backup, url=None))
    options = runner.Options(
        # mle-toolbox takes a purpose without quotes.
        purpose=" ".join([purpose or "", *more_words]),
        overrides={name: given[name] for name in _OVERRIDES if given[name] is not None},
        seed=seed,
        max_running=max_running,
        image=image,
        dry_run=dry_run,
        pod=pod_from(given),
    )
    target = earlier.target if earlier else target
    prepared = runner.prepare(file, options, target, earlier, client, settings)
    if isinstance(prepared, Record):
        logger.info(f"Every job of run {prepared.id} has done its work, so there is nothing to resume.")
        if not dry_run:
            _show(client, prepared, settings, wait, style)
        elif style == "json":
            echo_json({"dry_run": "", "trials": []})
        return
    logger.info(str(prepared))
    if dry_run:
        text = prepared.describe(client)
        trials = [vars(trial) for trial in prepared.plan.trials if trial.job]
        echo_json({"dry_run": text, "trials": trials}) if style == "json" else copy_out([shell.encoded(text)])
        return
    record = prepared.submit(client, settings)
    if wait:
        logger.info(f"Started run {record.id}. It goes on if you stop this command. {_later(record)}")
    automatic(client, settings, [record])
    _show(client, record, settings, wait, style)


def _later(record: Record) -> str:
    return f"To get its results: gpuyard experiment report {record.id}"


def _show(client: Client, record: Record, settings: Settings, wait: bool, style: str) -> None:
    if not wait:
        echo_json(as_json(record, None)) if style == "json" else click.echo(record.id)
        logger.info(_later(record))
        return
    from gpuyard.formats.experiments.report import collect

    try:
        status = client.wait(record)
        if not status.reached:
            raise click.ClickException(f"The target does not answer, and the run may be going on. {_later(record)}")
        outcome = collect.finish(client, record, settings)
    except KeyboardInterrupt:
        logger.info(f"\nThe run goes on. {_later(record)}\nTo stop it: gpuyard cancel {record.id}")
        raise SystemExit(1) from None
    # The ranking may have found fault with a trial that exited with 0.
    status = client.status(record)
    echo_json(outcome.as_json() | as_json(record, status)) if style == "json" else click.echo(outcome.text())
    # As it is stored, since a resume may have ranked it by other rules.
    automatic(client, settings, [client.records.load(record.id)])
    if not outcome.passed:
        logger.info(f"{record.id}: {status}")
        if runner.can_resume(record.target):
            logger.info(f"To run only what is left, give the same command with: --resume {record.id}")
        raise SystemExit(1)
