"""Configuration folders, each the same small valid cluster with one thing changed.

The unit tests hold the checker to what each case expects, and tests/real_slurm holds it to the real daemons.
"""

from dataclasses import dataclass, field

SETTINGS = {
    "ClusterName": "test",
    "SlurmctldHost": "ctl",
    "StateSaveLocation": "/var/spool/slurmctld",
    "ProctrackType": "proctrack/linuxproc",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_Core_Memory",
    "DefMemPerCPU": "10",
    "ReturnToService": "2",
    "GresTypes": "gpu",
}
NODE = "NodeName=n1 NodeAddr=127.0.0.1 Sockets=4 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=500"
PARTITION = "PartitionName=main Nodes=ALL Default=YES"
GPU = "NodeName=n1 Name=gpu Type=a100"
TWO = f"{GPU} File=/dev/nvidia[0-1]"
CAPS = "/dev/nvidia-caps/nvidia-cap"


@dataclass(frozen=True)
class Case:
    """`error` and `warning` are words of the expected finding, which holds from release `since` until `until`."""

    name: str
    error: str = ""
    warning: str = ""
    since: str = "22.05"
    until: str = "99.99"
    settings: dict = field(default_factory=dict)
    extra: str = ""
    node: str = "Gres=gpu:a100:2"
    partition: str = PARTITION
    gres: str = TWO
    cgroup: str = ""
    others: dict = field(default_factory=dict)
    # Slurm starts and the node comes up, yet a value, GPUs or nodes are lost, or GPUs are unfenced.
    silent: bool = False
    # Why the real daemons are not asked.
    not_run: str = ""
    # Words with which slurmctld refuses the files.
    says: str = ""
    # Earlier releases lack a key or plugin of the case, and are not asked.
    known_since: str = "22.05"
    # Nor are those outside `since` and `until`, which object to the case for another reason.
    only: bool = False

    def holds_for(self, release):
        return self.since <= str(release) < self.until

    def concerns(self, release):
        return str(release) >= self.known_since and (self.holds_for(release) or not self.only)

    def files(self):
        settings = "".join(f"{key}={value}\n" for key, value in {**SETTINGS, **self.settings}.items() if value)
        slurm = f"{settings}{NODE} {self.node}\n{self.partition}\n{self.extra}\n"
        return {"slurm.conf": slurm, "gres.conf": self.gres + "\n", "cgroup.conf": self.cgroup + "\n", **self.others}


def each(first, second):
    """A line for each of the two GPUs."""
    return f"{GPU} File=/dev/nvidia0 {first}\n{GPU} File=/dev/nvidia1 {second}"


SHARDS = {"settings": {"GresTypes": "gpu,shard"}, "node": "Gres=gpu:a100:2,shard:8"}
SLOW = "Slurm waits a long time before it gives up"

