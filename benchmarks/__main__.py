"""python -m benchmarks [--tiny] [NAME...]"""

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from . import (
    health,
    images,
    inventory,
    listing,
    load,
    nccl_log,
    pipeline,
    pipeline_start,
    refusal,
    remote,
    scale,
    start_up,
    submit,
    sweep,
    unchanged,
)
from .results import MISSED, Row, table

BENCHMARKS = {
    "scale": scale.measure,
    "inventory": inventory.measure,
    "unchanged": unchanged.measure,
    "nccl-log": nccl_log.measure,
    "pipeline": pipeline.measure,
    "pipeline-start": pipeline_start.measure,
    "list": listing.measure,
    "start-up": start_up.measure,
    "submit": submit.measure,
    "sweep": sweep.measure,
    "remote": remote.measure,
    "refusal": refusal.measure,
    "health": health.measure,
    "load": load.measure,
    "images": images.measure,
    "compression": images.measure_compression,
}
ON_A_LAB = ("unchanged", "submit", "sweep", "remote", "refusal", "health")


@click.command()
@click.option("--tiny", is_flag=True, help="Run at a tiny size and judge nothing, to see that a benchmark works.")
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
def main(tiny: bool, names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all. Exit with 1 if one misses its target."""
    missed = False
    for name in names or BENCHMARKS:
        click.echo(f"Running {name}", err=True)
        try:
            rows = BENCHMARKS[name](tiny)
        except GpuyardError as error:
            raise click.ClickException(f"{name}: {error}") from error
        if tiny:
            rows = [Row(row.what, row.measured) for row in rows]
        click.echo(table(rows) + "\n")
        missed |= any(row.verdict == MISSED for row in rows)
    raise SystemExit(int(missed))


if __name__ == "__main__":
    main()
