"""Run Slurm's commands on the login node, for one of the clusters behind it."""

import os
import re
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core import shell
from gpuyard.core.run import Target
from gpuyard.frozen import frozen
from gpuyard.target.transports import Transport
from gpuyard.target.work_folder import checked

# As sbatch ranks them.
_VARIABLES = ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")


def preamble(cluster: str | None) -> str:
    """Shell text after which Slurm's commands are on PATH, and talk to that cluster or else to the login node's own."""
    return f"_cluster={shell.word(cluster or '')}\n" + shell.fragments_beside(__file__)("commands.sh")


@frozen
class Commands:
    transport: Transport
    cluster: str | None

    def run(self, script: str, purpose: str) -> str:
        result = self.transport.execute(preamble(self.cluster) + script)
        return checked(result, purpose).decode(errors="replace")


def with_cluster(target: Target, login_node: Transport | None) -> Target:
    """Fill in the cluster that the login node's environment names, so that a run is found later from any shell.

    Without `login_node`, another machine is not asked.
    """
    name, source = target.cluster, "--clusters"
    if not name:
        source = " or ".join(_VARIABLES)
        if not target.host:
            name = next(filter(None, map(os.environ.get, _VARIABLES)), None)
        elif login_node:
            result = login_node.execute('printf %s "${{{}:-${{{}:-}}}}"'.format(*_VARIABLES))
            if result.code != 0:
                raise GpuyardError(f"Could not reach {target.host}: {result.complaint}")
            name = result.text
    if name and (name.lower() == "all" or not re.fullmatch(r"[\w.-]+", name, re.ASCII)):
        raise GpuyardError(
            f"{source} is {name!r}, but a run goes to one cluster. Give --clusters one of: sacctmgr list clusters"
        )
    return replace(target, cluster=name or None)
