"""Find what would go wrong if a given Slurm release were handed a set of configuration files."""

from collections.abc import Mapping

from ....module_utils.slurm.config import Config, load
from ....module_utils.slurm.release import Release
from .choices import check_choices
from .fencing import check_fencing
from .gres import check_gres
from .keys import check_keys
from .nodes import check_nodes
from .partitions import check_partitions
from .plugins import check_plugins
from .refusals import check_refusals
from .report import Finding, Report
from .settings import check_settings
from .topology import check_topology

__all__ = ["Finding", "check", "check_config"]

_NEED_SLURM_CONF = (
    check_settings,
    check_choices,
    check_refusals,
    check_plugins,
    check_nodes,
    check_partitions,
    check_fencing,
)


def check(files: Mapping[str, str], release: Release) -> list[Finding]:
    """Return the findings in order of file and line. `files` is what `read_folder` gives."""
    return check_config(load(files), release)


def check_config(config: Config, release: Release) -> list[Finding]:
    """The same as `check`, for files that are already loaded."""
    report = Report(config, release)
    for fault in config.faults:
        report.error((fault.file, fault.line), fault.message, fault.fix)
    check_keys(report)
    check_gres(report)
    check_topology(report)
    if "slurm.conf" in config.files:
        for rule in _NEED_SLURM_CONF:
            rule(report)
    else:
        report.warning(
            ("slurm.conf", None),
            "There is no slurm.conf, so the other files were not compared with the nodes and settings in it.",
            "Put slurm.conf beside them and check again.",
        )
    return report.findings()
