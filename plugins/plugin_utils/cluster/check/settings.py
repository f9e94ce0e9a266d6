"""The cluster-wide settings of slurm.conf: what must be there, fixed choices, accounting, and defaults that bite."""

import re

from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import shorten
from .known_keys import KEYS
from .report import REFUSES, Report, Where, nearest
from .values import TIME_FIX, integer, is_time

_TIMES = ("preemptexempttime", "prioritycalcperiod", "prioritydecayhalflife", "prioritymaxage")
# What any supported release takes.
_CHOICES = {
    "accountingstorageenforce": "associations limits safe wckeys qos nojobs nosteps all 1 2",
    "debugflags": """
        Accrue Agent AuditRPCs AuditTLS Backfill BackfillMap BurstBuffer cgroup ConMgr CPU_Bind CpuFrequency Data
        DB_Archive DB_Assoc DB_Event DB_Job DB_QOS DB_Query DB_Reservation DB_Resource DB_Step DB_TRES DB_Usage
        DB_WCKey DBD_Agent Dependency Elasticsearch Energy ExtSensors Federation FrontEnd Gang GLOB_SILENCE Gres
        Hetjob Interconnect JAG JobAccountGather JobComp JobContainer License Metrics MPI Namespace Net NetRaw
        Network NetworkRaw NO_CONF_HASH NodeFeatures Power PowerSave Priority Profile Protocol Reservation Route
        Sack Script SelectType Steps Switch Task thread threads TimeCray TLS TraceJobs Trigger Triggers WorkQ
        WorkQueue
    """,
    "enforcepartlimits": "ALL ANY NO YES UP DOWN TRUE FALSE 1 0",
    "preemptmode": "OFF CANCEL REQUEUE SUSPEND GANG WITHIN PRIORITY ON CLUSTER",
    "priorityusageresetperiod": "NONE NOW DAILY WEEKLY MONTHLY QUARTERLY YEARLY",
    "prologflags": "Alloc Contain DeferBatch NoHold Serial X11 ForceRequeueOnFail RunInJob",
    "reconfigflags": "KeepPartInfo KeepPartState KeepPowerSaveSettings KeepNodeStateFuture",
    "taskpluginparam": """
        None Cores Sockets Threads Verbose OOMKillStep SlurmdOffSpec SlurmdSpecOverride
        Autobind=None Autobind=Cores Autobind=Sockets Autobind=Threads
    """,
}
_PROLOG_FLAGS_SINCE = {"forcerequeueonfail": Release(23, 2), "runinjob": Release(24, 5)}
_LOG_LEVELS = ("quiet", "fatal", "error", "info", "verbose", "debug", "debug2", "debug3", "debug4", "debug5")
_BUILT_IN_TRES = ("cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages")


def check_settings(report: Report) -> None:
    _check_required(report)
    _check_values(report)
    _check_combinations(report)
    _check_accounting(report)
    _check_defaults(report)


def _check_required(report: Report) -> None:
    config, settings = report.config, report.config.settings
    if config.complete and not settings.get("clustername"):
        report.error(report.at("clustername"), f"There is no ClusterName. {REFUSES}", "Add ClusterName=<a name>.")
    if config.complete and "slurmctldhost" not in settings and "controlmachine" not in settings:
        fix = "Add SlurmctldHost=<the controller's short host name>."
        report.error(report.at("slurmctldhost"), f"There is no SlurmctldHost. {REFUSES}", fix)
    hosts = set()
    for line in config.lines["slurm.conf"]:
        if line.key == "slurmctldhost":
            host = line.value.partition("(")[0]
            if not re.fullmatch(r"[^()]*(\([^()]*\))?", line.value):
                message = f'SlurmctldHost cannot be "{shorten(line.value)}". {REFUSES}'
                report.error(line, message, "Write name or name(address), with no space.")
            elif host in hosts:
                report.error(line, f"{shorten(host)} is a SlurmctldHost twice. {REFUSES}", "Remove this line.")
            hosts.add(host)


