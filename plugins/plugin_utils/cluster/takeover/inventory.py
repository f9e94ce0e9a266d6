"""What a takeover keeps, as an inventory that is ready to paste. Pure."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from ....module_utils.slurm.hostlist import compress
from ..describe import Node
from ..situation import Situation
from .keep import Kept, merged, without


def as_inventory(kept: Kept, inherited: Mapping[str, str], situation: Situation, nodes: Mapping[str, Node]) -> str:
    """Return YAML that says the same as the inventory and `kept` together, in each variable that `kept` adds to."""
    variables = merged(kept, situation, nodes)
    if situation.inventory.database:
        inherited = {key: value for key, value in inherited.items() if not key.lower().startswith("accountingstorage")}
    settings = without({key: [value] for key, value in inherited.items()}, variables["slurm_conf_extra"])
    settings |= variables["slurm_conf_extra"]
    # A password stays on the controller.
    variables["slurm_conf_extra"] = _plain({key: each for key, each in settings.items() if key.lower()[-4:] != "pass"})
    secret = [
        name for name in kept.files if re.search(r"(?i)pass(word)?\s*=", variables["slurm_extra_files"].get(name, ""))
    ]
    variables["slurm_extra_files"] = {
        name: text for name, text in variables["slurm_extra_files"].items() if name not in secret
    }
    variables["slurm_cgroup_conf_extra"] = _plain(variables["slurm_cgroup_conf_extra"])
    variables["slurm_partitions"] = [
        {key: value for key, value in each.items() if value or (key, value) == ("nodes", [])}
        | ({"nodes": [compress(each["nodes"])]} if each["nodes"] and "[" not in "".join(each["nodes"]) else {})
        | ({"options": _plain(each["options"])} if each["options"] else {})
        for each in variables["slurm_partitions"]
    ]
    hosts = {}
    for name in filter(kept.nodes.__contains__, nodes):
        options = _plain(kept.nodes[name] | nodes[name].options)
        address = {"slurm_host_address": options.pop("NodeAddr")} if "NodeAddr" in options else {}
        hosts[nodes[name].host] = address | ({"slurm_node_options": options} if options else {})
    document = {"vars": {name: value for name, value in variables.items() if value}, "hosts": hosts}
    return yaml.dump({"all": {key: each for key, each in document.items() if each}}, None, _Dumper, sort_keys=False)


class _Dumper(yaml.SafeDumper):
    """Writes a file as a block, and keeps Ansible from taking text for a template."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "!unsafe" if re.search("{[{%#]", text) else "tag:yaml.org,2002:str", text, "|" if "\n" in text else None
    ),
)


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: next(iter(each), None) if isinstance(each, list) and len(each) < 2 else each
        for key, each in values.items()
    }
