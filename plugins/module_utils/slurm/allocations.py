"""Which GPUs of which nodes each job has, from `scontrol --details --oneliner show job`. Pure."""

from __future__ import annotations

import re
from collections import Counter

from ..common.errors import GpuyardError
from . import hostlist

_PLACE = re.compile(r" Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*)")


def by_job(text: str) -> dict[str, str]:
    """A name or comment can imitate these lines. What is said twice of a job is therefore not believed."""
    lines = re.findall(r"^JobId=([0-9]+) (.*)", text, re.MULTILINE)
    seen = Counter(job for job, _ in lines)
    return {
        job: line.partition(" JOB_GRES=")[2].partition(" MinCPUsNode=")[0]
        for job, line in lines
        if seen[job] == 1 and line.count(" JOB_GRES=") == 1
    }


def by_node(allocation: str, nodes: str) -> dict[str, str]:
    """Return the GRES that one job has on each of `nodes`."""
    try:
        places = {node: gres for names, gres in _PLACE.findall(allocation) for node in hostlist.expand(names)}
        # An ending job has let go of some nodes already.
        own = {node: places[node] for node in hostlist.expand(nodes)}
    except (GpuyardError, KeyError):
        return {}
    return own if any(own.values()) else {}
