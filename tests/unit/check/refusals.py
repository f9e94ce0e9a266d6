"""A case for each check in Slurm's read_config.c, and its nearest neighbour that Slurm takes."""

from tests.unit.check.cases import PARTITION, Case

CGROUPS = {"ProctrackType": "proctrack/cgroup"}
OLD_STYLE = {"SlurmctldHost": "", "ControlMachine": "localhost"}
PREEMPT = "PreemptType=preempt/partition_prio\nPreemptMode="
ACTION = "PowerAction=nap"


def setting(text, error="", says="", **more):
    """A case that adds lines to slurm.conf, and is named after them."""
    return Case(text.replace("\n", " "), error, says=says, extra=text, **more)


def partition(text, error="", says="", **more):
    return Case(f"partition {text}", error, says=says, partition=f"{PARTITION} {text}", **more)


def new_in(release, text, error="", says=""):
    """A line whose key older releases do not know."""
    return setting(text, error, says, known_since=release)


REFUSALS = [
    Case("old-style controller", settings=OLD_STYLE),
    Case("two names", "no ControlAddr", says="multiple host names", settings={**OLD_STYLE, "ControlMachine": "a,b"}),
    setting("BackupAddr=127.0.0.1", "no BackupController", "without BackupController", settings=OLD_STYLE),
    setting("BackupController=localhost", "same host", "Duplicate SlurmctldHost", settings=OLD_STYLE),
    setting("BackupAddr=127.0.0.2"),
    setting("BcastExclude=/lib,usr/lib", "absolute paths", "Invalid path for BcastExclude"),
    setting("CommunicationParameters=DisableIPv4", "without EnableIPv6", "Both IPv4 and IPv6"),
    setting("DebugFlags=ConMgr", "needs Slurm 24.11", "Invalid DebugFlag", until="24.11"),
    setting("DebugFlags=Gres,TimeCray", "24.05 dropped it", "Invalid DebugFlag", since="24.05"),
    setting("DebugFlags=FrontEnd", "25.05 dropped it", "Invalid DebugFlag", since="25.05"),
    setting("EnforcePartLimits=ALL,ANY", "EnforcePartLimits cannot be", "Bad EnforcePartLimits"),
    setting("FirstJobId=0", "above 0", "FirstJobId cannot be zero"),
    setting("FirstJobId=67043329", "above MaxJobId", "FirstJobId > MaxJobId"),
    setting("FirstJobId=501\nMaxJobId=500", "above MaxJobId", "FirstJobId > MaxJobId"),
    setting("FirstJobId=67108864\nMaxJobId=99999999", "above MaxJobId", "FirstJobId > MaxJobId"),
    setting("MaxJobId=0", "MaxJobId is 0", "FirstJobId > MaxJobId"),
    setting("HealthCheckNodeState=START_ONLY,IDLE", "beside another", "cannot be combined", since="26.05"),
    setting("HealthCheckNodeState=CYCLE,REBOOT_ONLY", "beside another", "cannot be combined", since="26.05"),
    setting("JobAcctGatherParams=NoShared,UsePss", "both UsePSS", "mutually exclusive"),
    setting("LaunchParameters=enable_nss_slurm,disable_send_gids", "both enable_nss_slurm", "mutually exclusive"),
    setting("MaxDBDMsgs=9999", "below 10000", "needs to be greater"),
    setting("MaxJobCount=0", "above 0", "No jobs permitted"),
    setting("MaxStepCount=0", "above 0", "No steps permitted"),
    setting("MaxNodeCount=65537", "above 65536", "higher than the maximum", since="24.11"),
    setting("MaxNodeCount=1\nNodeName=n2", "below the number of nodes", "past MaxNodeCount"),
    setting("MaxNodeCount=1"),
    setting("MaxNodeCount=0", "allows no node", "past MaxNodeCount", since="23.02"),
    setting("MCSParameters=enforced", "no MCSPlugin", "used and no MCSPlugin"),
    setting("MCSPlugin=mcs/group", "needs MCSParameters", "and no MCSParameters"),
    setting("PluginDir=/tmp\nAccountingStorageType=accounting_storage/mysql", "not a plugin", "only permitted in"),
    setting("AccountingStorageEnforce=limit", "Did you mean limits", "AccountingStorageEnforce invalid"),
    setting("PreemptExemptTime=5m", "PreemptExemptTime cannot be", "PreemptExemptTime=5m invalid"),
    setting(f"{PREEMPT}CANCEL,REQUEUE", "Keep one of", "invalid"),
    setting(f"{PREEMPT}SUSPEND,GANG,WITHIN", "neither WITHIN", "invalid"),
    setting(f"{PREEMPT}ON", "needs GANG", "requires GANG"),
    setting(f"{PREEMPT}WITHIN", "PreemptMode is off", "incompatible"),
    setting(f"{PREEMPT}REQUEUE,PRIORITY", "needs Slurm 25.05", "invalid", until="25.05"),
    setting("PreemptMode=WITHIN", "no PreemptType", "incompatible"),
    setting("PriorityCalcPeriod=0", "minutes above 0", "for PriorityCalcPeriod"),
    setting("PriorityCalcPeriod=INFINITE", "minutes above 0", "for PriorityCalcPeriod"),
    setting("PriorityDecayHalfLife=0-0", "no PriorityUsageResetPeriod", "You have to either"),
    setting("PriorityDecayHalfLife=-7", "PriorityDecayHalfLife cannot be", "for PriorityDecayHalfLife"),
    setting("PriorityUsageResetPeriod=DAILY,WEEKLY", "cannot be", "for PriorityUsageResetPeriod"),
    setting("PrologFlags=RunInJob", "needs Slurm 24.05", "Invalid PrologFlag", until="24.05"),
    setting("JobContainerType=namespace/linux", "needs PrologFlags=Contain", "is required", since="25.11", only=True),
    new_in("25.11", "NamespaceType=namespace/tmpfs", "needs PrologFlags=Contain", "is required"),
    new_in("25.11", "NamespaceType=none\nJobContainerType=job_container/tmpfs"),
    setting("PropagatePrioProcess=3", "above 2", "Bad PropagatePrioProcess"),
    setting("PropagateResourceLimitsExcept=memlock", "in capitals", "Bad rlimit name"),
    setting("PropagateResourceLimits=ALL,CORE", "ALL or NONE alone", "Bad rlimit name"),
    setting("PropagateResourceLimits=none", "in capitals", "Bad rlimit name"),
    setting("ReconfigFlags=KeepPartInf", warning="Did you mean KeepPartInfo"),
    setting("SchedulerParameters=defer,max_script_size=536870913", "above 512 MiB", "cannot exceed"),
    setting("SchedulerParameters=max_submit_line_size=2097153", "above 2 MiB", "cannot exceed", since="23.11"),
    setting("SelectTypeParameters=CR_ONE_TASK_PER_CORE,CR_CPU", "does not go with CR_CPU", "not compatible"),
    setting("SelectTypeParameters=CR_Core,OTHER_CONS_TRES", "no option", "Bad SelectTypeParameter", since="24.05"),
    setting("SelectTypeParameters=CR_Socket,CR_ALLOCATE_FULL_SOCKET", "no option", "Bad SelectType", since="23.02"),
    setting("SlurmctldPort=6817-6817", "rising range", "Invalid SlurmctldPort"),
    setting("SlurmctldParameters=enable_stepmgr", "needs PrologFlags=Contain", "STEP_MGR", since="24.05"),
    setting("SlurmSchedLogLevel=1", "no SlurmSchedLogFile", "requires SlurmSchedLogFile"),
    setting("SuspendTime=-2", "SuspendTime cannot be", "for SuspendTime", since="23.02"),
    setting("TaskPluginParam=Cores,Threads", "more than one of", "Bad TaskPluginParam"),
    setting("TaskPluginParam=Autobind=Cores,Autobind=Cores", "Autobind more than once", "already set"),
    setting("TaskPluginParam=OOMKillStep", "OOMKillStep", "TaskPluginParam"),
    setting("TaskPluginParam=SlurmdSpecOverride", "SlurmdSpecOverride", "TaskPluginParam"),
    setting("TaskPlugin=cgroup\nTaskPluginParam=OOMKillStep", "needs Slurm 24.11", "Bad TaskPlugin", until="24.11"),
    setting("TaskPlugin=cgroup\nTaskPluginParam=SlurmdSpecOverride", "needs Slurm 25.05", "Bad Task", until="25.05"),
    setting("TaskPlugin=cgroup\nTaskPluginParam=SlurmdOffSpec,SlurmdSpecOverride", "SlurmdSpecOverride", "TaskPlugin"),
    setting(
        "TaskPlugin=cray_aries\nTaskPluginParam=SlurmdOffSpec", "cray_aries", "cray_aries", until="24.05", only=True
    ),
    Case(
        "SlurmdSpecOverride with linear",
        "SlurmdSpecOverride",
        says="TaskPluginParam",
        settings={"SelectType": "select/linear", "SelectTypeParameters": ""},
        extra="TaskPlugin=cgroup\nTaskPluginParam=SlurmdSpecOverride",
    ),
    setting("AccountingStorageTRES=gres/", "no kind of TRES", "fatal"),
    Case(
        "each setting at its limit",
        settings=CGROUPS,
        extra="""
BcastExclude=NONE
CommunicationParameters = keepalivetime=30,EnableIPv6
FirstJobId=67043328
HealthCheckNodeState=START_ONLY
JobAcctGatherParams=UsePSS
LaunchParameters=enable_nss_slurm
MaxDBDMsgs=10000
MCSPlugin=mcs/user
MCSParameters=enforced
PreemptExemptTime=-5
PreemptMode=GANG
PriorityCalcPeriod=0:01
PriorityDecayHalfLife=0
PriorityMaxAge=24855-
PriorityUsageResetPeriod=NONE
PrologFlags=X11
PropagatePrioProcess=2
PropagateResourceLimits=ignored
PropagateResourceLimitsExcept="RLIMIT_MEMLOCK, CORE"
SchedulerParameters= max_script_size=536870912,max_submit_line_size=2097152
SelectTypeParameters=CR_Core,CR_ONE_TASK_PER_CORE
SlurmctldParameters=enable_stepmgr
SlurmctldPort=6816-6817
SlurmSchedLogLevel=1
SlurmSchedLogFile=/var/log/slurm/sched.log
SuspendTime=NONE
TaskPluginParam=Cores,Autobind=Threads,Verbose
""",
    ),
    # Lines that describe a thing
    partition("MaxTime=36500-0", "24,855 days", "for MaxTime"),
    partition("DefaultTime=-5", "DefaultTime cannot be", "for DefaultTime"),
    partition("SelectTypeParameters=CR_CPU", "CR_Socket_Memory", "for SelectTypeParameters"),
    partition("SuspendTime=4294967296", "SuspendTime cannot be", "for SuspendTime"),
    partition("PreemptMode=CANCEL,REQUEUE", "PreemptMode cannot be", "for PreemptMode", until="24.11"),
    partition("PreemptMode=KILL", warning="every mode", since="24.11", only=True),
    partition("Exclusive=YES", "NODE, USER", "for Exclusive", known_since="26.05"),
    partition("Exclusive=user", known_since="26.05"),
    setting("PartitionName=DEFAULT SelectTypeParameters=CR_CPU SuspendTime=-2\nPartitionName=other"),
    new_in("26.05", "NodeName=n2 SuspendTime=-2", "SuspendTime cannot be", "is invalid"),
    new_in("26.05", f'{ACTION} Location=slurmctld Program="/bin/true now"'),
    new_in("26.05", f"{ACTION} Program=/bin/true", "which daemon", "requires Location"),
    new_in("26.05", f"{ACTION} Location=node Program=/bin/true", "which daemon", "Invalid Location"),
    new_in("26.05", f"{ACTION} Location=slurmd", "no Program", "requires Program"),
    new_in("26.05", f"{ACTION} Location=slurmctld Program=true", "absolute path", "not absolute"),
    Case(
        "no node",
        "No node is defined",
        says="no nodes configured",
        until="23.02",
        gres="",
        others={"slurm.conf": "ClusterName=c\nSlurmctldHost=ctl\nProctrackType=proctrack/pgid\nPartitionName=p\n"},
    ),
    # Syntax
    new_in("25.05", "NodeName=n2 Topology= CoreSpecCount=4", "takes the next pair", "Invalid node topology"),
    setting("NodeName=n2 Feature= Weight=4", "Weight is lost", silent=True),
    setting("SlurmdLogFile= KillWait=3", "KillWait is lost", silent=True),
    partition("TRESBillingWeights = CPU=1"),
    Case("no-break space after a list", "U+00A0 (no-break space)", partition="PartitionName=main Nodes=n1\u00a0"),
    setting(
        "NodeName=n2\u200b NodeAddr=127.0.0.1\nPartitionName=other Nodes=n2",
        "U+200B (zero width space)",
        "Invalid node names",
    ),
    Case("no-break space in quotes and comments", extra='NodeName=n2 Reason="bad\u00a0fan" # a\u00a0b'),
]
