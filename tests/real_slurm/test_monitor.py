"""The monitor reads real Slurm: typed GPUs, MIG slices, shards, an array, and a node in two partitions."""

import time

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.release import Release

from gpuyard.backends.slurm import survey
from gpuyard.monitor import totals
from gpuyard.target.transports import CommandResult

CONF = """\
ClusterName=test
SlurmctldHost=head
StateSaveLocation=/var/spool/state
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
ProctrackType=proctrack/pgid
TaskPlugin=task/none
GresTypes=gpu,shard
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName=n1 NodeAddr=127.0.0.1 Sockets=1 CoresPerSocket=8 Gres=gpu:a100:3,gpu:1g.10gb:2,shard:20
NodeName=n2 NodeAddr=127.0.0.2 Port=7002 Sockets=1 CoresPerSocket=8 Gres=gpu:h100:4
PartitionName=main Nodes=n[1-2] Default=YES
PartitionName=short Nodes=n1 Hidden=YES
"""
GRES = """\
NodeName=n1 Name=gpu Type=a100 File=/dev/nvidia[0-2]
NodeName=n1 Name=gpu Type=1g.10gb File=/dev/nvidia[3-4]
NodeName=n1 Name=shard Count=20
NodeName=n2 Name=gpu Type=h100 File=/dev/nvidia[0-3]
"""
NAME = "a|b\nJobId=1 JOB_GRES=gpu:9 Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:9 x"
JOBS = """
    set -e
    scontrol update NodeName=n2 State=DRAIN Reason='fan | <b>broken</b>'
    job() { sbatch -o /dev/null --wrap 'sleep 100' "$@"; }
    job -J whole --gres=gpu:a100:1
    job -J slice --gpus=1g.10gb:1 -p short
    job -J shards --gres=shard:2
    job -J "$1" --hold --array=0-8:2%1 --gres=gpu:2
"""


class InBox:
    def __init__(self, box):
        self._box = box

    def execute(self, script, timeout):
        code, output = self._box.run("sh", "-c", script)
        return CommandResult(code, output.encode(), output)


def test_gpus_are_counted_once_and_only_free_where_they_can_be_had(slurm_box):
    files = {"slurm.conf": CONF, "gres.conf": GRES}
    if slurm_box.release >= Release(24, 5):
        files["cgroup.conf"] = "CgroupPlugin=disabled\n"
    state, log = slurm_box.register(files, "n1")
    assert state == "IDLE", log
    try:
        code, output = slurm_box.run("sh", "-c", JOBS, "jobs", NAME)
        assert code == 0, output
        deadline = time.monotonic() + 60
        while slurm_box.run("squeue", "-h", "-tR", "-o%i")[1].count("\n") < 3:
            assert time.monotonic() < deadline, slurm_box.run("squeue")
            time.sleep(0.1)
        seen = totals.describe(survey.read(InBox(slurm_box)))
    finally:
        slurm_box.run("scancel", "--me")

    assert seen["gpus"] == {"total": 9, "used": 3, "free": 2, "unavailable": 4, "unknown": 0}
    assert [(each["name"], each["used"], each["free"]) for each in seen["types"]] == [
        ("1g.10gb", 1, 1),
        ("a100", 2, 1),
        ("h100", 0, 0),
    ]
    assert [(each["name"], each["total"]) for each in seen["partitions"]] == [("main", 9), ("short", 5)]
    assert [node["reason"] for node in seen["nodes"]] == ["", "fan | <b>broken</b>"]
    assert seen["users"] == [{"name": "root", "gpus": 2, "shards": 2, "running": 3, "waiting": 5, "gpus_wanted": 10}]
    jobs = {job["name"]: job for job in seen["queue"]}
    assert [held["node"] for held in jobs["slice"]["holdings"]] == ["n1"]
    assert jobs[NAME]["reason"].startswith("it is held")
