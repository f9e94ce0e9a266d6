"""How soon a fatal Xid drains its node, and what the prolog's check adds to a job's start, on a node with 8 GPUs."""

import json
import shlex
import statistics
from datetime import UTC, datetime

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.lab.cluster import USER, Lab
from gpuyard.lab.description import Description, Gpus, Node
from gpuyard.lab.node_files import HARDWARE_ROOT

from .lab import NAME, provisioned_lab
from .playbook import run_playbook
from .results import Row, verdict

_HEAD, _NODE = "controller", "compute-03"
_RUNS = 9
_NOW = "date +%s.%N"
_STATE = f"sinfo --noheader --nodes={_NODE} --format=%T"
_IDLE = f'until [ "$({_STATE})" = idle ]; do sleep 0.1; done'
_XID = f"""
{_NOW}; echo 'NVRM: Xid (PCI:0000:18:00): 48, pid=1, DBE' >> {HARDWARE_ROOT}/kernel.log
until {_STATE} | grep -q drain; do sleep 0.02; done; {_NOW}
"""


def measure(tiny: bool) -> list[Row]:
    runs = range(1 if tiny else _RUNS)
    nodes = (Node(name=_HEAD, groups=("slurm_controller",)), Node(name=_NODE, gpus=(Gpus(model="h100", count=8),)))
    with provisioned_lab(Description(name=NAME, nodes=nodes)) as lab:
        starts = []
        for options in (["-e", json.dumps({"slurm_health_check_interval": 0, "gpuyard_confirm": True})], []):
            run_playbook(lab.inventory / "hosts.yml", "site.yml", options=options)
            starts.append({start: statistics.median(start(lab) for _ in runs) for start in (_sbatch, _srun)})
        drains = [_drain(lab) for _ in runs]
    without, checked = starts
    drain = f"{statistics.median(drains):.2f} s ({min(drains):.2f} to {max(drains):.2f})"
    rows = [Row("From a fatal Xid to the drain", drain, "under 5 s", verdict(max(drains) < 5))]
    for start, name in ((_sbatch, "sbatch"), (_srun, "srun")):
        added = checked[start] - without[start]
        measured = f"{added:.2f} s ({checked[start]:.2f} - {without[start]:.2f})"
        rows.append(Row(f"What the check adds to a job's start, {name}", measured, "under 1 s", verdict(added < 1)))
    return rows


def _all_gpus(lab: Lab) -> str:
    return f"--nodelist={_NODE} --gres=gpu:{len(lab.machine(_NODE).cards)}"


def _sbatch(lab: Lab) -> float:
    """From the allocation to the script's first line, which leaves out the wait for the scheduler's next round."""
    job = _sh(lab, _HEAD, f"{_IDLE}; sbatch --parsable {_all_gpus(lab)} --output=start --wrap '{_NOW} > started'", USER)
    started = _sh(lab, _HEAD, "until [ -s started ]; do sleep 0.1; done; cat started; rm started", USER)
    line = _sh(lab, _HEAD, f"grep -E 'Allocate JobId={job} |Started JobId={job} ' /var/log/slurm/slurmctld.log")
    return float(started) - datetime.fromisoformat(line[1 : line.index("]")]).replace(tzinfo=UTC).timestamp()


def _srun(lab: Lab) -> float:
    called, started = _sh(lab, _HEAD, f"{_IDLE}; {_NOW}; srun {_all_gpus(lab)} {_NOW}", USER).split()
    return float(started) - float(called)


def _drain(lab: Lab) -> float:
    _sh(lab, _NODE, _IDLE)
    logged, drained = _sh(lab, _NODE, _XID).split()
    mend = f": > {HARDWARE_ROOT}/kernel.log; /usr/local/libexec/gpuyard-health"
    # The watch goes on to a whole health check, which may still see the line.
    _sh(lab, _NODE, f"sleep 2; {mend}")
    return float(drained) - float(logged)


def _sh(lab: Lab, node: str, command: str, user: str = "root") -> str:
    outcome = lab.run(node, f"timeout 120 sh -c {shlex.quote(command)}", user)
    if not outcome.ok:
        raise GpuyardError(f"{node}: `{command.strip()}` failed: {outcome.complaint}")
    return outcome.stdout.strip()
