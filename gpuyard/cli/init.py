"""`gpuyard init`: write ~/mle_config.toml."""

import os
import sys
from dataclasses import dataclass, field

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable

from gpuyard import config
from gpuyard.buckets import bucket_of
from gpuyard.cli.common.commands import command, flag
from gpuyard.cli.common.options import option, options_for
from gpuyard.client import targets
from gpuyard.client.backends import BACKENDS, DEFAULT_BACKEND, THIS_MACHINE, capabilities
from gpuyard.config import read, write
from gpuyard.core.options import absolute
from gpuyard.core.run import Target

_CLUSTERS = [name for name, each in BACKENDS.items() if each.is_batch]
_SCHEDULERS = click.Choice([THIS_MACHINE, *_CLUSTERS], case_sensitive=False)
_PORT = click.IntRange(1, 65535)


@dataclass
class _Answers:
    backend: str | None = None
    host: str | None = None
    user: str | None = None
    jump_host: str | None = None
    ssh_port: int | None = None
    ssh_key: str | None = None
    partition: str | None = None
    proxy: str | None = None
    conda: str | None = None
    venv: str | None = None
    backup: str | None = None
    project: str | None = None
    zone: str | None = None
    bucket: str | None = None
    slack: str | None = None
    slack_token: str | None = field(default=None, repr=False)


@command(example="gpuyard init --host login.example.org --user ada")
@option(
    "backend", type=_SCHEDULERS, metavar=None, help=f"[default: {DEFAULT_BACKEND} with --host, else {THIS_MACHINE}]"
)
@option("host", envvar=None, help="The cluster's login node.")
@flag("--user", metavar="NAME", help="Your name there.", heading="Target")
@options_for(_CLUSTERS, "jump_host", "ssh_port", "ssh_key")
@option("partition", help="The default partition or queue.", heading="Target")
@click.option("--proxy", metavar="URL", help="For jobs on the cluster.")
@click.option("--conda", metavar="NAME", help="The default conda environment.")
@click.option("--venv", metavar="NAME", help="The default virtual environment, below $WORKON_HOME.")
@click.option("--backup", metavar="URL|DIR", help="Keep runs and results in gs://BUCKET, s3://BUCKET or a folder.")
@option("project", help="For VMs in a cloud.")
@option("zone", help="For VMs in a cloud.")
@option("bucket", help="For VMs in a cloud.")
@click.option("--slack", metavar="USER|#CHANNEL", help="Post there, with the token in SLACK_BOT_TOKEN.")
@click.option("--force", is_flag=True, help="Replace the file, and keep a copy of it.")
@click.option("--dry-run", is_flag=True, help="Print the file. Alone, it prints the commented template.")
def init(force: bool, dry_run: bool, **given: str | None) -> None:
    """Write ~/mle_config.toml, or the file that GPUYARD_CONFIG names.

    Without options it asks, on a terminal. If the file exists, it is checked and left as it is.
    """
    path, answers = config.config_path(), _Answers(**given)  # type: ignore[arg-type]
    has_answers = answers != _Answers()
    if str(path) == os.devnull and not dry_run:
        raise GpuyardError(f"GPUYARD_CONFIG is {path}. Unset it, or name a file.")
    if path.exists() and not force and not dry_run:
        if has_answers:
            raise GpuyardError(f"{path} exists. Edit it, or add --force to replace it.")
        _describe(config.load())
        click.echo(f"{path} is valid, and was left as it is. To start again, add --force.")
        return
    if not has_answers and not dry_run and sys.stdin.isatty():
        answers = _ask()
    elif answers.slack:
        answers.slack_token = "<xoxb-token>" if dry_run else os.environ.get("SLACK_BOT_TOKEN")
    text = write.render(_as_keys(answers))
    if dry_run:
        click.echo(text, nl=False)
        return
    written = read.parse(text, path)
    kept = write.save(text, path)
    _describe(written)
    click.echo(f"Wrote {path}.{f' The earlier one is {kept}.' if kept else ''}")


