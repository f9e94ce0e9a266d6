"""The PartitionName and NodeSet lines of slurm.conf."""

import re

from ....module_utils.slurm import hostlist
from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import Line, shorten
from .choices import is_preempt_mode
from .known_keys import KEYS
from .report import REFUSES, Report
from .settings import check_weights
from .values import SUSPEND_FIX, TIME_FIX, boolean, integer, is_suspend_time, is_time

_SHARING = (r"no|exclusive|(yes|force)(:.*)?", "Write NO, EXCLUSIVE, YES[:jobs] or FORCE[:jobs].")
# By key: the values that Slurm takes, and what to say otherwise.
_FORMS = {
    "state": (r"(up|down|drain|inactive).*", "Write UP, DOWN, DRAIN or INACTIVE."),
    "oversubscribe": _SHARING,
    "shared": _SHARING,
    "selecttypeparameters": (r"cr_(core|socket).*", "Write CR_Core, CR_Core_Memory, CR_Socket or CR_Socket_Memory."),
    "exclusive": (r"no|none|node|user|topo", "Write NO, NODE, USER or TOPO."),
}
# Slurm never looks at these on the line PartitionName=DEFAULT.
_NOT_INHERITED = ("selecttypeparameters", "suspendtime")
_MEMORY_DEFAULTS = ("defmempercpu", "defmempernode", "defmempergpu")


def check_partitions(report: Report) -> None:
    config = report.config
    for line in config.lines["slurm.conf"]:
        if line.key == "partitionname":
            _check_values(report, line)
            first = config.partitions.get(line.value)
            if first and first.line is not line:
                report.error(
                    line,
                    f"Partition {shorten(line.value)} is defined again, after {first.line.file}:{first.line.number}. "
                    "slurmctld refuses to start.",
                    "Merge the two lines, or rename one.",
                )
    for partition in config.partitions.values():
        check_weights(report, partition.line, "TRESBillingWeights", partition.options.get("tresbillingweights", ""))
    if config.complete:
        _check_members(report)
        _check_default_partition(report)
        _check_default_memory(report)


def _check_values(report: Report, line: Line) -> None:
    for key, value in line.options().items():
        if key in _NOT_INHERITED and line.value.upper() == "DEFAULT":
            continue
        if key in ("maxtime", "defaulttime") and not is_time(value):
            fix = TIME_FIX
        elif key == "suspendtime" and not is_suspend_time(value):
            fix = SUSPEND_FIX
        elif key == "preemptmode" and not is_preempt_mode(value, report.release):
            fix = "Write one of OFF, CANCEL, REQUEUE and SUSPEND."
        elif key in _FORMS and not re.fullmatch(_FORMS[key][0], value, re.IGNORECASE):
            fix = _FORMS[key][1]
        else:
            continue
        problem = f'{KEYS["partitionname"][key].name} cannot be "{shorten(value)}".'
        if key == "preemptmode" and report.release >= Release(24, 11):
            report.warning(line, f"{problem} Slurm starts, with every mode of preemption set at once.", fix)
        else:
            report.error(line, f"{problem} {REFUSES}", fix)


def _check_members(report: Report) -> None:
    config = report.config
    for name, nodeset in config.nodesets.items():
        if name in config.nodes and report.release >= Release(24, 11):
            report.error(nodeset.line, f"NodeSet {shorten(name)} has the name of a node. {REFUSES}", "Rename the set.")
    used = {word for partition in config.partitions.values() for word in partition.options.get("nodes", "").split(",")}
    for group in (*config.partitions.values(), *config.nodesets.values()):
        # From 24.11 a list may hold functions such as feature{gpu}, which only slurmctld can work out.
        unknown = [name for name in group.unknown if "{" not in name or report.release < Release(24, 11)]
        if unknown:
            fatal = group.line.key == "partitionname" or group.line.value in used
            effect = "slurmctld refuses to start" + ("." if fatal else " once a partition uses this set.")
            report.add(
                "error" if fatal else "warning",
                group.line,
                f"Nodes has {shorten(hostlist.compress(unknown))}, which no NodeName line defines. {effect}",
                "Correct the name, or add the node.",
            )


def _check_default_partition(report: Report) -> None:
    partitions = report.config.partitions
    defaults = [partition for partition in partitions.values() if boolean(partition.options.get("default", "no"))]
    if not partitions:
        report.lacks("partitionname", "There is no partition.", "Add PartitionName=main Nodes=ALL Default=YES.")
    elif not defaults:
        message = "No partition is the default, so a job that names none is refused."
        report.warning(next(iter(partitions.values())).line, message, "Add Default=YES to one.")
    elif len(defaults) > 1:
        message = f"{len(defaults)} partitions have Default=YES. Slurm uses the last."
        report.warning(defaults[-1].line, message, "Keep it on one.")


def _check_default_memory(report: Report) -> None:
    if not report.schedules_memory:
        return
    for partition in report.config.partitions.values():
        sources = (partition.options, report.config.settings)
        if not any(integer(source.get(key, "0")) for source in sources for key in _MEMORY_DEFAULTS):
            report.warning(
                partition.line,
                "Memory is scheduled but has no default, so a job without --mem takes all of a node's memory "
                "and keeps other jobs off its GPUs and CPUs.",
                "Set DefMemPerCPU or DefMemPerGPU, on the partition or for the cluster.",
            )
