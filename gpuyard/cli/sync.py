"""`gpuyard sync`: merge this machine's records with the bucket's, and store results there."""

from dataclasses import asdict, replace

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import format_option
from gpuyard.cli.common.output import echo_json, new_client
from gpuyard.client.backup import sync as syncing
from gpuyard.config import load
from gpuyard.log import logger


@command(example="gpuyard sync --to s3://my-bucket")
@click.option("--to", "url", metavar="URL", help="gs://BUCKET, s3://BUCKET or a folder.  [default: the config's]")
@click.option("--dry-run", is_flag=True, help="Print what would be copied.")
@format_option()
def sync(url: str | None, dry_run: bool, style: str) -> None:
    """Bring the runs' states up to date, and merge their records with the bucket's, in both directions.

    With use_results_storage, the results of runs that have ended are stored too. Nothing is deleted on either side.
    The exit status is 1 if something had to be skipped.
    """
    if url == "":
        raise click.UsageError("--to is empty. Give gs://BUCKET, s3://BUCKET or a folder.")
    settings, client = load(), new_client()
    settings = replace(settings, backup=replace(settings.backup, url=url or settings.backup.url))
    outcome = syncing.dry_run(client, settings) if dry_run else syncing.sync(client, settings)
    if style == "json":
        echo_json({**asdict(outcome), "sent": sorted(outcome.sent), "received": sorted(outcome.received)})
    else:
        for line in _lines(outcome, dry_run, settings.backup.store_results):
            click.echo(printable(line))
    for problem in outcome.problems:
        logger.error(problem)
    raise SystemExit(1 if outcome.problems else 0)


def _lines(outcome: syncing.Outcome, dry_run: bool, stores_results: bool) -> list[str]:
    lines = [f"# Assumed: {assumption}." for assumption in outcome.assumed]
    if dry_run:
        verbs = {"send": outcome.sent, "receive": outcome.received, "store the results of": list(outcome.stored)}
        lines += [f"Would {verb} {name}" for verb, names in verbs.items() for name in sorted(names)]
    lines += [f"Not stored: {run_id}: {why}" for run_id, why in outcome.not_stored.items()]
    runs = [len({name.split("/")[1] for name in names}) for names in (outcome.sent, outcome.received)]
    counts = [f"records sent: {runs[0]}", f"received: {runs[1]}"]
    counts += [f"imported: {len(outcome.imported)}"] if outcome.imported else []
    counts.append(f"results stored: {len(outcome.stored) if stores_results else 'none, as use_results_storage is off'}")
    return [*lines, f"{outcome.url}{' (dry run)' if dry_run else ''}: {', '.join(counts)}."]
