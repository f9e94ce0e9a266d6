"""A queued job that named no time limit gets its partition's DefaultTime as it starts, however new that is."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...common.errors import GpuyardError
from ...common.process import output_of, run
from ...slurm import squeue


def keep_queued_limits(env: Mapping[str, str]) -> list[str]:
    """Write down the limit that such jobs were promised, and return their ids."""
    partitions = output_of(["scontrol", "--all", "--oneliner", "show", "partition"], env=env)
    limits = at_risk(partitions, squeue.read(["JobID", "ArrayJobID", "State", "Partition", "TimeLimit"], env=env))
    for job, limit in limits.items():
        outcome = run(["scontrol", "update", f"JobId={job}", f"TimeLimit={limit}"], env=env)
        if not outcome.ok and not re.search("finished|Invalid job id", outcome.complaint):
            raise GpuyardError(f"default_time would cut job {job} short, whose limit was not set: {outcome.complaint}")
    return list(limits)


def at_risk(partitions: str, jobs: list[squeue.Row]) -> dict[str, str]:
    """squeue shows the partition's MaxTime for a job with no limit of its own."""
    longest = dict(re.findall(r"^PartitionName=(\S+) .* DefaultTime=NONE .* MaxTime=(\S+)", partitions, re.MULTILINE))
    limits = {
        job: limit
        for job, _, state, names, limit in jobs
        if state == "PENDING" and limit in map(longest.get, names.split(","))
    }
    for job, array, _, _, limit in jobs:
        # An array's own id stands for all its tasks.
        if limits.get(array, limit) != limit:
            raise GpuyardError(
                f"default_time would cut the queued tasks of array {array} short, and task {job} has a limit of its "
                "own. Set default_time once one or the other has left the queue."
            )
    return limits
