"""Several keys can say how many nodes and GPUs a model gets. Make one answer of them. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuyard.formats.models.context.levels import Entry, Key, Rank

_NODES = (("slurm", "nodes"), ("distributed", "nnodes"))
_GPUS = (("gpus_per_node",), ("gpu_count",), ("n_gpus",), ("slurm", "gpus_per_node"), ("k8s", "gpu_count"))
_PROCESSES = ("distributed", "nproc_per_node")
KEYS = (*_NODES, *_GPUS, _PROCESSES)
_ONE = Entry(1, 1, "built-in", Rank.FALLBACK)


@dataclass(frozen=True)
class Counts:
    nodes: Entry
    gpus: Entry
    processes: Entry | None


def reconcile(entries: Mapping[Key, Entry], errors: list[str]) -> Counts:
    """Return the numbers of nodes and GPUs. The user's keys must agree, and override manifest and model."""
    nodes = _agreed(entries, _NODES, "nodes", errors) or _ONE
    processes = entries.get(_PROCESSES)
    in_k8s = entries.get(("k8s", "gpu_count"))
    if in_k8s and processes and in_k8s.value == nodes.value * processes.value:
        # madengine's guide counts the whole job's GPUs there, and its examples count one node's.
        entries = {**entries, ("k8s", "gpu_count"): replace(in_k8s, value=processes.value, written=processes.value)}
    gpus = _agreed(entries, _GPUS, "GPUs on each node", errors)
    # A model that needs no GPU still needs none when it runs in several processes.
    if processes and (not gpus or (gpus.rank == Rank.MODEL < processes.rank and gpus.value)):
        gpus = processes
    gpus = gpus or _ONE
    if processes and 0 < gpus.value < processes.value:
        backend = entries.get(("distributed", "backend"))
        if _tier(processes) < _tier(gpus):
            processes = None
        elif not backend or backend.value != "gloo":
            errors.append(
                f"{processes.origin}: distributed.nproc_per_node: asks for {processes.value} processes on each node, "
                f"but {gpus.origin} gives it {gpus.value} GPUs. Ask for more GPUs, or for fewer processes."
            )
    subset = entries.get(("docker_gpus",))
    if subset and 0 < len(subset.value) < gpus.value:
        errors.append(
            f"{subset.origin}: docker_gpus: names {len(subset.value)} GPUs, but {gpus.origin} asks for {gpus.value}. "
            "Name more, or set gpus_per_node."
        )
    return Counts(nodes, gpus, processes)


def _tier(entry: Entry) -> int:
    return min(entry.rank, Rank.FILE)


def _agreed(entries: Mapping[Key, Entry], keys: Sequence[Key], what: str, errors: list[str]) -> Entry | None:
    given = [(key, entries[key]) for key in keys if key in entries]
    if not given:
        return None
    best_key, best = max(given, key=lambda pair: (pair[1].rank, pair[1].value != -1, pair[0] != ("n_gpus",)))
    for key, entry in given:
        # A model's n_gpus is for wherever it runs, and its other keys may be more exact.
        general = key == ("n_gpus",) and entry.rank == Rank.MODEL
        if _tier(entry) == _tier(best) and entry.value not in (best.value, -1) and not general:
            errors.append(
                f"{best.origin}: {'.'.join(best_key)}: asks for {best.value} {what}, but {'.'.join(key)} "
                f"({entry.origin}) asks for {entry.value}. Make them equal, or keep one."
            )
    return best