def _ask() -> _Answers:
    def ask(question: str, hidden: bool = False) -> str | None:
        return str(click.prompt(question, default="", show_default=False, hide_input=hidden)).strip() or None

    click.echo("Enter skips a question.")
    answers = _Answers(click.prompt("Where do experiments run", type=_SCHEDULERS, default=THIS_MACHINE))
    if answers.backend in _CLUSTERS:
        answers.host = ask("Login node (skip if this is it)")
        answers.user = ask("Your user name there") if answers.host else None
        if answers.host:
            answers.jump_host = ask("Jump host")
            answers.ssh_port = click.prompt("SSH port", type=_PORT, default=22)
            answers.ssh_key = ask("SSH key file")
        answers.partition = ask(capabilities(answers.backend).partition_word.capitalize())
        answers.proxy = ask("HTTP proxy for jobs")
    answers.conda = ask("conda environment")
    answers.venv = None if answers.conda else ask("Virtual environment, below $WORKON_HOME")
    answers.backup = ask("Back up to gs://BUCKET, s3://BUCKET or a folder")
    if project := ask("Google Cloud project, for VMs"):
        answers.project, answers.zone, answers.bucket = project, ask("Zone"), ask("Bucket")
    if token := ask("Slack bot's token", hidden=True):
        answers.slack_token, answers.slack = token, click.prompt("Your Slack name, or #channel")
    return answers


def _as_keys(answers: _Answers) -> dict[str, write.Value]:
    cluster = answers.backend or (DEFAULT_BACKEND if answers.host or answers.partition else THIS_MACHINE)
    place, table = capabilities(cluster).partition_word, capabilities(cluster).config_table
    for_cluster: dict[str, write.Value | None] = {
        # The name marks the cluster as set up, where nothing else does.
        "credentials.user_name": answers.user or (None if answers.host or cluster == THIS_MACHINE else _own_name()),
        "info.main_server_name": answers.host,
        "info.jump_server_name": answers.jump_host,
        "info.ssh_port": answers.ssh_port,
        f"info.{place}s": [answers.partition] if answers.partition else None,
        "info.http_proxy": answers.proxy,
        "info.https_proxy": answers.proxy,
    }
    if cluster == THIS_MACHINE and any(for_cluster.values()):
        raise click.UsageError(
            f"Some of these options are for a cluster. Add --backend {' or --backend '.join(_CLUSTERS)}."
        )
    if (answers.jump_host or answers.ssh_port) and not answers.host:
        raise click.UsageError("--jump-host and --ssh-port lead to a login node. Add --host.")
    if answers.conda and answers.venv:
        raise click.UsageError("Give --conda or --venv, not both.")
    if answers.slack and not answers.slack_token:
        raise GpuyardError("--slack needs the bot's token. Export it as SLACK_BOT_TOKEN, and try again.")
    keys: dict[str, write.Value | None] = {
        **{f"{table}.{key}": value for key, value in for_cluster.items()},
        "general.pkey_path": answers.ssh_key and absolute(answers.ssh_key),
        "general.use_conda_venv": bool(answers.conda),
        "general.use_venv_venv": bool(answers.venv),
        "general.remote_env_name": answers.conda or answers.venv,
        "general.use_slack_bot": bool(answers.slack),
        "gcp.project_name": answers.project,
        "gcp.zone": answers.zone,
        "gcp.bucket_name": answers.bucket,
        "backup.url": answers.backup and _place(answers.backup),
        "backup.use_protocol_sync": bool(answers.backup),
        "backup.use_results_storage": bool(answers.backup),
        "slack.slack_token": answers.slack_token,
        "slack.channel" if (answers.slack or "").startswith("#") else "slack.user_name": answers.slack,
    }
    return {key: value for key, value in keys.items() if value}


def _place(url: str) -> str:
    return url if bucket_of(url) else absolute(url.removeprefix("file://"))


def _own_name() -> str:
    return os.environ.get("USER") or str(os.getuid())


def _describe(found: config.Settings) -> None:
    try:
        target = targets.filled_in(Target(targets.default_backend(found, None)), found)
        where = "as processes on this machine" if target.backend == THIS_MACHINE else f"on {target.backend}"
        where += f" at {target.host}" * bool(target.host) + f", through {target.jump_host}" * bool(target.jump_host)
    except GpuyardError:
        where = "where --backend says, since there are two clusters"
    backup, slack = found.backup, found.slack
    kept = " and ".join(["runs"] * backup.sync_records + ["results"] * backup.store_results)
    click.echo(printable(f"Experiments run {where}."))
    click.echo(printable(f"Backup: {f'{kept}, to {backup.url}' if kept else 'off'}."))
    click.echo(printable(f"Slack: {f'to {slack.channel or slack.user}' if slack else 'off'}."))
