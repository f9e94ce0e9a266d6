"""The node features that a job needs. Pure."""

import re

from gpuyard.core.run import Job

# Where nodes have such a feature, their GPUs' vendor is one too. Elsewhere "amd" may well mean the CPU.
OF_OUR_CLUSTERS = "vram[0-9]+gb"


def wanted(job: Job) -> list[str]:
    labels = (key if value in ("true", "") else f"{key}_{value}" for key, value in job.placement.selector.items())
    return [*job.placement.features, *(re.sub(r"[^A-Za-z0-9_.-]", "_", label) for label in labels)]
