"""Whether a cluster's MpiDefault is PMIx, without which Open MPI 5 runs each task as a program of its own. Pure."""

from collections.abc import Iterator

from ...module_utils.slurm.config import Config
from .settings import ClusterSettings
from .situation import Situation

KEY, PMIX = "MpiDefault", "pmix"


def defaults_to_pmix(situation: Situation, current: Config | None) -> bool:
    """Return whether PMIx is the default: once it loads on every host, and from then on, as scripts rely on it."""
    if current and current.settings.get(KEY.lower()) == PMIX:
        return True
    members, surveys = situation.inventory.members, situation.surveys
    hosts = members["controller"] | members["compute"] | members["login"]
    return all(host in surveys and surveys[host].pmix for host in hosts)


def pmix_faults(situation: Situation, settings: ClusterSettings, new: Config) -> Iterator[tuple[str, str]]:
    """Yield each host on which our default would fail every srun, with what to do."""
    if new.settings.get(KEY.lower()) != PMIX or KEY.lower() in map(str.lower, settings.conf_extra):
        return
    members = situation.inventory.members
    for host in sorted((members["compute"] | members["login"]) & situation.surveys.keys()):
        if situation.surveys[host].pmix is False:
            yield (
                host,
                f"Slurm cannot load PMIx, which is the cluster's {KEY}, so every srun would fail. Install the PMIx "
                f"library that Slurm was built with (on Debian 12, libpmix-dev), or set {KEY} in slurm_conf_extra.",
            )
