"""The RDMA ports that a job wrote into its log, and those of them that would explain a bad run. Pure."""

import re
from collections import Counter
from dataclasses import dataclass, field

from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware import peers
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import Port
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.ports import read_port

MARK = "# gpuyard port: "
# What watch.sh prints: node, GPUs, device, port, PCI address, PCI id, board, link layer, state, physical state, rate.
LINE = re.compile(re.escape(MARK) + r"([\w.-]{1,255})\|(\d{1,4})\|([\w.-]{1,64})\|(\d{1,9})((?:\|[^|]{0,100}){7})\|")

_SHOWN = 8


@dataclass
class JobPorts:
    nodes: dict[str, dict[str, Port]] = field(default_factory=dict)
    gpus: dict[str, int] = field(default_factory=dict)

    def add(self, node: str, gpus: int, port: Port) -> None:
        self.nodes.setdefault(node, {})[port.name] = port
        self.gpus[node] = gpus

    def linked(self) -> list[str]:
        """The nodes with a port that is active, or that only waits for a subnet manager."""
        return [
            node
            for node, ports in self.nodes.items()
            if any(peers.level(port).active or port.state in ("INIT", "ARMED") for port in ports.values())
        ]

    def suspects(self) -> dict[str, list[str]]:
        """By node, a phrase for each port that is worse than its peers there or on the job's other nodes."""
        nodes = {node: peers.judged(ports.values()) for node, ports in sorted(self.nodes.items())}
        twins = peers.Twins(nodes.values())
        counts = {node: Counter(port.adapter for port in ports) for node, ports in nodes.items()}
        usual = sorted(counts.values(), key=Counter.total)[len(counts) // 2] if counts else Counter()
        found = {}
        for node, ports in nodes.items():
            nearby = peers.within_node(ports, self.gpus[node])
            expected = {
                peers.slot(port): max(nearby.get(peers.slot(port), peers.DOWN), twins.half(port) or peers.DOWN)
                for port in ports
            }
            found[node] = [phrase for _, phrase in peers.shortfalls(ports, expected)]
            if counts[node] < usual and counts[node].keys() == usual.keys():
                found[node].append(f"only {len(ports)} of {usual.total()} ports are there")
        return {node: phrases for node, phrases in found.items() if phrases}


def read_line(found: re.Match[str]) -> tuple[str, int, Port]:
    node, gpus, device, index, rest = found.groups()
    address, model, board, *values = rest.split("|")[1:]
    names = (f"ports/{index}/{name}" for name in ("link_layer", "state", "phys_state", "rate"))
    files = dict(zip(names, values, strict=True))
    files |= {"device/uevent": f"PCI_SLOT_NAME={address}\nPCI_ID={model}", "board_id": board}
    return node, int(gpus), read_port(device, index, files, {})


def likely_causes(suspects: dict[str, list[str]]) -> list[str]:
    said = [f"Likely cause: on {node}, {'; '.join(phrases[:_SHOWN])}." for node, phrases in suspects.items()]
    more = len(said) - _SHOWN
    return [*said[:_SHOWN], f"Likely cause: ports on {more} more of the nodes."] if more > 0 else said
