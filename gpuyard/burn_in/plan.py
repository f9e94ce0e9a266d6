"""What a burn-in set out to test. Its run keeps this as a label, so that a later command can judge it alike."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import Node
from gpuyard.core.records import Record

KIND = "burn-in"
_FORMAT = 1


@dataclass(frozen=True)
class Plan:
    duration_s: int
    # All that have to pass, whether or not they get a job.
    nodes: list[Node]
    # gpuyard_expect, by node.
    expect: Mapping[str, Mapping[str, int | None]]
    notes: list[str]
    # Whether the nodes are a scheduler's, and not one machine.
    on_slurm: bool

    @property
    def with_jobs(self) -> list[Node]:
        """Return the nodes that get a job. One machine always does, since the job also finds cards without a driver."""
        return [node for node in self.nodes if node.available and (node.gpus or not self.on_slurm)]

    def as_labels(self) -> dict[str, str]:
        return {KIND: json.dumps({"format": _FORMAT, **asdict(self)})}

    @classmethod
    def of(cls, record: Record) -> "Plan":
        if record.run.kind != KIND:
            raise GpuyardError(f"Run {record.id} is no burn-in. See: gpuyard list --kind {KIND}")
        try:
            stored = versioned.loads(record.run.labels[KIND], _FORMAT, f"Run {record.id}")
            return cls(**{**stored, "nodes": [Node(**node) for node in stored["nodes"]]})
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise GpuyardError(f"The record of run {record.id} is damaged ({error!r}).") from None
