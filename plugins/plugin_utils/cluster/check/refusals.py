"""The limits on slurm.conf's settings, and the combinations of them, on which Slurm stops.

Each row is one check that Slurm makes as it reads the file, most of them in src/common/read_config.c.
"""

from collections.abc import Callable
from typing import NamedTuple

from ....module_utils.slurm.release import OLDEST, Release
from .choices import NEVER, PREEMPT_OPTIONS
from .report import REFUSES, Report
from .values import integer, leading_number, seconds

_DEFAULT_MAX_JOB_ID = 0x03FF0000
_HIGHEST_JOB_ID = 0x03FFFFFF
_MIB = 1024 * 1024


class Settings:
    """slurm.conf's settings in lower case. Slurm searches some for a word, and splits others at the commas."""

    def __init__(self, report: Report) -> None:
        self._given = report.config.settings
        self.select_type = report.select_type
        self.node_count = len(report.config.nodes)

    def __contains__(self, key: str) -> bool:
        return key in self._given

    def __getitem__(self, key: str) -> str:
        return self._given.get(key, "").lower()

    def items(self, key: str) -> list[str]:
        return [item for item in self[key].split(",") if item]

    def count(self, key: str, *items: str) -> int:
        """How many parts of a list are among `items`."""
        return sum(item in items for item in self.items(key))

    def mentions(self, key: str, *words: str) -> bool:
        return all(word in self[key] for word in words)

    def number(self, key: str, default: int) -> int:
        """A value that is no number has a finding of its own, and counts as the default here."""
        number = integer(self[key], 32)
        return default if number is None else number

    def option(self, key: str, name: str) -> int:
        """The number in `Key=name=number`, or 0."""
        return leading_number(self[key].partition(f"{name}=")[2])

    @property
    def contains_jobs(self) -> bool:
        return bool(self.count("prologflags", "contain", "x11", "runinjob"))

    @property
    def has_task_cgroup(self) -> bool:
        return bool(self.count("taskplugin", "cgroup", "task/cgroup")) and "none" not in self["taskplugin"]

    @property
    def preempt_type(self) -> str:
        return self["preempttype"].removeprefix("preempt/") or "none"


class Refusal(NamedTuple):
    # The setting at whose line it is reported. The rule applies only if this is set.
    key: str
    applies: Callable[[Settings], object]
    problem: str
    fix: str
    since: Release = OLDEST
    until: Release = NEVER


def _stands_with_others(settings: Settings, state: str) -> bool:
    states = ("any", "alloc", "cycle", "idle", "mixed", "nondrained_idle", "reboot_only", "start_only")
    given = set(settings.items("healthchecknodestate")).intersection(states)
    return state in given and len(given) > 1


