"""`gpuyard vms`: what gpuyard has on Compute Engine, and so may still be paying for."""

from dataclasses import asdict, replace

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import format_option
from gpuyard.cli.common.options import filled_in
from gpuyard.cli.common.output import echo_json, echo_table, new_client
from gpuyard.client.backends import backends_taking
from gpuyard.client.client import Client
from gpuyard.core.run import Target
from gpuyard.log import logger


@command(example="gpuyard vms --delete-leftovers")
@click.option("--project", metavar="NAME", help="[default: the config's, else gcloud's]")
@click.option("--delete-leftovers", is_flag=True, help="Delete the VMs that have stopped, or whose run has ended.")
@click.option("--delete", "names", metavar="NAME", multiple=True, help="Delete this VM, even if it is at work.")
@format_option()
def vms(project: str | None, delete_leftovers: bool, names: tuple[str, ...], style: str) -> None:
    """List the VMs that gpuyard has made in a project, in every zone and from every machine."""
    client, target = new_client(), filled_in(Target(backends_taking("project")[0], project=project))
    project, found = client.vms(target)
    if unknown := sorted(set(names) - {vm.name for vm in found}):
        raise GpuyardError(f"gpuyard has no VM {', '.join(unknown)} in {project}. Nothing was deleted.")
    ended = _ended(client, {vm.run for vm in found})
    # One that is stopping is on its way out, and may still be uploading.
    left = [vm for vm in found if vm.state in ("TERMINATED", "SUSPENDED") or (vm.alive and vm.run in ended)]
    doomed = [vm for vm in found if vm.name in names or (delete_leftovers and vm in left)]
    client.delete_vms(replace(target, project=project), doomed)
    if style == "json":
        echo_json({"vms": [{**asdict(vm), "leftover": vm in left, "deleted": vm in doomed} for vm in found]})
        return
    if not found:
        logger.info(f"gpuyard has no VM in {project}.")
        return
    rows = [["NAME", "ZONE", "MACHINE", "STATE", "CREATED", "RUN", "NOTE"]]
    for vm in found:
        note = "deleted" if vm in doomed else "leftover" if vm in left else ""
        rows.append([vm.name, vm.zone, vm.machine_type, vm.state.lower(), vm.created[:19], vm.run, note])
    echo_table(rows)
    if set(left) - set(doomed):
        logger.info("To delete the leftovers: gpuyard vms --delete-leftovers")


def _ended(client: Client, run_ids: set[str]) -> set[str]:
    """A run that this machine does not know may be a colleague's, and at work."""
    records = [client.records.load(each) for each in run_ids if (client.records.folder(each) / "run.json").exists()]
    statuses = zip(records, client.statuses(records), strict=True)
    return {record.id for record, status in statuses if all(task.state.ended for task in status.tasks)}
