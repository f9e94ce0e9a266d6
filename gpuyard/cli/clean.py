"""`gpuyard clean`: make room in a target's folder."""

import functools
import json
import sys
from collections.abc import Sequence
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import durations
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.sizes import size_text
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import format_option, read_with
from gpuyard.cli.common.options import target_options
from gpuyard.cli.common.output import echo_json, echo_table, new_client
from gpuyard.client.backends import BACKENDS, Needs
from gpuyard.core.run import Target
from gpuyard.log import logger
from gpuyard.target import program
from gpuyard.target.transports import Transport


def _age(text: str) -> int:
    if (seconds := 0 if text.strip() == "0" else durations.unit_seconds(text)) is None:
        raise GpuyardError(f'"{text}" is not an age. Write 30m, 12h, 7d or 2w, or 0 for any age.')
    return seconds


@command(example="gpuyard clean --older-than 7d")
@click.option(
    "--older-than",
    metavar="AGE",
    default="30d",
    show_default=True,
    callback=read_with(_age),
    help="Only what has not been used for so long.",
)
@click.option("--last-copies", is_flag=True, help="Also images that came from an engine or an archive, not a registry.")
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
@click.option("--dry-run", is_flag=True, help="Only show.")
@format_option()
@target_options(Needs("cleaning", ("work_folder",)))
def clean(older_than: int, last_copies: bool, yes: bool, dry_run: bool, style: str, target: Target) -> None:
    """Remove old imported images, code snapshots and git checkouts, after showing them.

    What a queued or running job needs stays, and so do results, logs, records and all that a job wrote.
    """
    client = new_client()
    folder = client.folder(target)
    request = {
        "folder": folder,
        "older_than_s": older_than,
        "last_copies": last_copies,
        "cluster": target.cluster or "",
        "elsewhere": [name for name, each in BACKENDS.items() if not each.work_folder],
    }
    ask = functools.partial(_ask, client.transport(target), request)
    where = printable(f"{target.host}:{folder}" if target.host else folder)
    found, removed = ask(), False
    if style == "table":
        _show(found, where)
    may_ask = style == "table" and sys.stdin is not None and sys.stdin.isatty()
    if found["items"] and not dry_run:
        if yes or (may_ask and click.confirm("Remove them?", err=True)):
            agreed = [item["path"] for item in found["items"]]
            found, removed = ask(agreed), True
            logger.info(f"Removed {len(found['items'])} of {len(agreed)}, which frees {size_text(found['bytes'])}.")
        else:
            logger.info("Nothing was removed." + " To remove them, add --yes." * (not may_ask))
    if style == "json":
        echo_json({"folder": folder, "removed": removed, **{key: found[key] for key in ("items", "bytes", "kept")}})
    if found["failed"]:
        raise GpuyardError("\n".join(map(printable, ["These could not be removed:", *found["failed"]])))


def _ask(transport: Transport, request: dict[str, Any], remove: Sequence[str] = ()) -> dict[str, Any]:
    reply = program.run(transport, "programs.clean.main", {**request, "remove": remove})
    if reply.code == program.NO_PYTHON:
        raise GpuyardError("The target needs python3, 3.9 or newer, to be cleaned. Install it there.")
    if reply.code != 0:
        raise GpuyardError(f"Cleaning was cut short on the target ({reply.complaint}). Run it again.")
    answer: dict[str, Any] = json.loads(reply.text)
    if "error" in answer:
        raise GpuyardError(answer["error"])
    return answer


def _show(found: dict[str, Any], where: str) -> None:
    rows = [[each["kind"], size_text(each["bytes"]), each["last_used"][:10], each["path"]] for each in found["items"]]
    if rows:
        echo_table([["KIND", "SIZE", "LAST USED", "PATH"], *rows])
    for each in found["kept"]:
        click.echo(printable(f"Kept {each['path']}: {each['reason']}."))
    click.echo(f"{size_text(found['bytes'])} can be freed in {where}." if rows else f"Nothing to remove in {where}.")
    if any(each["kind"] == "snapshot" for each in found["items"]):
        click.echo("What a job wrote in its snapshot stays, and so do links to data.")
