"""`gpuyard model compare`."""

import json
import math
from pathlib import Path

import click

from gpuyard.cli.common.commands import command, flag, stacked
from gpuyard.cli.common.flags import format_option, read_with
from gpuyard.core import units
from gpuyard.formats.models.results import compare as comparing

direction_options = stacked(
    *(
        flag(
            name, multiple=True, metavar="METRIC", help="Whatever its name suggests. Repeatable.", heading="Comparison"
        )
        for name in ("--lower-is-better", "--higher-is-better")
    )
)


@command(example="gpuyard model compare perf.csv old.csv --tolerance 3")
@click.argument("current", type=click.Path(path_type=Path, readable=False))
@click.argument("baseline", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--tolerance",
    type=float,
    default=comparing.TOLERANCE,
    show_default=True,
    metavar="PERCENT",
    help="How much worse than the baseline a result may be.",
)
@direction_options
@click.option(
    "--max-age",
    metavar="TIME",
    callback=read_with(units.seconds),
    help="How long before the latest run in CURRENT a row may have been submitted.  [default: 12h]",
)
@format_option()
def compare(
    current: Path,
    baseline: Path,
    tolerance: float,
    lower_is_better: tuple[str, ...],
    higher_is_better: tuple[str, ...],
    max_age: int | None,
    style: str,
) -> None:
    """Compare a perf.csv with an earlier one.

    The exit status is 1 if a model got worse, failed or went missing, or its result is stale.
    """
    if not (math.isfinite(tolerance) and tolerance >= 0):
        raise click.BadParameter("give a percentage of 0 or more.", param_hint="--tolerance")
    now, before = comparing.read_rows(current), comparing.read_rows(baseline)
    if current.samefile(baseline):
        raise click.UsageError("CURRENT and BASELINE are the same file. Keep a copy of the earlier perf.csv.")
    comparison = comparing.compare(
        now,
        before,
        tolerance,
        lower_is_better=lower_is_better,
        higher_is_better=higher_is_better,
        max_age_s=max_age or comparing.MAX_AGE_S,
    )
    click.echo(json.dumps(comparison.as_json(), indent=2) if style == "json" else comparison.table())
    if not comparison.passed:
        raise SystemExit(1)