# What is written is wrong, whatever else the files hold.
_WRONG = (
    Refusal(
        "communicationparameters",
        lambda s: (
            s.mentions("communicationparameters", "disableipv4")
            and not s.mentions("communicationparameters", "enableipv6")
        ),
        "CommunicationParameters has DisableIPv4 without EnableIPv6",
        "Add EnableIPv6, or remove DisableIPv4.",
    ),
    Refusal(
        "healthchecknodestate",
        lambda s: _stands_with_others(s, "start_only") or _stands_with_others(s, "reboot_only"),
        "HealthCheckNodeState has START_ONLY or REBOOT_ONLY beside another state",
        "Write it alone.",
        Release(26, 5),
    ),
    Refusal(
        "jobacctgatherparams",
        lambda s: s.mentions("jobacctgatherparams", "usepss", "noshared"),
        "JobAcctGatherParams has both UsePSS and NoShared",
        "Keep one.",
    ),
    Refusal(
        "launchparameters",
        lambda s: s.mentions("launchparameters", "enable_nss_slurm", "disable_send_gids"),
        "LaunchParameters has both enable_nss_slurm and disable_send_gids",
        "Keep one.",
    ),
    Refusal(
        "maxdbdmsgs",
        lambda s: s.number("maxdbdmsgs", 10_000) < 10_000,
        "MaxDBDMsgs is below 10000",
        "Write 10000 or more, or remove it.",
    ),
    Refusal(
        "firstjobid",
        lambda s: s.number("firstjobid", 1) > min(s.number("maxjobid", _DEFAULT_MAX_JOB_ID), _HIGHEST_JOB_ID),
        "FirstJobId is above MaxJobId",
        f"Lower it. MaxJobId is {_DEFAULT_MAX_JOB_ID} by default, and at most {_HIGHEST_JOB_ID}.",
    ),
    Refusal(
        "maxjobid",
        lambda s: s.number("maxjobid", 1) == 0 and "firstjobid" not in s,
        "MaxJobId is 0, below the first job's number",
        "Raise it, or remove it.",
    ),
    Refusal(
        "maxnodecount",
        lambda s: s.number("maxnodecount", 1) > 65536,
        "MaxNodeCount is above 65536",
        "Write 65536 or less.",
        Release(24, 11),
    ),
    Refusal(
        "maxnodecount",
        lambda s: 0 < s.number("maxnodecount", 0) < s.node_count,
        "MaxNodeCount is below the number of nodes",
        "Raise it, or remove it.",
    ),
    Refusal(
        "maxnodecount",
        lambda s: s.number("maxnodecount", 1) == 0 and s.node_count,
        "MaxNodeCount is 0, which allows no node",
        "Remove it.",
        Release(23, 2),
    ),
    Refusal(
        "preemptmode",
        lambda s: s.items("preemptmode") in (["suspend"], ["on"]),
        "PreemptMode=SUSPEND needs GANG",
        "Write SUSPEND,GANG.",
    ),
    Refusal(
        "prologflags",
        lambda s: s.contains_jobs and s.count("prologflags", "nohold"),
        "PrologFlags has NoHold beside Contain or a flag that implies it",
        "Remove NoHold.",
    ),
    Refusal(
        "prologflags",
        lambda s: s.count("prologflags", "x11") and s["proctracktype"] == "proctrack/linuxproc",
        "PrologFlags=X11 does not go with proctrack/linuxproc",
        "Write ProctrackType=proctrack/cgroup.",
    ),
    Refusal(
        "propagateprioprocess",
        lambda s: s.number("propagateprioprocess", 0) > 2,
        "PropagatePrioProcess is above 2",
        "Write 0, 1 or 2.",
    ),
    Refusal(
        "schedulerparameters",
        lambda s: s.option("schedulerparameters", "max_script_size") > 512 * _MIB,
        "max_script_size is above 512 MiB",
        f"Write {512 * _MIB} or less.",
    ),
    Refusal(
        "schedulerparameters",
        lambda s: s.option("schedulerparameters", "max_submit_line_size") > 2 * _MIB,
        "max_submit_line_size is above 2 MiB",
        f"Write {2 * _MIB} or less.",
        Release(23, 11),
    ),
    Refusal(
        "selecttypeparameters",
        lambda s: (
            s.count("selecttypeparameters", "cr_cpu", "cr_cpu_memory")
            and s.count("selecttypeparameters", "cr_one_task_per_core")
        ),
        "CR_ONE_TASK_PER_CORE does not go with CR_CPU or CR_CPU_Memory",
        "Write CR_Core or CR_Core_Memory.",
    ),
    Refusal(
        "taskpluginparam",
        lambda s: s.count("taskpluginparam", "none", "sockets", "cores", "threads") > 1,
        "TaskPluginParam has more than one of None, Sockets, Cores and Threads",
        "Keep one.",
    ),
    Refusal(
        "taskpluginparam",
        lambda s: s["taskpluginparam"].count("autobind=") > 1,
        "TaskPluginParam has Autobind more than once",
        "Keep one.",
    ),
    Refusal(
        "taskpluginparam",
        lambda s: s.mentions("taskpluginparam", "slurmdoffspec") and s.mentions("taskplugin", "cray_aries"),
        "SlurmdOffSpec does not go with task/cray_aries",
        "Remove SlurmdOffSpec.",
        until=Release(24, 5),
    ),
    Refusal(
        "taskpluginparam",
        lambda s: s.mentions("taskpluginparam", "slurmdoffspec", "slurmdspecoverride"),
        "TaskPluginParam has both SlurmdOffSpec and SlurmdSpecOverride",
        "Keep one.",
        Release(25, 5),
    ),
    Refusal(
        "taskpluginparam",
        lambda s: s.mentions("taskpluginparam", "slurmdspecoverride") and s.select_type != "cons_tres",
        "SlurmdSpecOverride needs select/cons_tres",
        "Write SelectType=select/cons_tres.",
        Release(25, 5),
    ),
)

