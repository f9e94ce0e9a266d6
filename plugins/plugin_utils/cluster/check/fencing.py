"""Do slurm.conf and cgroup.conf together keep a job away from the GPUs that it was not given?"""

from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import shorten
from .report import REFUSES, Report
from .values import boolean

_UNFENCED = "so every job can open every GPU of its node."
_ADD_TASK_PLUGIN = "Write TaskPlugin=task/cgroup,task/affinity in slurm.conf."


def check_fencing(report: Report) -> None:
    config = report.config
    task_cgroup = any(item.removeprefix("task/") == "cgroup" for item in report.items("taskplugin"))
    constrained = boolean(config.cgroup.get("constraindevices", "no"))
    _check_cgroup_plugin(report, task_cgroup)
    memory = any(boolean(config.cgroup.get(key, "no")) for key in ("constrainramspace", "constrainswapspace"))
    if task_cgroup and memory and "overmemorykill" in config.settings.get("jobacctgatherparams", "").lower():
        message = "OverMemoryKill and cgroup.conf both enforce memory limits. slurmctld refuses to start."
        report.error(report.at("jobacctgatherparams"), message, "Remove OverMemoryKill.")
    if not report.has_gpus or not config.complete:
        return
    if not task_cgroup and constrained:
        message = f"cgroup.conf has ConstrainDevices=yes, but TaskPlugin lacks task/cgroup, {_UNFENCED}"
        report.error(report.at("taskplugin"), message, _ADD_TASK_PLUGIN)
    elif not task_cgroup:
        report.warning(report.at("taskplugin"), f"TaskPlugin lacks task/cgroup, {_UNFENCED}", _ADD_TASK_PLUGIN)
    if constrained is False:
        cause = "ConstrainDevices is off" if "cgroup.conf" in config.files else "There is no cgroup.conf"
        where = report.at("constraindevices", "cgroup.conf")
        report.warning(where, f"{cause}, {_UNFENCED}", "Write ConstrainDevices=yes in cgroup.conf.")


def _check_cgroup_plugin(report: Report, task_cgroup: bool) -> None:
    plugin = report.config.cgroup.get("cgroupplugin", "autodetect")
    where = report.at("cgroupplugin", "cgroup.conf")
    settings = report.config.settings
    if plugin == "disabled" and report.release >= Release(24, 5):
        others = settings.get("proctracktype", "cgroup") + settings.get("jobacctgathertype", "")
        if task_cgroup or "cgroup" in others:
            report.error(
                where,
                "CgroupPlugin is disabled, but slurm.conf uses a cgroup plugin. slurmd refuses to start.",
                "Remove this line, or take cgroup out of TaskPlugin, ProctrackType and JobAcctGatherType.",
            )
    elif plugin not in ("autodetect", "cgroup/v1", "cgroup/v2"):
        message = f'Slurm {report.release} has no CgroupPlugin "{shorten(plugin)}". {REFUSES}'
        report.error(where, message, "Write autodetect or cgroup/v2.")
    elif plugin == "cgroup/v1" and report.release >= Release(25, 5):
        fix = "Boot the nodes with cgroup v2, and write CgroupPlugin=autodetect."
        report.warning(where, "cgroup/v1 is deprecated from Slurm 25.05.", fix)
