"""Slurm's nodes and everyone's jobs, in one script. It needs neither accounting nor Slurm's JSON plugins."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import durations
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import allocations, gres_text

from gpuyard.backends.slurm import evidence, gpu_use, squeue
from gpuyard.backends.slurm.commands import preamble
from gpuyard.backends.slurm.squeue import Row
from gpuyard.core.cluster_state import Cluster, Holding, Node, QueuedJob
from gpuyard.target.transports import Transport
from gpuyard.target.work_folder import checked

NODE_FIELDS = ("NodeList", "PartitionName", "Available", "StateComplete", "Gres", "GresUsed", "CPUsState", "Reason")
JOB_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "UserName", "Partition", "State", "NodeList", "NumNodes", "NumTasks"),
    *("TimeUsed", "PendingTime", "tres-alloc", "tres-per-job", "tres-per-node", "tres-per-task", "tres-per-socket"),
    *("Reason", "Name"),
)
_WORKING = {"idle", "mixed", "allocated"}
_CLOSED = {"drain", "fail", "invalid_reg", "maintenance", "not_responding", "reserved", "reboot_issued", "blocked"}


def read(transport: Transport, cluster: str | None = None) -> Cluster:
    # A job's name may hold any character, a line end too, so only what its owner cannot know can part the fields.
    mark = f"|{os.urandom(6).hex()}|"
    script = f"""
        sinfo --all --Node {squeue.format_option(NODE_FIELDS, mark)} || exit
        echo '@{mark}@'
        SLURM_BITSTR_LEN=0 squeue --all --sort=-t,-p,i {squeue.format_option(JOB_FIELDS, mark)} || exit
        echo '@{mark}@'
        _jobs=$(scontrol --all --details --oneliner show job) || exit
        printf '%s\\n' "$_jobs" | grep -a '^JobId=.* JOB_GRES=[^(]'
        echo '@{mark}@'
        {gpu_use.COMMAND}"""
    output = checked(transport.execute(preamble(cluster) + script, timeout=60), "ask Slurm")
    return parse(output.decode(errors="replace"), mark)


def parse(text: str, mark: str) -> Cluster:
    sections = text.split(f"@{mark}@\n")
    if len(sections) != 4:
        raise GpuyardError("Slurm's answer broke off.")
    held = allocations.by_job(sections[2])
    nodes = _nodes(list(squeue.rows(sections[0], NODE_FIELDS, mark, strict=True)))
    jobs = [_job(row, held.get(row["JobID"])) for row in squeue.rows(sections[1], JOB_FIELDS, mark, strict=True)]
    return gpu_use.added(Cluster(nodes, jobs), sections[3])


def _nodes(rows: Sequence[Row]) -> list[Node]:
    """sinfo lists a node once for each of its partitions."""
    by_name: dict[str, list[Row]] = {}
    for row in rows:
        by_name.setdefault(row["NodeList"], []).append(row)
    nodes = []
    for name, (row, *others) in by_name.items():
        base, *flags = row["StateComplete"].lower().split("+")
        node = Node(
            name,
            row["StateComplete"].lower(),
            available=base in _WORKING and not _CLOSED.intersection(flags),
            gpus=gres_text.node_gpus(row["Gres"], row["GresUsed"]),
            partitions=[each["PartitionName"] for each in (row, *others)],
            reason="" if row["Reason"] in ("none", "(null)") else row["Reason"],
            full=bool(re.match(r"[1-9][0-9]*/0/", row["CPUsState"])),
            closed_partitions=[each["PartitionName"] for each in (row, *others) if each["Available"] != "up"],
        )
        if node.available and node.closed_partitions == node.partitions:
            node = replace(node, available=False, reason="none of its partitions is up")
        nodes.append(node)
    return nodes


def _job(row: Row, allocation: str | None) -> QueuedJob:
    waiting, array = row["State"] == "PENDING", row["ArrayTaskID"]
    tasks, shown = 1, row["JobID"]
    if array != "N/A":
        tasks = _array_size(array)
        shown = f"{row['ArrayJobID']}_{array if array.isdigit() else f'[{array}]'}"
    gpus, shards, holdings = _asked(row, "gpu"), _asked(row, "shard"), []
    # Only this tells what --exclusive or an uneven --gpus came to, unless the site accounts for GPUs.
    if allocation and not waiting and (places := allocations.by_node(allocation, row["NodeList"])):
        holdings = [held for node, gres in places.items() if (held := _holding(node, gres)).gpus]
        gpus = sum(held.gpus for held in holdings)
    reason = "" if row["Reason"] == "None" else row["Reason"]
    return QueuedJob(
        shown,
        row["Name"],
        row["UserName"],
        row["Partition"],
        row["State"].lower(),
        waiting,
        gpus,
        shards,
        tasks,
        nodes=row["NodeList"],
        reason=_why_waiting(row) if waiting else reason,
        seconds=durations.squeue_seconds(row["PendingTime" if waiting else "TimeUsed"]),
        holdings=holdings,
    )


def _why_waiting(row: Row) -> str:
    """Say why a job waits, as `gpuyard status` would."""
    return evidence.judge(("", None), evidence.Entry(row["JobID"], "PENDING", reason=row["Reason"]), None).reason


def _holding(node: str, text: str) -> Holding:
    gpus = [gres for gres in gres_text.parse(text) if gres.name == "gpu"]
    return Holding(node, sum(gres.count for gres in gpus), [index for gres in gpus for index in gres.indices])


def _asked(row: Row, name: str) -> int:
    nodes, tasks = (int(found[0]) if (found := re.match("[0-9]+", row[key])) else 1 for key in ("NumNodes", "NumTasks"))
    times = {"tres-alloc": 1, "tres-per-job": 1, "tres-per-node": nodes, "tres-per-task": tasks}
    # The number of sockets is not known, so that request counts at its least.
    times["tres-per-socket"] = nodes
    return next((number * each for key, each in times.items() if (number := gres_text.count(row[key], name))), 0)


def _array_size(text: str) -> int:
    spans = re.findall(r"([0-9]+)(?:-([0-9]+)(?::([1-9][0-9]*))?)?", text.partition("%")[0])
    return max(1, sum((int(last or first) - int(first)) // int(step or 1) + 1 for first, last, step in spans))