def _check_values(report: Report) -> None:
    settings = report.config.settings

    def refuse(key: str, value: str, fix: str) -> None:
        report.error(report.at(key), f'{KEYS["slurm.conf"][key].name} cannot be "{shorten(value)}". {REFUSES}', fix)

    for key in _TIMES:
        if key in settings and not is_time(settings[key]):
            refuse(key, settings[key], TIME_FIX)
    for key, choices in _CHOICES.items():
        for item in report.items(key):
            if item.lower() not in choices.lower().split():
                close = nearest(item, choices.split())
                refuse(key, item, f"Did you mean {close}?" if close else f"Choose from {', '.join(choices.split())}.")
    for flag in report.items("prologflags"):
        if report.release < (since := _PROLOG_FLAGS_SINCE.get(flag.lower(), report.release)):
            refuse("prologflags", flag, f"Remove it: it needs Slurm {since} or later.")
    for item in report.items("licenses"):
        if not re.fullmatch(r"[^:;\s]*(:[0-9]*)?(;[^:;\s]*(:[0-9]*)?)*", item):
            refuse("licenses", item, "Write name or name:count.")
    for key in ("slurmctlddebug", "slurmddebug", "slurmctldsyslogdebug", "slurmdsyslogdebug"):
        level = settings.get(key, "info")
        if level.lower() not in _LOG_LEVELS and not level[:1].isdigit():
            refuse(key, level, f"Write one of {', '.join(_LOG_LEVELS)}.")
    for key in ("firstjobid", "maxjobcount", "maxstepcount"):
        if integer(settings.get(key, "1")) == 0:
            refuse(key, settings[key], "Write a number above 0.")
    if not re.fullmatch(r"0*[1-9][0-9]*(-[0-9]+)?", settings.get("slurmctldport", "6817")):
        refuse("slurmctldport", settings["slurmctldport"], "Write a port such as 6817, or a range of ports.")
    if settings.get("fastschedule") == "1":
        report.warning(report.at("fastschedule"), "FastSchedule is obsolete. Slurm logs that and starts.", "Remove it.")
    elif "fastschedule" in settings:
        fix = "Remove it. SlurmdParameters=config_overrides does what FastSchedule=2 did."
        refuse("fastschedule", settings["fastschedule"], fix)


def _check_combinations(report: Report) -> None:
    settings = report.config.settings
    modes = {mode.lower() for mode in report.items("preemptmode")}
    preempts = bool(modes & {"cancel", "requeue", "suspend", "on"})
    plugin = settings.get("preempttype", "none").removeprefix("preempt/")
    if modes == {"suspend"}:
        report.error(report.at("preemptmode"), f"PreemptMode=SUSPEND needs GANG. {REFUSES}", "Write SUSPEND,GANG.")
    elif preempts and plugin == "none":
        fix = "Add PreemptType=preempt/partition_prio or preempt/qos."
        report.error(report.at("preemptmode"), f"PreemptMode preempts, but there is no PreemptType. {REFUSES}", fix)
    elif not preempts and plugin in ("qos", "partition_prio") and modes <= {"off", "cluster", "gang", "within"}:
        fix = "Add PreemptMode=REQUEUE, CANCEL or SUSPEND,GANG."
        report.error(report.at("preempttype"), f"PreemptType is set, but PreemptMode is off. {REFUSES}", fix)

    flags = {flag.lower() for flag in report.items("prologflags")}
    contains = bool(flags & {"contain", "x11", "runinjob"})
    if contains and "nohold" in flags:
        message = f"PrologFlags has NoHold beside Contain or a flag that implies it. {REFUSES}"
        report.error(report.at("prologflags"), message, "Remove NoHold.")
    if contains and settings.get("proctracktype") in ("proctrack/linuxproc", "proctrack/pgid"):
        fatal = "x11" in flags and settings["proctracktype"] == "proctrack/linuxproc"
        report.add(
            "error" if fatal else "warning",
            report.at("prologflags"),
            f"PrologFlags=X11 does not go with proctrack/linuxproc. {REFUSES}"
            if fatal
            else "PrologFlags=Contain lacks proctrack/cgroup, so pam_slurm_adopt cannot put SSH logins into jobs.",
            "Write ProctrackType=proctrack/cgroup.",
        )
    for key in ("jobcontainertype", "namespacetype"):
        if "tmpfs" in settings.get(key, "") and not contains:
            message = f"{shorten(settings[key])} needs PrologFlags=Contain. {REFUSES}"
            report.error(report.at(key), message, "Add Contain to PrologFlags.")
    for include in report.config.includes if report.config.configless else ():
        if "/" in include.value:
            report.warning(
                include,
                'In configless mode Slurm does not send an Include that has a "/". A node without it cannot start.',
                "Put the file beside slurm.conf and include it by its bare name.",
            )


