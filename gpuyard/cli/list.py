"""`gpuyard list`: the protocol of all runs."""

import textwrap
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import durations
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.cli.common.commands import Decorator, command, flag, heading
from gpuyard.cli.common.flags import format_option, read_with
from gpuyard.cli.common.output import as_json, echo_json, echo_table, new_client
from gpuyard.client import query
from gpuyard.client.backends import BACKENDS
from gpuyard.client.backup import mle_protocol
from gpuyard.client.origin import IMPORTED
from gpuyard.core.records import Record
from gpuyard.core.status import RunStatus, State
from gpuyard.log import logger

_KINDS = ("burn-in", "command", "experiment", "model", "nccl", "pipeline")


def _moment(text: str) -> datetime:
    try:
        if (ago := durations.unit_seconds(text)) is not None:
            moment = datetime.now() - timedelta(seconds=ago)
        else:
            moment = datetime.fromisoformat(text.strip())
        if 1970 <= moment.year < 9999:
            return moment.astimezone()
    except (ValueError, OverflowError):
        pass
    raise GpuyardError(f'"{text}" is not a time since 1970. Write 2026-03-01, "2026-03-01 14:30", or 30m, 12h, 7d, 2w.')


def _any_of(flag: str, name: str, choices: Sequence[str]) -> Decorator:
    return click.option(flag, name, type=click.Choice(choices, case_sensitive=False), multiple=True, help="Repeatable.")


@command(example="gpuyard list --state failed --since 7d")
@click.option("--limit", "-n", type=click.IntRange(0), default=20, show_default=True, help="0 lists all.")
@heading("Filters")
@_any_of("--state", "states", [state.value for state in State])
@_any_of("--kind", "kinds", _KINDS)
@_any_of("--backend", "backends", [*BACKENDS, IMPORTED])
@click.option("--name", metavar="TEXT", help="The run's name.")
@click.option("--purpose", metavar="TEXT", help="What the run was for.")
@click.option("--project-name", "project", metavar="TEXT", help="The project that the run belongs to.")
# The earlier spelling. Elsewhere, --project is a cloud's.
@click.option("--project", hidden=True)
@click.option("--config", metavar="TEXT", help="The experiment's or pipeline's file.")
@click.option("--host", metavar="TEXT", help="The login node.")
@click.option("--commit", metavar="HASH", help="Its start is enough.")
@click.option("--seed", type=int, metavar="N", help="One of an experiment's seeds.")
@click.option("--since", metavar="WHEN", callback=read_with(_moment), help="Such as 2026-03-01, or 7d for days ago.")
@click.option("--until", metavar="WHEN", callback=read_with(_moment), help="Only runs from before then.")
@flag("--long", "-l", is_flag=True, help="Show the config and the seeds too, and shorten nothing.")
@flag(
    "--import",
    "mle_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="First add the runs of this mle-toolbox protocol.  [default: the config's]",
)
@format_option()
def list(limit: int, long: bool, mle_file: Path | None, style: str, **filters: Any) -> None:
    """List runs, newest first, with their present state.

    A TEXT may be any part, in any letter case.
    """
    client, wanted = new_client(), query.Filter(**filters)
    if mle_file:
        mle_protocol.import_file(client.records, mle_file)
    else:
        mle_protocol.import_configured(client.records, client.settings)
    runs = query.newest(client, wanted, limit or None, _check)
    if style == "json":
        echo_json({"runs": [_as_json(record, status) for record, status in runs]})
    elif not runs:
        logger.info("No runs yet. `gpuyard submit` starts one." if wanted == query.Filter() else "No run matches.")
    else:
        rows = [_row(record, status, long) for record, status in runs]
        columns = [column for column in rows[0] if any(row[column] for row in rows)]
        echo_table([columns, *([row[column] or "-" for column in columns] for row in rows)])


def _check(record: Record) -> None:
    if record.run.kind == "pipeline":
        from gpuyard.formats.pipelines.run.ledger import Ledger

        Ledger.of(record)


def _as_json(record: Record, status: RunStatus) -> dict[str, Any]:
    entry = mle_protocol.stored_entry(record) if record.target.backend == IMPORTED else None
    return as_json(record, status) | ({"mle": entry} if entry else {})


def _row(record: Record, status: RunStatus, long: bool) -> dict[str, str]:
    def cut(text: str, most: int) -> str:
        return text if long or len(text) <= most else f"{text[: most - 3]}..."

    labels, created = record.run.labels, datetime.fromisoformat(record.created)
    is_imported = record.target.backend == IMPORTED
    where = "@".join(filter(None, [record.target.backend, record.target.host]))
    return {
        "RUN": record.id,
        # An imported time is already a local one.
        "SUBMITTED": f"{created if is_imported else created.astimezone():%Y-%m-%d %H:%M}",
        "NAME": cut(record.run.name, 40),
        "KIND": record.run.kind,
        "WHERE": f"mle #{labels.get('mle_id')}" if is_imported else where,
        "COMMIT": labels.get("git_commit", "")[:8] + "+" * (labels.get("git_dirty") == "true"),
        "PURPOSE": cut(labels.get("purpose", ""), 30),
        "CONFIG": labels.get("config", "") * long,
        "SEEDS": labels.get("seeds", "") * long,
        "STATE": str(status) if long else textwrap.shorten(str(status), 70),
    }