CASES = [
    Case("plain"),
    # Syntax
    Case("comments, spaces and case", extra="  # note\nmaxjobcount = 500 # why\r\n\tMailProg=/bin/true\\#x"),
    Case("continuation", node="\\\n  Gres=gpu:a100:2 \\ # note\n  Weight=3"),
    Case("quotes", node='Gres=gpu:a100:2 Reason="two words" Feature=""'),
    Case("include", extra="include %c.conf", others={"test.conf": "NodeName=n2\n"}),
    Case("include by absolute path", extra="Include /etc/slurm/a/b.conf", others={"a/b.conf": "NodeName=n2\n"}),
    Case("include wildcard", "wildcards", extra="Include conf.d/*.conf", not_run=SLOW),
    Case("include indented", "indented", extra=" Include x.conf", others={"x.conf": "\n"}),
    Case("include missing", "no such file", extra="Include x.conf", not_run=SLOW),
    Case("fault in included file", "Did you mean Weight", extra="Include x", others={"x": "NodeName=n2 Wieght=1"}),
    Case("two settings on a line", "alone on its line", extra="MaxJobCount=5 KillWait=3"),
    Case("no value", "has no value", extra="SlurmdLogFile="),
    Case("space in a list", "is not Key=Value", partition="PartitionName=main Nodes=n1, n1"),
    Case("no-break space", "not plain ASCII", extra="\u00a0KillWait=3"),
    Case("forgotten backslash", "It belongs on a NodeName line", extra="RealMemory=5"),
    Case("repeated key", warning="more than once", extra="ReturnToService=1"),
    # Keys and values
    Case("typo", "Did you mean MaxJobCount", extra="MaxJobCont=5"),
    Case("newer key", "needs Slurm 23.02", until="23.02", extra="MaxBatchRequeue=3"),
    Case("newest key", "needs Slurm 26.05", until="26.05", extra="HealthCheckTimeout=30"),
    Case("newer node key", "needs Slurm 24.05", until="24.05", extra="NodeName=n2 RestrictedCoresPerGPU=0"),
    Case("removed key", "removed in Slurm 23.02", since="23.02", extra='SlurmctldPlugstack=""'),
    Case("defunct key", warning="obsolete", since="23.11", extra="JobCredentialPrivateKey=/x"),
    Case("retired key", "StorageLoc in slurmdbd.conf", extra="AccountingStorageLoc=/x"),
    Case("job comment", "AccountingStoreFlags", extra="AccountingStoreJobComment=YES"),
    Case("fast schedule 1", warning="obsolete", extra="FastSchedule=1"),
    Case("fast schedule 2", "config_overrides", extra="FastSchedule=2"),
    Case("memory with a unit", "MiB", extra="NodeName=n2 RealMemory=64G"),
    Case("number forms", extra="MaxJobCount=10k\nKillWait=0x10\nOverTimeLimit=UNLIMITED"),
    Case("number too large", "65535", extra="KillWait=70000"),
    Case("negative number", "whole number", extra="MaxJobCount=-1"),
    Case("bad octal", "leading zero", extra="KillWait=08"),
    Case("octal", warning="octal: 8", extra="KillWait=010"),
    Case("bad boolean", "yes or no", partition="PartitionName=main Nodes=ALL Default=on"),
    Case("times", partition=f"{PARTITION} MaxTime=2-12 DefaultTime=1:30:00", extra="PriorityMaxAge=7-0"),
    Case("bad time", "MaxTime cannot be", partition=f"{PARTITION} MaxTime=24h"),
    Case("bad global time", "PriorityMaxAge cannot be", extra="PriorityMaxAge=7d"),
    Case("bad log level", "debug2", extra="SlurmdDebug=warning"),
    Case("bad port", "6817", extra="SlurmctldPort=abc"),
    Case("bad choice", "Did you mean Contain", extra="PrologFlags=Contains"),
    # Settings
    Case("no cluster name", "no ClusterName", settings={"ClusterName": ""}),
    Case("no controller", "no SlurmctldHost", settings={"SlurmctldHost": ""}),
    Case("bad backup controller", "name(address)", extra="SlurmctldHost=b(10.0.0.1"),
    Case("cons_res", "removed in Slurm 23.11", since="23.11", settings={"SelectType": "select/cons_res"}),
    Case("plugin typo", "Did you mean sched/backfill", extra="SchedulerType=sched/backfil"),
    Case("plugin without prefix", "prefix", extra="SchedulerType=backfill"),
    Case("bare munge", "prefix", until="23.11", extra="AuthType=munge"),
    Case("bad debug flag", "Did you mean Gres", extra="DebugFlags=Backfill,Gress"),
    Case("bad licence", "name:count", extra="Licenses=a:2,b:x"),
    Case("priority weight", "PriorityWeightTRES", since="23.11", extra="PriorityWeightTRES=CPU=1,GRES/gpu=1"),
    Case("task plugin without prefix", extra="TaskPlugin=affinity"),
    Case("none plugins", extra="SwitchType=switch/none\nJobCompType=jobcomp/none\nTopologyPlugin=topology/none"),
    Case("accounting to a file", "not a plugin", extra="AccountingStorageType=accounting_storage/filetxt"),
    Case("default select type", "the default of Slurm", until="23.11", settings={"SelectType": ""}),
    Case("default select parameters", settings={"SelectTypeParameters": ""}),
    Case("memory only", "CPUs, cores or sockets", settings={"SelectTypeParameters": "CR_Memory"}),
    Case("two units", "both CR_Core and CR_Memory", settings={"SelectTypeParameters": "CR_Core,CR_Memory"}),
    Case("linear", warning="whole nodes", settings={"SelectType": "select/linear", "SelectTypeParameters": ""}),
    Case("preemption", extra="PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG"),
    Case("preempt mode alone", "no PreemptType", extra="PreemptMode=REQUEUE"),
    Case("preempt type alone", "PreemptMode is off", extra="PreemptType=preempt/partition_prio"),
    Case("suspend without gang", "needs GANG", extra="PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND"),
    Case("contain and nohold", "NoHold", extra="PrologFlags=Contain,NoHold"),
    Case("x11 without cgroups", "X11", extra="PrologFlags=X11"),
    Case("tmpfs without contain", "Contain", extra="JobContainerType=job_container/tmpfs"),
    Case("tres without slurmdbd", "needs slurmdbd", extra="AccountingStorageTRES=gres/gpu"),
    Case("built-in tres", extra="AccountingStorageTRES=CPU,Mem"),
    Case("tres without kind", "no kind of TRES", extra="AccountingStorageTRES=gpu"),
    Case("billing", "TRESBillingWeights", partition=f'{PARTITION} TRESBillingWeights="CPU=1,GRES/gpu=2"'),
    Case("no default memory", warning="all of a node's memory", settings={"DefMemPerCPU": ""}),
    Case("no return to service", warning="stays down", settings={"ReturnToService": ""}),
    Case("health check never runs", warning="never runs", extra="HealthCheckProgram=/bin/true"),
    # Nodes and partitions
    Case("node twice", "defined again", extra="NodeName=n[1-2] NodeHostname=h[1-2]"),
    Case("node ranges", extra="NodeName=r[1-2]n[08-10],x NodeAddr=10.0.0.[1-7]"),
    Case("text after a range", "text after a range", until="23.11", extra="NodeName=m[1-2]ib"),
    Case("long range", "65,536", extra="NodeName=m NodeAddr=m[1-70000]"),
    Case("bad node port", "Port cannot be", extra="NodeName=n2 Port=x"),
    Case("bad range", "rising range", extra="NodeName=m[3-1]"),
    Case("too few addresses", "NodeAddr has 2 values", extra="NodeName=m[1-3] NodeAddr=10.0.0.[1-2]"),
    Case("one address for all", extra="NodeName=m[1-3] NodeAddr=10.0.0.1"),
    Case("default with address", "cannot have NodeAddr", extra="NodeName=DEFAULT NodeAddr=x"),
    Case("node called all", "cannot be called", extra="NodeName=ALL"),
    Case("bad node state", "State cannot be", extra="NodeName=n2 State=UP"),
    Case("cpus do not fit", warning="uses 8", extra="NodeName=n2 CPUs=7 Sockets=2 CoresPerSocket=4"),
    Case("nominal memory", warning="exactly 256 GiB", extra="NodeName=n2 RealMemory=262144"),
    Case("no memory", warning="1 MiB", extra="NodeName=n2"),
    Case("down nodes", extra='NodeName=n2\nDownNodes=n2 State=DOWN Reason="bad fan"'),
    Case("unknown node in partition", "n[2-3]", extra="PartitionName=other Nodes=n[1-3]"),
    Case("empty partition", extra='PartitionName=other Nodes=""\nPartitionName=third'),
    Case("node set", extra="NodeName=n2 Feature=a,b\nNodeSet=bs Feature=b\nPartitionName=other Nodes=bs,n1"),
    Case("unknown node in set", "n9", extra="NodeSet=s Nodes=n9\nPartitionName=other Nodes=s"),
    Case("set named as a node", "name of a node", since="24.11", extra="NodeSet=n1 Nodes=n1"),
    Case("partition twice", "defined again", extra="PartitionName=main Nodes=n1"),
    Case("no partition", "no partition", until="23.02", partition=""),
    Case("bad partition state", "INACTIVE", partition=f"{PARTITION} State=IDLE"),
    Case("bad oversubscribe", "FORCE", partition=f"{PARTITION} OverSubscribe=true"),
    # cgroup.conf
    Case("task affinity", "task/affinity", cgroup="TaskAffinity=no"),
    Case("release agent", "CgroupReleaseAgentDir", cgroup="CgroupReleaseAgentDir=/x"),
    Case("allowed devices file", warning="obsolete", cgroup="AllowedDevicesFile=/x"),
    Case("automount", warning="obsolete", since="23.11", cgroup="CgroupAutomount=yes"),
    Case("kmem", "removed in Slurm 23.11", since="23.11", cgroup="ConstrainKmemSpace=no"),
    Case("percent sign", "no unit", cgroup="AllowedRAMSpace=95%"),
    Case("devices without the task plugin", "lacks task/cgroup", cgroup="ConstrainDevices=yes", silent=True),
    # gres.conf
    Case("byte-order mark", "not plain ASCII", gres=f"\ufeff# GPUs\n{TWO}"),
    Case("other gres not in the types", warning="GresTypes lacks", node="Gres=gpu:a100:2,scratch:3"),
    Case("shared", "shard", gres=f"{TWO}\nShared=no"),
    Case("node name not first", "NodeName first", gres="Name=gpu NodeName=n1 Type=a100 File=/dev/nvidia[0-1]"),
    Case("no node name", gres="Name=gpu Type=a100 File=/dev/nvidia0,/dev/nvidia1"),
    Case("types only in gres.conf", node="Gres=gpu:2"),
    Case("types only in slurm.conf", "gres.conf lists gpu:2", gres="NodeName=n1 Name=gpu File=/dev/nvidia[0-1]"),
    Case("type in another case", "letter case", since="23.11", gres=TWO.replace("a100", "A100")),
    Case("other type", "gpu:h100:2", gres=TWO.replace("a100", "h100")),
    Case("mixed types", node="Gres=gpu:a100:2,gpu:t4:1", gres=f"{TWO}\nNodeName=n1 Name=gpu Type=t4 File=/dev/nvidia2"),
    Case("typed and untyped", "with and without a type", node="Gres=gpu:a100:1,gpu:1"),
    Case("count before type", "does not end in a count", node="Gres=gpu:2:a100", silent=True),
    Case("too few gpus", "drains", node="Gres=gpu:a100:3"),
    Case("too many gpus", warning="ignores the rest", node="Gres=gpu:a100:1"),
    Case("gpus not in slurm.conf", "Add Gres=gpu:a100:2", node="", silent=True),
    Case("gpus not in gres.conf", "no gpu line", gres=""),
    Case("no gres types", "GresTypes", settings={"GresTypes": ""}, silent=True),
    Case("no file", "needs File", gres=f"{GPU} Count=2"),
    Case("bare lines", "more than one gpu line", node="Gres=gpu:2", gres="Name=gpu\nName=gpu"),
    Case("some without file", "have File and some do not", gres=f"{GPU} File=/dev/nvidia0\n{GPU}"),
    Case("some without type", "have Type", gres=f"{GPU} File=/dev/nvidia0\nNodeName=n1 Name=gpu File=/dev/nvidia1"),
    Case("count matches", gres=f"{TWO} Count=2"),
    Case("count differs", "Count=4", gres=f"{TWO} Count=4"),
    Case("bad count", "Count cannot be", gres=f"{TWO} Count=two"),
    Case("file twice", "listed twice", gres=f"{GPU} File=/dev/nvidia0\n{GPU} File=/dev/nvidia0"),
    Case("file wildcard", "wildcards", node="Gres=gpu:a100:1", gres=f"{GPU} File=/dev/nvidia*", not_run=SLOW),
    Case("kfd as a file", "serves every GPU", gres=f"{GPU} File=/dev/kfd,/dev/nvidia0", silent=True),
    Case("counted gres", settings={"GresTypes": "gpu,bw"}, node="Gres=gpu:a100:2,bw:fast:no_consume:4G"),
    Case("mig", gres=f"{GPU} MultipleFiles=/dev/nvidia0,{CAPS}[12-13]\n{GPU} MultipleFiles=/dev/nvidia0,{CAPS}[21-22]"),
    Case(
        "mig and parent",
        "whole GPU",
        gres=f"{GPU} File=/dev/nvidia0\n{GPU} MultipleFiles=/dev/nvidia0,{CAPS}[1-2]",
        silent=True,
    ),
    Case("one multiple file", "only one file", node="Gres=gpu:a100:1", gres=f"{GPU} MultipleFiles=/dev/nvidia0"),
    Case("both kinds of file", "on one line", gres=f"{TWO} MultipleFiles=/dev/nvidia[0-1]"),
    Case("whole sockets", gres=each("Cores=0-3", "CPUs=12-15")),
    Case("all cores", gres=f"{TWO} Cores=0-15"),
    Case("part of a socket", "part of a socket", since="24.11", gres=f"{TWO} Cores=0-1"),
    Case("two of four sockets", "2 of 4 sockets", since="25.11", gres=f"{TWO} Cores=0-7"),
    Case("thread numbers", "not thread", since="24.11", gres=f"{TWO} Cores=0-3,16-19"),
    Case("cores on some lines", warning="Only some", gres=each("Cores=0-3", "")),
    Case("links", gres=each("Links=-1,2", "Links=2,-1")),
    Case("links without self", warning="exactly one -1", gres=each("Links=0,2", "Links=2,-1")),
    Case("links too short", warning="has 1 entries", gres=each("Links=-1", "Links=2,-1")),
    Case("links out of order", warning="PCI order", gres=each("Links=2,-1", "Links=-1,2")),
    Case("flags carry over", gres=each("Flags=nvidia_gpu_env", "")),
    Case("flags come late", "Flags differs", gres=each("", "Flags=nvidia_gpu_env")),
    Case("flags differ", "Flags differs", gres=each("Flags=amd_gpu_env", "Flags=nvidia_gpu_env")),
    Case(
        "other flags differ",
        "Flags differs",
        since="23.02",
        gres=each("Flags=opencl_env", "Flags=opencl_env,CountOnly"),
    ),
    Case("no env and env", "no_gpu_env", gres=f"{TWO} Flags=no_gpu_env,amd_gpu_env"),
    Case("unknown flag", warning="Did you mean nvidia_gpu_env", gres=f"{TWO} Flags=nvidia_env"),
    Case("amd without flags", warning="amd_gpu_env", gres=f"{GPU} File=/dev/dri/renderD[128-129]"),
    Case("autodetect off for the node", gres=f"AutoDetect=nvml\nNodeName=n1 AutoDetect=off\n{TWO}"),
    Case("autodetect", gres="AutoDetect=nvml", not_run="needs a real GPU"),
    Case("autodetect typo", "not a mode", gres="AutoDetect=yes"),
    Case(
        "autodetect too new", "needs Slurm 24.11", until="24.11", gres="AutoDetect=nvidia", not_run="needs a real GPU"
    ),
    Case("autodetect twice", "two different", gres=f"NodeName=n1 AutoDetect=off\nNodeName=n1 AutoDetect=rsmi\n{TWO}"),
    Case(
        "undetectable type", "rtx_4090", node="Gres=gpu:rtx4090:2", gres="AutoDetect=nvml", not_run="needs a real GPU"
    ),
    Case(
        "cloud",
        "CLOUD",
        until="23.11",
        extra="NodeName=c1 State=CLOUD",
        gres=f"AutoDetect=nvml\nNodeName=n1 AutoDetect=off\n{TWO}",
    ),
    Case("shards spread", **SHARDS),
    Case("shards by file", gres=f"{TWO}\nNodeName=n1 Name=shard Count=8 File=/dev/nvidia[0-1]", **SHARDS),
    Case("too few shards", "gives it 4", gres=f"{TWO}\nNodeName=n1 Name=shard Count=4 File=/dev/nvidia0", **SHARDS),
    Case("too few shards without file", "gives it 4", gres=f"{TWO}\nNodeName=n1 Name=shard Count=4", **SHARDS),
    Case("shard on no gpu", "no gpu line", gres=f"{TWO}\nNodeName=n1 Name=shard Count=8 File=/dev/nvidia5", **SHARDS),
    Case(
        "shards without gpus", "no gpu in its Gres", settings={"GresTypes": "gpu,shard"}, node="Gres=shard:8", gres=""
    ),
    Case("shard type without gpu", "without gpu", settings={"GresTypes": "shard"}, node="", gres=""),
    Case("mps", settings={"GresTypes": "gpu,mps"}, node="Gres=gpu:a100:2,mps:200"),
    Case(
        "mps with linear",
        "needs select/cons_tres",
        settings={"GresTypes": "gpu,mps", "SelectType": "select/linear", "SelectTypeParameters": ""},
    ),
]
