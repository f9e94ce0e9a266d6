"""`gpuyard snapshot`."""

from pathlib import Path

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.reading import read_node
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import DEFAULT_TIMEOUT
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot_file import dump_snapshot

from gpuyard.cli.common.commands import command

root_option = click.option(
    "--root", type=click.Path(path_type=Path), metavar="DIR", help="Read sys, proc and dev below DIR.  [default: /]"
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, 3600),
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for nvidia-smi.",
)


@command(example="gpuyard snapshot -o node.json")
@root_option
@timeout_option
@click.option("-o", "--output", metavar="FILE", default="-", help="Write to FILE instead of standard output.")
def snapshot(root: Path | None, timeout: float, output: str) -> None:
    """Save what detection reads, for `gpuyard detect --replay FILE` to replay."""
    text = dump_snapshot(read_node(root or Path("/"), timeout, ports=True))
    if output == "-":
        click.echo(text, nl=False)
        return
    try:
        Path(output).write_text(text, encoding="utf-8")
    except OSError as error:
        raise GpuyardError(f"Cannot write {output}: {error.strerror}. Choose another place.") from error
