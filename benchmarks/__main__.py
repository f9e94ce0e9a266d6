"""python -m benchmarks [NAME...]"""

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.errors import GpuyardError

from . import health, images, inventory, listing, load, nccl_log, pipeline, scale, submit, sweep, unchanged
from .results import MISSED, table

BENCHMARKS = {
    "scale": scale.measure,
    "inventory": inventory.measure,
    "unchanged": unchanged.measure,
    "nccl-log": nccl_log.measure,
    "pipeline": pipeline.measure,
    "list": listing.measure,
    "submit": submit.measure,
    "sweep": sweep.measure,
    "health": health.measure,
    "load": load.measure,
    "images": images.measure,
    "compression": images.measure_compression,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
def main(names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all. Exit with 1 if one misses its target."""
    missed = False
    for name in names or BENCHMARKS:
        click.echo(f"Running {name}", err=True)
        try:
            rows = BENCHMARKS[name]()
        except GpuyardError as error:
            raise click.ClickException(f"{name}: {error}") from error
        click.echo(table(rows) + "\n")
        missed |= any(row.verdict == MISSED for row in rows)
    raise SystemExit(int(missed))


if __name__ == "__main__":
    main()
