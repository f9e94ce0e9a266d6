"""`gpuyard detect`, and `gpuyard snapshot`, which saves what it reads."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.judge import assess
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.reading import read_node
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import Gpu, Hardware, Port
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import DEFAULT_TIMEOUT, Snapshot
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot_file import (
    SIZE_LIMIT,
    dump_snapshot,
    load_snapshot,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres import by_type, gres_lines

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import format_option
from gpuyard.log import logger

_root_option = click.option(
    "--root", type=click.Path(path_type=Path), metavar="DIR", help="Read sys, proc and dev below DIR.  [default: /]"
)
_timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, 3600),
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for nvidia-smi.",
)


@command(example="gpuyard detect --format json")
@_root_option
@click.option("--replay", "saved", metavar="FILE", help="Read a file from `gpuyard snapshot` instead.")
# The earlier spelling. In `submit`, --snapshot is a copy of the code.
@click.option("--snapshot", "saved", hidden=True)
@format_option("gres", help="gres prints lines for gres.conf.")
@_timeout_option
def detect(root: Path | None, saved: str | None, style: str, timeout: float) -> None:
    """List this machine's GPUs and RDMA ports. Exits with 1 if a GPU cannot be used, or has a fault."""
    if root is not None and saved is not None:
        raise click.UsageError("Give --root or --replay, not both.")
    snapshot = read_node(root or Path("/"), timeout, ports=True) if saved is None else _replay(saved)
    hardware = assess(snapshot)
    if style == "json":
        click.echo(json.dumps(asdict(hardware), indent=2))
    else:
        for line in gres_lines(by_type(hardware.gpus), hardware.cpus) if style == "gres" else _table(hardware):
            click.echo(line)
    for warning in hardware.warnings:
        logger.warning(warning)
    for problem in (*hardware.problems, *hardware.port_problems):
        click.echo(f"Problem: {problem.message}", err=True)
    if hardware.problems:
        raise SystemExit(1)


@command(example="gpuyard snapshot -o node.json")
@_root_option
@_timeout_option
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


def _replay(path: str) -> Snapshot:
    try:
        with click.open_file(path, "rb") as file:
            return load_snapshot(file.read(SIZE_LIMIT + 1), path)
    except OSError as error:
        raise GpuyardError(f"Cannot read {path}: {error.strerror}. Name a file from `gpuyard snapshot`.") from error


def _table(hardware: Hardware) -> Iterator[str]:
    if hardware.gpus:
        yield from aligned(
            [("GPU", "TYPE", "MODEL", "MEMORY", "SOCKET", "PEERS", "DEVICES"), *map(_row, hardware.gpus)]
        )
    else:
        yield "No GPU can be used." if hardware.problems else "No GPUs."
    if hardware.ports:
        yield ""
        heads = ("PORT", "PCI", "LINK", "STATE", "PHYSICAL", "RATE", "NEAREST GPU", "USE")
        yield from aligned([heads, *map(_port_row, hardware.ports)])
    facts = []
    if cpus := hardware.cpus:
        facts.append(f"CPUs: {cpus.sockets} x {cpus.cores_per_socket} cores x {cpus.threads_per_core} threads.")
    if hardware.memory_mib:
        facts.append(f"Memory: {hardware.memory_mib} MiB.")
    if hardware.driver_version:
        facts.append(f"Driver: {hardware.driver_version}.")
    if hardware.simulated:
        facts.append("This hardware is SIMULATED.")
    if facts:
        yield "\n" + " ".join(facts)


def _port_row(port: Port) -> tuple[str, ...]:
    rate = f"{port.rate_gbps:g} Gb/s" if port.rate_gbps else None
    nearest = port.nearest_gpu and f"{port.nearest_gpu} ({port.gpu_path})"
    cells = (port.name, port.pci_address, port.link_layer, port.state, port.physical_state, rate, nearest, port.use)
    return tuple(cell or "-" for cell in cells)


def _row(gpu: Gpu) -> tuple[str, ...]:
    return (
        gpu.id,
        gpu.type,
        gpu.model or "-",
        "-" if gpu.memory_mib is None else f"{gpu.memory_mib} MiB",
        "-" if gpu.socket is None else str(gpu.socket),
        "-" if gpu.links is None else str(sum(count > 0 for count in gpu.links)),
        ",".join(gpu.devices),
    )
