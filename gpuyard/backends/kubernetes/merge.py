"""Kubernetes's strategic merge patch, for a pod's template. Pure."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuyard.core.pod_patch import DIRECTIVE, MERGE_KEYS


def merged(original: Mapping[str, Any], patch: Mapping[str, Any]) -> dict[str, Any]:
    if patch.get(DIRECTIVE) == "delete":
        return {}
    result = {} if patch.get(DIRECTIVE) == "replace" else dict(original)
    for key, value in patch.items():
        if value is None or key == DIRECTIVE:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = merged(result[key] if isinstance(result.get(key), Mapping) else {}, value)
        elif isinstance(value, list) and key in MERGE_KEYS:
            result[key] = _merged_list(result.get(key, []), value, MERGE_KEYS[key])
        else:
            result[key] = value
    return result


def _merged_list(original: Sequence[Any], patch: Sequence[Any], key: str) -> list[Any]:
    """The patch's items keep their order. Another item goes ahead of one of them only if it was ahead before."""
    is_replaced = any(item.get(DIRECTIVE) == "replace" for item in patch)
    deleted = [item[key] for item in patch if item.get(DIRECTIVE) == "delete"]
    before = {item[key]: item for item in original if not is_replaced and item[key] not in deleted}
    places = {name: place for place, name in enumerate(before)}
    changed = {item[key]: merged(before.get(item[key], {}), item) for item in patch if DIRECTIVE not in item}
    others, result = [name for name in before if name not in changed], []
    for name, item in changed.items():
        while others and places[others[0]] < places.get(name, -1):
            result.append(before[others.pop(0)])
        result.append(item)
    return [*result, *(before[name] for name in others)]
