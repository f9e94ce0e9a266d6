"""`gpuyard monitor`: the cluster's GPUs, its queue and our runs, live."""

import contextlib
import logging
import sys

import click

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import format_option
from gpuyard.cli.common.options import filled_in, target_options
from gpuyard.cli.common.output import echo_json
from gpuyard.client.backends import BACKENDS, THIS_MACHINE
from gpuyard.client.client import Client
from gpuyard.client.targets import is_login_node
from gpuyard.core.run import Target
from gpuyard.log import logger


def _seconds(ctx: click.Context, param: click.Parameter, value: float) -> float:
    if not 1 <= value <= 3600:
        raise click.BadParameter(f"found {value:g}. Give 1 to 3600 seconds.")
    return value


@command(example="gpuyard monitor --web")
@target_options(default=None)
@click.option("--web", is_flag=True, help="Serve a page on 127.0.0.1, with logs and plots, and print its address.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="PORT", help="For --web.  [default: a free one]")
@click.option(
    "--interval", type=float, default=10, callback=_seconds, show_default=True, help="Seconds between two polls."
)
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True, help="How many runs to show.")
@click.option("--once", is_flag=True, help="Print it once. So it is for JSON, and where the output is no terminal.")
@format_option()
def monitor(target: Target, web: bool, port: int | None, interval: float, limit: int, once: bool, style: str) -> None:
    """Watch GPUs, the queue and your runs. Ctrl-C quits."""
    from gpuyard.cli.monitor import view
    from gpuyard.monitor.monitor import Monitor
    from gpuyard.monitor.server import Server

    if web and (once or style == "json"):
        raise click.UsageError("--web goes with neither --once nor --format json. Choose one.")
    if port is not None and not web:
        raise click.UsageError("--port is for the page. Add --web.")
    live = not (web or once or style == "json") and sys.stdout.isatty()
    watched = Monitor(Client(), _worth_watching(target), interval, limit, plots=web)
    if web:
        with Server(watched, port or 0) as server, watched.following(), contextlib.suppress(KeyboardInterrupt):
            logger.info("Whoever has this address can read your runs' logs. Ctrl-C stops the monitor.")
            click.echo(server.url)
            server.serve_forever()
    elif live:
        # A message would be scribbled over the live view.
        logger.setLevel(logging.CRITICAL)
        with watched.following(), contextlib.suppress(KeyboardInterrupt):
            view.follow(watched.view)
    else:
        watched.refresh()
        shown = watched.view()
        echo_json(shown) if style == "json" else view.echo(shown)
        if shown["cluster"]["error"] or shown["runs"]["error"]:
            raise SystemExit(1)


def _worth_watching(target: Target) -> Target:
    """With no config, jobs run locally. On a login node, though, it is the cluster that one wants to see."""
    if target.backend != THIS_MACHINE or click.get_current_context().params["backend"]:
        return target
    found = next(filter(is_login_node, BACKENDS), None)
    return filled_in(Target(found)) if found else target
