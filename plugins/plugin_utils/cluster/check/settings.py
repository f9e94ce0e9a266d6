"""The cluster-wide settings of slurm.conf: what must be there, values, accounting, and defaults that bite."""

import re

from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import shorten
from .known_keys import KEYS
from .refusals import Settings
from .report import REFUSES, Report, Where
from .values import SUSPEND_FIX, TIME_FIX, integer, is_suspend_time, is_time, seconds

_LOG_LEVELS = ("quiet", "fatal", "error", "info", "verbose", "debug", "debug2", "debug3", "debug4", "debug5")
_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")
_WITHOUT_CGROUPS = ("proctrack/linuxproc", "proctrack/pgid")
_BUILT_IN_TRES = ("cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages")


def check_settings(report: Report) -> None:
    _check_required(report)
    _check_times(report)
    _check_lists(report)
    _check_values(report)
    _check_pitfalls(report)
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


def _refuse(report: Report, key: str, value: str, fix: str) -> None:
    report.error(report.at(key), f'{KEYS["slurm.conf"][key].name} cannot be "{shorten(value)}". {REFUSES}', fix)


def _check_times(report: Report) -> None:
    settings = report.config.settings
    for key in ("prioritydecayhalflife", "prioritymaxage"):
        if not is_time(settings.get(key, "1")):
            _refuse(report, key, settings[key], TIME_FIX)
    if seconds(settings.get("preemptexempttime", "1")) is None:
        _refuse(report, "preemptexempttime", settings["preemptexempttime"], TIME_FIX)
    if (seconds(settings.get("prioritycalcperiod", "1")) or 0) <= 0:
        _refuse(report, "prioritycalcperiod", settings["prioritycalcperiod"], "Write a number of minutes above 0.")
    if report.release >= Release(23, 2) and not is_suspend_time(settings.get("suspendtime", "1")):
        _refuse(report, "suspendtime", settings["suspendtime"], SUSPEND_FIX)


def _check_lists(report: Report) -> None:
    settings = report.config.settings
    for item in report.items("bcastexclude"):
        if not item.startswith("/") and settings["bcastexclude"].lower() != "none":
            _refuse(report, "bcastexclude", item, "Write absolute paths, or none.")
    # Slurm does not look at the second key if the first is set.
    key = "propagateresourcelimits" + "except" * ("propagateresourcelimitsexcept" in settings)
    if settings.get(key, "ALL") not in ("ALL", "NONE"):
        for item in settings[key].replace(",", " ").split():
            if item.removeprefix("RLIMIT_") not in _LIMITS:
                _refuse(
                    report, key, item, f"Write ALL or NONE alone, or some of these, in capitals: {', '.join(_LIMITS)}."
                )
    for item in report.items("licenses"):
        if not re.fullmatch(r"[^:;\s]*(:[0-9]*)?(;[^:;\s]*(:[0-9]*)?)*", item):
            _refuse(report, "licenses", item, "Write name or name:count.")


def _check_values(report: Report) -> None:
    settings = report.config.settings
    for key in ("slurmctlddebug", "slurmddebug", "slurmctldsyslogdebug", "slurmdsyslogdebug"):
        level = settings.get(key, "info")
        if level.lower() not in _LOG_LEVELS and not level[:1].isdigit():
            _refuse(report, key, level, f"Write one of {', '.join(_LOG_LEVELS)}.")
    for key in ("firstjobid", "maxjobcount", "maxstepcount"):
        if integer(settings.get(key, "1")) == 0:
            _refuse(report, key, settings[key], "Write a number above 0.")
    ports = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", settings.get("slurmctldport", "6817"))
    if not ports or not int(ports[1]) or (ports[2] and int(ports[2]) <= int(ports[1])):
        _refuse(
            report, "slurmctldport", settings["slurmctldport"], "Write a port such as 6817, or a rising range of ports."
        )
    if settings.get("fastschedule") == "1":
        report.warning(report.at("fastschedule"), "FastSchedule is obsolete. Slurm logs that and starts.", "Remove it.")
    elif "fastschedule" in settings:
        fix = "Remove it. SlurmdParameters=config_overrides does what FastSchedule=2 did."
        _refuse(report, "fastschedule", settings["fastschedule"], fix)


def _check_pitfalls(report: Report) -> None:
    if Settings(report).contains_jobs and report.config.settings.get("proctracktype") in _WITHOUT_CGROUPS:
        message = "PrologFlags=Contain lacks proctrack/cgroup, so pam_slurm_adopt cannot put SSH logins into jobs."
        report.warning(report.at("prologflags"), message, "Write ProctrackType=proctrack/cgroup.")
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
        if not re.match(r"(gres|license|bb|fs|ic)/.", tres):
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
