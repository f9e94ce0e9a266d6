"""`gpuyard lab`: a cluster of containers on this machine."""

import json
import os
import shlex
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned

from gpuyard.cli.common.commands import Command, Group, command
from gpuyard.cli.common.flags import format_option
from gpuyard.lab.access import inventory_owner
from gpuyard.lab.cluster import Lab, lab_names
from gpuyard.lab.description import Description, read_description

_SIMULATED = "Slurm, systemd and cgroup fencing are real in the lab. The GPUs are simulated."

_name_option = click.option(
    "--name",
    envvar="GPUYARD_LAB",
    show_envvar=True,
    help="Which lab. Default: the one in ./inventories/lab, else the only one.",
)


_COMMANDS = (
    ("up", "lab", "Start the bare nodes."),
    ("status", "lab", "List the nodes."),
    ("shell", "lab", "Log in to a node, or run a command there."),
    ("down", "lab", "Remove the lab."),
)


@click.group(cls=Group, sections={"Commands": _COMMANDS}, example="gpuyard lab up")
def lab() -> None:
    """Try a cluster on this machine: real Slurm, simulated GPUs."""


@command(example="gpuyard lab up")
@click.argument("file", required=False, type=click.Path(path_type=Path, readable=False))
@click.option("--name", envvar="GPUYARD_LAB", show_envvar=True, help="Call the lab this, whatever FILE says.")
@click.option(
    "--inventory",
    type=click.Path(path_type=Path, file_okay=False),
    default="inventories/lab",
    show_default=True,
    help="The folder to write hosts.yml into.",
)
@click.option("--dry-run", is_flag=True, help="Print the lab's description as it was understood, and start nothing.")
def up(file: Path | None, name: str | None, inventory: Path, dry_run: bool) -> None:
    """Start the bare nodes that FILE describes, or those that are missing.

    With no FILE: a controller, and nodes with 2 rtx4090, 4 a100 and 1 h100.
    """
    description = read_description(file) if file else Description()
    if dry_run:
        understood = description.as_file() | {"name": name or description.name}
        click.echo(yaml.safe_dump(understood, sort_keys=False), nl=False)
        return
    # Being told to stop is a failure like any other, and is cleaned up after.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    started = Lab(name or description.name)
    started.up(description, inventory)
    _print_status(_status(started))
    playbook = "site.yml" if Path("site.yml").exists() else "gpuyard.cluster.site"
    click.echo(f"Provision it with: ansible-playbook -i {shlex.quote(str(inventory))} {playbook}")


@command(example="gpuyard lab down")
@_name_option
def down(name: str | None) -> None:
    """Remove the lab's nodes, network, /home, keys and inventory."""
    chosen = _choose(name)
    if chosen is None or chosen.name not in lab_names():
        click.echo(f'No lab called "{name}" is up.' if name else "No lab is up.")
        return
    chosen.down()
    click.echo(f'Removed the lab "{chosen.name}".')


@command(example="gpuyard lab status")
@_name_option
@format_option()
def status(name: str | None, style: str) -> None:
    """List the nodes. Exits 1 unless the lab is up and all of them run."""
    chosen = _choose(name)
    report = _status(chosen) if chosen and chosen.exists else {"name": name, "running": False, "nodes": []}
    if style == "json":
        click.echo(json.dumps(report, indent=2))
    elif report["nodes"]:
        _print_status(report)
    else:
        called = f' called "{name}"' if name else ""
        click.echo(f"No lab{called} is up. Start one with `gpuyard lab up`.")
    sys.exit(0 if report["running"] else 1)


class _CommandAfterDashes(Command):
    """Click drops `--`, which is all that tells `shell -- hostname` from `shell compute-01`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = args[split + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@command(cls=_CommandAfterDashes, example="gpuyard lab shell -- sinfo")
@click.argument("node", required=False)
@_name_option
@click.option("--user", metavar="NAME", default="alice", show_default=True, help="Who to log in as; root works too.")
def shell(node: str | None, name: str | None, user: str, command: list[str]) -> None:
    """Log in to NODE (default: the controller), or run COMMAND there.

    A COMMAND of one word is shell text. Several words arrive as they are.
    """
    chosen = _choose(name)
    if chosen is None:
        raise GpuyardError("No lab is up. Start one with `gpuyard lab up`.")
    node = node or (chosen.nodes("slurm_controller") or chosen.nodes())[0]
    program, *options = chosen.ssh_command(node, user)
    if (state := chosen.states()[node]) != "running":
        raise GpuyardError(f"{node} is {state}. `gpuyard lab up` starts it again.")
    terminal = ["-t"] if sys.stdin.isatty() and sys.stdout.isatty() else ["-T"]
    remote = [shlex.join(command)] if len(command) > 1 else command
    os.execvp(program, [program, *terminal, *options, "--", *remote])


def _choose(name: str | None) -> Lab | None:
    if name:
        return Lab(name)
    names = lab_names()
    if (owner := inventory_owner(Path("inventories/lab"))) and owner in names:
        return Lab(owner)
    if len(names) > 1:
        raise click.UsageError(f"Several labs are up: {', '.join(names)}. Choose one with --name.")
    return Lab(names[0]) if names else None


def _status(chosen: Lab) -> dict[str, Any]:
    record, states = chosen.record, chosen.states()
    return {
        "name": chosen.name,
        "running": set(states.values()) == {"running"},
        "simulated_gpus": True,
        "image": record.image,
        "offline": record.offline,
        "inventory": str(record.inventory),
        "nodes": [
            {
                "name": name,
                "state": states[name],
                "groups": node.groups,
                "gpus": Counter(card.model for card in node.machine.cards),
                "ssh_host": node.ssh_endpoint[0],
                "ssh_port": node.ssh_endpoint[1],
            }
            for name, node in record.nodes.items()
        ],
    }


def _print_status(report: dict[str, Any]) -> None:
    rows = [("NODE", "STATE", "SIMULATED GPUS", "SSH", "GROUPS")]
    for node in report["nodes"]:
        gpus = ", ".join(f"{count} x {model}" for model, count in node["gpus"].items()) or "-"
        endpoint = f"{node['ssh_host']}:{node['ssh_port']}"
        rows.append((node["name"], node["state"], gpus, endpoint, ", ".join(node["groups"])))
    click.echo(f'Lab "{report["name"]}", from {report["image"]}{", offline" if report["offline"] else ""}')
    click.echo("\n".join(aligned(rows)))
    click.echo(_SIMULATED)
