"""Prometheus's text format, and every metric that we have. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

HELP = {
    "gpu_sample_success": "Whether the card gave any figure in the latest sample.",
    "gpu_utilization_ratio": "The share of time in which the card was computing.",
    "gpu_memory_used_bytes": "The card's memory in use.",
    "gpu_memory_total_bytes": "The card's memory.",
    "gpu_power_watts": "The card's power draw.",
    "gpu_power_limit_watts": "The card's power limit.",
    "gpu_temperature_celsius": "The temperature of the card's chip.",
    "gpu_memory_temperature_celsius": "The temperature of the card's memory.",
    "gpu_clock_hertz": "The clock of the card's multiprocessors.",
    "gpu_memory_clock_hertz": "The clock of the card's memory.",
    "gpu_slowdown": "Whether the card's clocks are held down for this reason.",
    "gpu_errors": "The card's ECC errors since its driver was loaded.",
    "gpu_healthy": "Whether the latest health check found the card sound.",
    "gpu_info": "What the card is.",
    "gpu_job_info": "The job that holds the card, or a slice of it.",
    "gpu_job_idle_seconds": "For how long the job has held the card without computing on it.",
    "node_sample_success": "Whether the node's description could be read and its sampling goes on.",
    "node_healthy": "Whether the latest health check found nothing that drains.",
    "node_finding": "A finding of the latest health check.",
    "slurm_up": "Whether slurmctld answers.",
    "slurmdbd_up": "Whether slurmdbd and its database answer.",
    "node_state": "The node's state in Slurm.",
    "node_out_of_service": "A node that is down, drained, or out for a routine change, and why.",
    "node_gpus": "The GPUs that Slurm has on the node.",
    "node_gpus_allocated": "Those of them that jobs hold.",
}


class Point(NamedTuple):
    name: str
    labels: Mapping[str, str]
    # None is left out.
    value: float | None


def render(points: Iterable[Point]) -> str:
    families: dict[str, dict[str, float]] = {}
    for name, labels, value in points:
        if value is not None:
            pairs = ",".join(f'{key}="{_escaped(text)}"' for key, text in labels.items())
            families.setdefault(name, {})[f"{{{pairs}}}" if pairs else ""] = value
    return "".join(
        f"# HELP gpuyard_{name} {HELP[name]}\n# TYPE gpuyard_{name} gauge\n"
        + "".join(f"gpuyard_{name}{labels} {value:.15g}\n" for labels, value in series.items())
        for name, series in families.items()
    )


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