# A setting needs another, which might be in an Include that could not be read.
_LACKING = (
    Refusal(
        "controlmachine",
        lambda s: "slurmctldhost" not in s and "," in s["controlmachine"] and "controladdr" not in s,
        "ControlMachine has several names, but there is no ControlAddr",
        "Add ControlAddr, or write a SlurmctldHost line for each controller.",
    ),
    Refusal(
        "backupaddr",
        lambda s: "slurmctldhost" not in s and "backupcontroller" not in s,
        "BackupAddr is set, but there is no BackupController",
        "Add BackupController, or write a SlurmctldHost line for each controller.",
    ),
    Refusal(
        "backupcontroller",
        lambda s: "slurmctldhost" not in s and s["backupcontroller"] == s["controlmachine"],
        "BackupController is the same host as ControlMachine",
        "Name another host, or remove this line.",
    ),
    Refusal(
        "jobcontainertype",
        lambda s: s.mentions("jobcontainertype", "tmpfs") and not s.contains_jobs,
        "job_container/tmpfs needs PrologFlags=Contain",
        "Add Contain to PrologFlags.",
        until=Release(25, 11),
    ),
    Refusal(
        "jobcontainertype",
        lambda s: "namespacetype" not in s and not s.mentions("jobcontainertype", "none") and not s.contains_jobs,
        "JobContainerType needs PrologFlags=Contain",
        "Add Contain to PrologFlags.",
        Release(25, 11),
    ),
    Refusal(
        "namespacetype",
        lambda s: not s.mentions("namespacetype", "none") and not s.contains_jobs,
        "NamespaceType needs PrologFlags=Contain",
        "Add Contain to PrologFlags.",
        Release(25, 11),
    ),
    Refusal(
        "mcsparameters",
        lambda s: "mcsplugin" not in s,
        "MCSParameters is set, but there is no MCSPlugin",
        "Add MCSPlugin, or remove this line.",
    ),
    Refusal(
        "mcsplugin",
        lambda s: s["mcsplugin"] == "mcs/group" and "mcsparameters" not in s,
        "mcs/group needs MCSParameters",
        "Add MCSParameters with the groups, such as enforced,select:group1|group2.",
    ),
    Refusal(
        "preemptmode",
        lambda s: (
            s.preempt_type == "none"
            and s.count("preemptmode", "cancel", "requeue", "suspend", "on", "within", "priority")
        ),
        "PreemptMode preempts, but there is no PreemptType",
        "Add PreemptType=preempt/partition_prio or preempt/qos.",
    ),
    Refusal(
        "preempttype",
        lambda s: (
            s.preempt_type in ("qos", "partition_prio")
            and set(s.items("preemptmode")) <= {"off", "cluster", *PREEMPT_OPTIONS}
        ),
        "PreemptType is set, but PreemptMode is off",
        "Add PreemptMode=REQUEUE, CANCEL or SUSPEND,GANG.",
    ),
    Refusal(
        "prioritydecayhalflife",
        lambda s: seconds(s["prioritydecayhalflife"]) == 0 and "priorityusageresetperiod" not in s,
        "PriorityDecayHalfLife is 0, but there is no PriorityUsageResetPeriod",
        "Add PriorityUsageResetPeriod, such as MONTHLY or NONE.",
    ),
    Refusal(
        "slurmctldparameters",
        lambda s: s.mentions("slurmctldparameters", "enable_stepmgr") and not s.contains_jobs,
        "enable_stepmgr needs PrologFlags=Contain",
        "Add Contain to PrologFlags.",
        Release(24, 5),
    ),
    Refusal(
        "slurmschedloglevel",
        lambda s: s.number("slurmschedloglevel", 0) and "slurmschedlogfile" not in s,
        "SlurmSchedLogLevel is above 0, but there is no SlurmSchedLogFile",
        "Add SlurmSchedLogFile, or remove this line.",
    ),
    Refusal(
        "taskpluginparam",
        lambda s: s.mentions("taskpluginparam", "oomkillstep") and not s.has_task_cgroup,
        "OOMKillStep needs task/cgroup",
        "Add task/cgroup to TaskPlugin.",
        Release(24, 11),
    ),
    Refusal(
        "taskpluginparam",
        lambda s: s.mentions("taskpluginparam", "slurmdspecoverride") and not s.has_task_cgroup,
        "SlurmdSpecOverride needs task/cgroup",
        "Add task/cgroup to TaskPlugin.",
        Release(25, 5),
    ),
)


def check_refusals(report: Report) -> None:
    settings = Settings(report)
    for rule in (*_WRONG, *_LACKING) if report.config.complete else _WRONG:
        if rule.key in settings and rule.since <= report.release < rule.until and rule.applies(settings):
            report.error(report.at(rule.key), f"{rule.problem}. {REFUSES}", rule.fix)
