"""The admin's text on its way into a Slurm file: it arrives unchanged or is refused by name."""

import re
from collections.abc import Mapping
from typing import Any

# Each key with its values: none drops the key, and several repeat it.
Values = dict[str, list[str]]

_OWN_VARIABLES = {
    "clustername": "slurm_cluster_name",
    "nodename": "the group slurm_compute",
    "nodeaddr": "slurm_host_address",
    "partitionname": "slurm_partitions",
    "nodes": "a partition's nodes",
}
# In minutes, so a number may be meant; but YAML also turns an unquoted 12:00:00 into 43200.
_DURATIONS = frozenset({"maxtime", "defaulttime", "prioritydecayhalflife", "prioritymaxage", "preemptexempttime"})

# YAML turns OFF, on and NO into switches. These keys take such words as themselves.
_NEVER_SWITCHES = frozenset({"preemptmode", "feature", "features", "comment", "reason", "qos", "alternate"})


def check_name(where: str, name: str, errors: list[str]) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", name):
        errors.append(f'{where}: found "{name}". Use up to 64 letters, digits, dots, dashes and underscores.')
    return name


def conf_values(where: str, given: Mapping[Any, Any] | None, errors: list[str]) -> Values:
    values: Values = {}
    for key, value in (given or {}).items():
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", str(key)):
            errors.append(f'{where}: "{key}" is not the name of a Slurm key.')
        elif key.lower() in _OWN_VARIABLES:
            errors.append(f"{where}: {key} cannot be set here. Use {_OWN_VARIABLES[key.lower()]}.")
        elif key.lower() in map(str.lower, values):
            errors.append(f"{where}: {key} is given twice, in different letter case. Keep one.")
        else:
            items = value if isinstance(value, list) else [] if value is None else [value]
            values[key] = [conf_text(f"{where}.{key}", key, item, errors) for item in items]
    return values


def values_of(values: Values, key: str) -> list[str]:
    """Return a key's values, in whatever letter case it is written."""
    return [value for name, each in values.items() if name.lower() == key.lower() for value in each]


def pair(key: str, value: str) -> str:
    escaped = value.replace("#", "\\#")
    if key.lower() == "include":
        return f"Include {escaped}"
    return f'{key}="{escaped}"' if not value or " " in value else f"{key}={escaped}"


def overlay(base: Mapping[str, str], *layers: Values) -> Values:
    """Lay the admin's keys over ours, in any letter case."""
    merged = {key.lower(): (key, [value]) for key, value in base.items()}
    for layer in layers:
        merged |= {key.lower(): (key, values) for key, values in layer.items()}
    return {key: values for key, values in merged.values() if values}


def conf_text(where: str, key: str, value: Any, errors: list[str]) -> str:
    if isinstance(value, bool):
        if key.lower() in _NEVER_SWITCHES:
            errors.append(f"{where}: YAML read this as {str(value).lower()}, which Slurm would not. Quote it.")
        return "yes" if value else "no"
    if isinstance(value, float) or (isinstance(value, int) and value >= 60 and key.lower() in _DURATIONS):
        errors.append(f"{where}: YAML read this as the number {value}, which may not be what you wrote. Quote it.")
    elif not isinstance(value, (str, int)):
        errors.append(f"{where}: found {type(value).__name__}. Give text, a whole number, or a list of them.")
    elif re.search(r'["\\]', str(value)) or not str(value).isprintable():
        errors.append(f"{where}: {value!r} has a quote, backslash or control character, which Slurm cannot hold.")
    return str(value)
