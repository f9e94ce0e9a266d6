"""A stage's requests and limits."""

import math
from dataclasses import dataclass
from fractions import Fraction

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field, nearest

from gpuyard.core import quantities
from gpuyard.core.node_selection import is_qualified_name
from gpuyard.core.run import Resources
from gpuyard.formats.pipelines.read.findings import Findings, check_keys, short

_GPUS = ("nvidia.com/gpu", "amd.com/gpu")
_STANDARD = ("cpu", "memory", "ephemeral-storage")
_TITLES = {"cpu": "CPU", **dict.fromkeys(_GPUS, "GPU")}
_MIB = 2**20
# The guide's example of a large request.
_LARGE_MEMORY = 16 * 2**30
# Docker starts no container with less.
_LEAST_MEMORY = 6 * _MIB
_MOST_CPUS = 10_000


@dataclass(frozen=True)
class _Quantity:
    text: str
    amount: Fraction
    at: Field


def read_resources(at: Field, stage: str, findings: Findings) -> tuple[Resources, dict[str, dict[str, str]]]:
    """Return them, and the file's own shape of them. `stage` is how a message starts: Stage 'train'."""
    if not at.given:
        return Resources(), {}
    misplaced = [key for key in at.entries() if "/" in key or key.lower() in (*_STANDARD, "cpus", "gpu", "gpus")]
    for key in misplaced:
        at[key].error('would be ignored here. Put it under "requests" or "limits".')
    check_keys(at, ("requests", "limits"), but=misplaced)
    requests = _quantities(at["requests"], "request", stage, findings)
    limits = _quantities(at["limits"], "limit", stage, findings)
    _compare(requests, limits, stage, findings)
    wanted = limits | requests
    if (memory := wanted.get("memory")) and memory.amount >= _LARGE_MEMORY:
        message = f"{stage} uses large memory request ({memory.text}) which may cause scheduling delays."
        findings.warn(memory.at, message)
    gpus = [name for name in _GPUS if name in wanted and wanted[name].amount]
    if len(gpus) > 1:
        findings.error(wanted[gpus[1]].at, f"{stage} asks for both {' and '.join(gpus)}. Keep one.")
    # Kubernetes refuses a request without its limit for what cannot be overcommitted.
    bounded = {name: each for name, each in requests.items() if name not in _STANDARD} | limits
    resources = Resources(
        gpus_per_node=int(wanted[gpus[0]].amount) if gpus else 0,
        gpu_resource=gpus[0] if gpus else None,
        millicpus=_rounded_up(wanted.get("cpu"), Fraction(1, 1000)),
        millicpus_limit=_rounded_up(limits.get("cpu"), Fraction(1, 1000)),
        memory_mib=_rounded_up(memory, _MIB),
        memory_limit_mib=_rounded_up(limits.get("memory"), _MIB),
        other_requests=_others(wanted),
        other_limits=_others(bounded),
    )
    sides = {"requests": requests, "limits": limits}
    return resources, {key: {name: each.text for name, each in side.items()} for key, side in sides.items() if side}


def _quantities(at: Field, side: str, stage: str, findings: Findings) -> dict[str, _Quantity]:
    read = {}
    for name, entry in at.entries().items():
        is_bytes = name in ("memory", "ephemeral-storage") or name.startswith("hugepages-")
        if not is_qualified_name(name) or not (is_bytes or name == "cpu" or "/" in name):
            known = "nvidia.com/gpu" if name.lower() in ("gpu", "gpus") else nearest(name, (*_STANDARD, *_GPUS))
            entry.error(f'is not a resource that Kubernetes knows. The nearest known one is "{known}".')
            continue
        if "/" in name and name not in _GPUS and (known := nearest(name, _GPUS, 0.88)):
            entry.warn(f'is not counted as a GPU. Did you mean "{known}"?')
        if (text := entry.required().text()) in (None, ""):
            continue
        text = str(text).strip()
        amount, title = quantities.parse(text), _TITLES.get(name, name)
        if amount is None:
            guess = quantities.meant(text, is_bytes)
            examples = '"512Mi" or "4Gi"' if is_bytes else '"2" or "500m"' if name == "cpu" else '"1"'
            advice = f'"{guess}"' if guess else f"a quantity such as {examples}"
            findings.error(entry, f'Invalid resource {side} format for {title}: "{short(text)}" (should be {advice}).')
        elif "/" in name and amount.denominator != 1:
            findings.error(entry, f'{stage} has a {side} of "{text}" for {name}, which must be a whole number.')
        elif slip := _slip(name, text, amount, is_bytes):
            findings.error(entry, f'{stage} has a {title} {side} of "{text}", {slip}')
        else:
            read[name] = _Quantity(text, amount, entry)
    return read


def _slip(name: str, text: str, amount: Fraction, is_bytes: bool) -> str | None:
    """Return a warning for an amount that Kubernetes takes but that is almost surely not meant."""
    number = text.rstrip("numkKMi")
    if is_bytes and amount and text.endswith("m"):
        return f'in which m means thousandths of a byte. For mebibytes, write "{number}Mi".'
    if name in _STANDARD and is_bytes and 0 < amount < (_LEAST_MEMORY if name == "memory" else _MIB):
        larger = f'"{number}Gi"' if "M" in text else f'"{number}Mi" or "{number}Gi"'
        return f"which is {math.ceil(amount):,} bytes, too little for a container. Write {larger}."
    if name == "cpu" and text.isdecimal() and (amount > _MOST_CPUS or (amount >= 250 and amount % 50 == 0)):
        return f'which is {text} whole CPUs. Write "{text}m" for thousandths of a CPU, or "{text}000m" for whole ones.'
    if name == "cpu" and amount > _MOST_CPUS and not text.endswith("m"):
        return f'which is {math.ceil(amount):,} CPUs. Thousandths of a CPU take a small m, as in "{number}m".'
    return None


def _compare(requests: dict[str, _Quantity], limits: dict[str, _Quantity], stage: str, findings: Findings) -> None:
    for name, request in requests.items():
        if name not in limits or request.amount == limits[name].amount:
            continue
        start, limit = f"{stage} has a {_TITLES.get(name, name)} request ({request.text})", limits[name]
        is_above = request.amount > limit.amount
        if name not in _STANDARD:
            side = "above" if is_above else "below"
            findings.error(request.at, f"{start} {side} its limit ({limit.text}). For {name} they must be equal.")
        elif is_above:
            findings.error(request.at, f"{start} above its limit ({limit.text}). Lower it, or raise the limit.")


def _rounded_up(quantity: _Quantity | None, unit: Fraction | int) -> int | None:
    """Return the quantity in whole units, or None for zero, which to Kubernetes is the same as none."""
    return math.ceil(quantity.amount / unit) if quantity and quantity.amount else None


def _others(side: dict[str, _Quantity]) -> dict[str, str]:
    return {name: each.text for name, each in side.items() if name not in ("cpu", "memory", *_GPUS)}
