"""Messages that are about hosts: which hosts they name, and one line for many hosts. Pure."""

import re
from collections.abc import Collection, Iterable, Mapping

from ....module_utils.common.errors import GpuyardError
from ....module_utils.slurm.hostlist import compress, expand

_RANGES = r"(?:[\w.@,-]|\[[0-9,-]+\])+"


def merged(messages: Iterable[tuple[str, str]]) -> list[str]:
    """Return each distinct message once, after its hosts. A message with an empty host is about the whole cluster."""
    hosts: dict[str, set[str]] = {}
    for host, message in messages:
        hosts.setdefault(message.removeprefix(f"{host}: "), set()).add(host)
    return [text if "" in names else f"{compress(names)}: {text}" for text, names in hosts.items()]


def named_in(text: str, hosts: Mapping[str, str]) -> set[str]:
    """Return the hosts that the text names anywhere. `hosts` maps the names of hosts and of nodes to hosts."""
    return {hosts[name] for word in re.findall(_RANGES, text) for name in _names(word.rstrip(".,")) if name in hosts}


def subjects_of(text: str, hosts: Mapping[str, str]) -> set[str]:
    """Return the hosts with which the text's lines begin."""
    return named_in(" ".join(re.findall(rf"^({_RANGES})[: ]", text, re.MULTILINE)), hosts)


def without_lines(text: str, shown: Collection[str]) -> str:
    return "\n".join(line for line in text.splitlines() if line.strip() and line.strip() not in shown)


def _names(word: str) -> list[str]:
    try:
        return expand(word)
    except GpuyardError:
        return []
