"""`gpuyard nccl report`, and the options and the output that it shares with `gpuyard nccl run`."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.cli.common.commands import command, errors_as, stacked
from gpuyard.cli.common.flags import format_option
from gpuyard.formats.nccl.floors import PLATFORMS
from gpuyard.formats.nccl.log.reader import parse_baseline, parse_log
from gpuyard.formats.nccl.report import as_json, html_pieces, table_lines
from gpuyard.formats.nccl.run.fabrics import FABRICS
from gpuyard.formats.nccl.verdict import Expectation, Verdict, judge

# `style` is for `print_verdict`, and the others for `expectation_from`.
verdict_options = stacked(
    click.option("--min-busbw", type=float, metavar="GB/S", help="Fail below this bus bandwidth at the largest size."),
    click.option(
        "--platform",
        type=click.Choice(list(PLATFORMS), case_sensitive=False),
        metavar="NAME",
        help=f"Use this platform's floor, and in a run its nodes and sizes: {', '.join(PLATFORMS)}.",
    ),
    click.option("--compare", metavar="FILE", help="Fail if slower than this earlier log or JSON report."),
    click.option(
        "--tolerance",
        type=float,
        metavar="PERCENT",
        help=f"How much slower than --compare a run may be.  [default: {Expectation.tolerance:g}]",
    ),
    format_option("html"),
)


def expectation_from(
    min_busbw: float | None,
    platform: str | None,
    compare: str | None,
    tolerance: float | None,
    *,
    ranks: int | None = None,
    hosts: int | None = None,
    fabric: str = "auto",
) -> Expectation:
    """Reads the baseline, so call it before a job is spent."""
    if tolerance is not None and compare is None:
        raise click.UsageError("--tolerance has no effect without --compare.")
    baseline = () if compare is None else parse_baseline(_chunks(compare), _name(compare))
    with errors_as(click.UsageError):
        allowed = Expectation.tolerance if tolerance is None else tolerance
        return Expectation(min_busbw, platform, ranks, hosts, baseline, allowed, fabric)


def print_verdict(verdict: Verdict, style: str) -> None:
    """Print the report piece by piece, since that of a huge log is large too. The exit status is left to the caller."""
    if style == "json":
        json.dump(as_json(verdict), sys.stdout, indent=2)
        click.echo()
    elif style == "html":
        # The page declares UTF-8, whatever the terminal's encoding is.
        for piece in html_pieces(verdict):
            sys.stdout.buffer.write(piece.encode())
        click.echo()
    else:
        for line in table_lines(verdict):
            click.echo(line)


@command(example="gpuyard nccl report all_reduce.log --platform h100")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@click.option("--ranks", type=click.IntRange(min=1), metavar="N", help="Fail unless every run has this many ranks.")
@click.option("--nodes", type=click.IntRange(min=1), metavar="N", help="Fail unless every run spans this many nodes.")
@click.option(
    "--fabric",
    type=click.Choice(list(FABRICS), case_sensitive=False),
    default="auto",
    help="What runs between nodes are meant to use. auto fails sockets where the log shows RDMA ports that are up.",
)
@verdict_options
def report(logs: tuple[str, ...], ranks: int | None, nodes: int | None, style: str, **options: Any) -> None:
    """Judge the output of nccl-tests, rccl-tests or gpuyard's own collective test.

    A LOG is text or nccl-tests' JSON, gzipped or not; "-" is standard input. The exit status is 1 unless every run
    is good.
    """
    if [*logs, options["compare"]].count("-") > 1:
        raise click.UsageError('Standard input can be read only once. Give "-" once, and name the other files.')
    expectation = expectation_from(**options, ranks=ranks, hosts=nodes)
    verdict = judge((run for log in logs for run in parse_log(_chunks(log), _name(log))), expectation)
    print_verdict(verdict, style)
    if not verdict.passed:
        raise SystemExit(1)


def _name(path: str) -> str:
    return "standard input" if path == "-" else click.format_filename(path)


def _chunks(path: str) -> Iterator[bytes]:
    try:
        with click.open_file(path, "rb") as file:
            while chunk := file.read(1 << 16):
                yield chunk
    except OSError as error:
        raise GpuyardError(f"{_name(path)}: {error.strerror}. Name a file that holds a test's output.") from error