def _check_accounting(report: Report) -> None:
    where = report.at("accountingstoragetres")
    has_database = report.has_database
    tracked = [item.lower() for item in report.items("accountingstoragetres")]
    for tres in tracked:
        if tres in _BUILT_IN_TRES:
            continue
        if not tres.startswith(("gres/", "license/", "bb/", "fs/", "ic/")):
            message = f'"{shorten(tres)}" in AccountingStorageTRES is no kind of TRES. slurmctld refuses to start.'
            report.error(where, message, "Write a GRES as gres/gpu, and a licence as license/<name>.")
        elif not has_database:
            report.error(
                where,
                "AccountingStorageTRES adds resources, which needs slurmdbd. slurmctld refuses to start.",
                "Set AccountingStorageType=accounting_storage/slurmdbd, or remove this line.",
            )
    settings = report.config.settings
    default_priority = "multifactor" if report.release >= Release(23, 11) else "basic"
    if "multifactor" in settings.get("prioritytype", default_priority):
        check_weights(
            report, report.at("priorityweighttres"), "PriorityWeightTRES", settings.get("priorityweighttres", "")
        )
    typed = any(tres.startswith("gres/gpu:") for tres in tracked)
    if has_database and "gres/gpu" not in tracked and (typed or report.has_gpus):
        lost = "jobs that name no GPU type" if typed else "GPU use"
        message = f"AccountingStorageTRES lacks gres/gpu, so accounting and limits miss {lost}."
        report.warning(where, message, "Add gres/gpu to AccountingStorageTRES.")


def check_weights(report: Report, where: Where, key: str, weights: str) -> None:
    """A list such as "CPU=1,GRES/gpu=2" may name only resources that are accounted."""
    tracked = {item.lower() for item in report.items("accountingstoragetres")}
    if "gres/gpu" in tracked:
        tracked |= {"gres/gpumem", "gres/gpuutil"}
    for weight in weights.split(",") if report.config.complete else ():
        tres = weight.partition("=")[0].strip().lower()
        if tres.startswith(("gres/", "license/")) and tres not in tracked:
            report.add(
                "warning" if report.has_database else "error",
                where,
                f"{key} has {shorten(tres)}, which AccountingStorageTRES lacks. slurmctld refuses to "
                f"start{' unless the database already knows it' if report.has_database else ''}.",
                "Add it to AccountingStorageTRES, which needs slurmdbd, or remove the weight.",
            )


def _check_defaults(report: Report) -> None:
    config, settings = report.config, report.config.settings
    if not config.complete:
        return
    if "returntoservice" not in settings:
        report.warning(
            report.at("returntoservice"),
            "ReturnToService is not set, so a node that reboots stays down until someone resumes it.",
            "Add ReturnToService=2, or ReturnToService=0 if that is what you want.",
        )
    if settings.get("healthcheckprogram") and not integer(settings.get("healthcheckinterval", "0")):
        once = re.search(r"START_ONLY|REBOOT_ONLY", settings.get("healthchecknodestate", ""), re.IGNORECASE)
        if not (once and report.release >= Release(25, 11)):
            message = "HealthCheckInterval is 0, its default, so HealthCheckProgram never runs periodically."
            report.warning(report.at("healthcheckprogram"), message, "Add HealthCheckInterval=300.")
