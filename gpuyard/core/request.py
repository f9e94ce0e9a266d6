"""What a backend renders a Run into, and then submits."""

from collections.abc import Mapping, Sequence
from dataclasses import field

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.frozen import frozen


class NotAnswered(GpuyardError):
    """The request may or may not have been carried out."""


@frozen
class Request:
    """Exactly what is submitted, and what a dry run prints."""

    # By their path in the work folder.
    files: Mapping[str, str]
    # Shell text, run in that folder. Without any, the files are manifests that the backend sends itself.
    script: str
    assumptions: Sequence[str] = ()
    # The variables that belong in each of these further files, whose values only a real submission reads.
    secrets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # What the backend cannot honour: the job's name, a field of Job such as "placement.tolerations", and a sentence.
    warnings: Sequence[tuple[str, str, str]] = ()
