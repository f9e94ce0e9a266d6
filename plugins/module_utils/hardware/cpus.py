"""Sockets, cores and threads, and which socket a card hangs on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from .model import Cpus
from .snapshot import CPU, Snapshot
from .text import cpu_list, number


class Topology:
    def __init__(self, snapshot: Snapshot) -> None:
        self._files = snapshot.files
        self._online = cpu_list(snapshot.files.get(f"{CPU}/online", ""))
        self._socket_of: dict[int, int] = {}
        # For each socket, the number of threads of each core.
        self._cores: list[Counter[str]] = []
        numbered = {number(name[3:]): files for name, files in snapshot.below(CPU).items()}
        packages: dict[str, int] = {}
        for cpu in sorted(cpu for cpu in numbered if cpu is not None and (cpu in self._online or not self._online)):
            files = numbered[cpu]
            # Package ids can be any numbers in any order. Slurm counts sockets by their lowest CPU.
            socket = packages.setdefault(files.get("topology/physical_package_id", "").strip(), len(packages))
            if socket == len(self._cores):
                self._cores.append(Counter())
            # Core ids repeat within a package of several dies, so the siblings say more.
            core = files.get("topology/thread_siblings_list") or files.get("topology/core_id") or f"cpu{cpu}"
            self._cores[socket][core.strip()] += 1
            self._socket_of[cpu] = socket

    def layout(self) -> Cpus | None:
        if not self._cores:
            return Cpus(1, len(self._online), 1, uniform=False) if self._online else None
        cores = {len(socket) for socket in self._cores}
        threads = {count for socket in self._cores for count in socket.values()}
        return Cpus(len(self._cores), min(cores), min(threads), uniform=len(cores) == len(threads) == 1)

    def socket(self, attributes: Mapping[str, str]) -> int | None:
        """Return the one socket that a PCI device is near, if there is one."""
        node = f"sys/devices/system/node/node{number(attributes.get('numa_node'))}/cpulist"
        near = cpu_list(attributes.get("local_cpulist", "")) or cpu_list(self._files.get(node, ""))
        sockets = {self._socket_of[cpu] for cpu in near if cpu in self._socket_of}
        return sockets.pop() if len(sockets) == 1 else None
