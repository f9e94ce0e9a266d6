"""The settings of slurm.conf whose values come from a fixed list, and the releases that know each value."""

from typing import NamedTuple

from ....module_utils.slurm.release import OLDEST, Release
from ....module_utils.slurm.syntax import shorten
from .known_keys import KEYS
from .report import REFUSES, Report, nearest

NEVER = Release(99, 0)


class Word(NamedTuple):
    name: str
    since: Release
    # The first release that no longer knows it.
    until: Release


def words(names: str, since: Release = OLDEST, until: Release = NEVER) -> dict[str, Word]:
    return {name.lower(): Word(name, since, until) for name in names.split()}


_CHOICES = {
    "accountingstorageenforce": words("associations limits safe wckeys qos nojobs nosteps all 1 2"),
    "debugflags": {
        **words(
            """
            Accrue Agent Backfill BackfillMap BurstBuffer cgroup CPU_Bind CpuFrequency Data DB_Archive DB_Assoc
            DB_Event DB_Job DB_QOS DB_Query DB_Reservation DB_Resource DB_Step DB_TRES DB_Usage DB_WCKey Dependency
            Elasticsearch Energy Federation Gang Gres Hetjob Interconnect JAG JobAccountGather JobContainer License MPI
            Net NetRaw Network NetworkRaw NO_CONF_HASH NodeFeatures Power PowerSave Priority Profile Protocol
            Reservation Route Script SelectType Steps Switch Task TraceJobs Trigger Triggers WorkQ WorkQueue
            """
        ),
        **words("ExtSensors TimeCray", until=Release(24, 5)),
        **words("FrontEnd", until=Release(25, 5)),
        **words("JobComp", Release(23, 2)),
        **words("GLOB_SILENCE Sack", Release(23, 11)),
        **words("AuditRPCs DBD_Agent TLS", Release(24, 5)),
        **words("ConMgr", Release(24, 11)),
        **words("AuditTLS", Release(25, 5)),
        **words("Metrics Namespace", Release(25, 11)),
        **words("Thread Threads", Release(26, 5)),
    },
    "enforcepartlimits": words("ALL ANY NO YES UP DOWN TRUE FALSE 1 0"),
    "preemptmode": {**words("OFF CANCEL REQUEUE SUSPEND GANG WITHIN ON CLUSTER"), **words("PRIORITY", Release(25, 5))},
    "priorityusageresetperiod": words("NONE NOW DAILY WEEKLY MONTHLY QUARTERLY YEARLY"),
    "prologflags": {
        **words("Alloc Contain DeferBatch NoHold Serial X11"),
        **words("ForceRequeueOnFail", Release(23, 2)),
        **words("RunInJob", Release(24, 5)),
    },
    "reconfigflags": {
        **words("KeepPartInfo KeepPartState"),
        **words("KeepPowerSaveSettings", Release(23, 2)),
        **words("KeepNodeStateFuture", Release(24, 11), Release(25, 5)),
    },
    "taskpluginparam": {
        **words("None Cores Sockets Threads Verbose SlurmdOffSpec"),
        **words("Autobind=None Autobind=Cores Autobind=Sockets Autobind=Threads"),
        **words("OOMKillStep", Release(24, 11)),
        **words("SlurmdSpecOverride", Release(25, 5)),
    },
}
_NOT_LISTS = ("enforcepartlimits", "priorityusageresetperiod")
# These may stand beside the one mode of a PreemptMode.
PREEMPT_OPTIONS = ("gang", "within", "priority")


def check_choices(report: Report) -> None:
    settings = report.config.settings
    for key in filter(settings.__contains__, _CHOICES):
        for item in [settings[key]] if key in _NOT_LISTS else report.items(key):
            if fix := _fix_for(key, item, report.release):
                problem = f'{KEYS["slurm.conf"][key].name} cannot be "{shorten(item)}".'
                if key == "reconfigflags":
                    # Slurm means to refuse it, but tests for the wrong error value and takes that value as the flags.
                    report.warning(report.at(key), f"{problem} Slurm logs that and starts with other flags.", fix)
                else:
                    report.error(report.at(key), f"{problem} {REFUSES}", fix)
    mode = settings.get("preemptmode", "")
    if _is_contradictory(mode):
        report.error(
            report.at("preemptmode"),
            f'PreemptMode cannot be "{shorten(mode)}". {REFUSES}',
            "Keep one of OFF, CANCEL, REQUEUE and SUSPEND. GANG goes with neither WITHIN nor PRIORITY.",
        )


def is_preempt_mode(text: str, release: Release) -> bool:
    return not (_is_contradictory(text) or any(_fix_for("preemptmode", item, release) for item in _parts(text)))


def _is_contradictory(preempt_mode: str) -> bool:
    given = _parts(preempt_mode)
    modes = [item for item in given if item in _CHOICES["preemptmode"] and item not in PREEMPT_OPTIONS]
    return len(modes) > 1 or ("gang" in given and ("within" in given or "priority" in given))


def _parts(text: str) -> list[str]:
    return [item for item in text.lower().split(",") if item]


def _fix_for(key: str, item: str, release: Release) -> str | None:
    """Say what to do, unless the release knows this value."""
    word = _CHOICES[key].get(item.lower())
    if word is None:
        known = [each.name for each in _CHOICES[key].values() if each.since <= release < each.until]
        close = nearest(item, known)
        return f"Did you mean {close}?" if close else f"Choose from {', '.join(known)}."
    if release < word.since:
        return f"Remove it: it needs Slurm {word.since} or later."
    return f"Remove it: Slurm {word.until} dropped it." if release >= word.until else None
