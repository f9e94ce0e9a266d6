"""The NodeName, DownNodes and PowerAction lines of slurm.conf."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ....module_utils.slurm.syntax import Line, shorten
from .known_keys import KEYS
from .report import REFUSES, Report
from .values import SUSPEND_FIX, integer, is_suspend_time

_STATES = ("unknown", "down", "idle", "allocated", "error", "mixed", "future")


class Layout(NamedTuple):
    sockets: int
    cores_per_socket: int
    threads: int
    # False if the line gives only a CPU count, from which Slurm guesses the rest.
    stated: bool


def layout_of(node: Mapping[str, str]) -> Layout:
    """The sockets, cores and threads that Slurm derives from a node's keys."""
    cores, threads, boards = (_number(node, key) or 1 for key in ("corespersocket", "threadspercore", "boards"))
    cpus = _number(node, "cpus") or _number(node, "procs")
    sockets = boards * _number(node, "socketsperboard") or _number(node, "sockets")
    stated = bool(sockets) or "corespersocket" in node
    if not sockets:
        sockets = cpus // (cores * threads) if cpus and cpus % (cores * threads) == 0 else boards
    return Layout(sockets, cores, threads, stated)


def check_nodes(report: Report) -> None:
    config = report.config
    # Lines are told apart by identity: hashing one would cost its whole length for each of its nodes.
    names_by_line: dict[int, list[str]] = {}
    for name, line in config.node_lines.items():
        names_by_line.setdefault(id(line), []).append(name)
    for line in config.lines["slurm.conf"]:
        if line.key == "nodename":
            _check_name(report, line)
            _check_port(report, line)
        elif line.key == "poweraction":
            _check_power_action(report, line)
        if line.key in ("nodename", "downnodes"):
            _check_state(report, line)
        if names := names_by_line.get(id(line)):
            _check_cpus(report, line, names)
            _check_memory(report, line, names)
            if not is_suspend_time(time := config.nodes[names[0]].get("suspendtime", "-1")):
                report.error(line, f'SuspendTime cannot be "{shorten(time)}". {REFUSES}', SUSPEND_FIX)
    if config.complete and not config.nodes and "maxnodecount" not in config.settings:
        report.lacks("nodename", "No node is defined.", "Add a NodeName line: `slurmd -C` prints one on each node.")


def _check_name(report: Report, line: Line) -> None:
    if line.value.upper() == "ALL" or not line.value:
        report.error(line, f'A node cannot be called "{line.value}". {REFUSES}', "Name the nodes, or write DEFAULT.")
    elif line.value.upper() == "DEFAULT":
        for key in sorted(line.options().keys() & {"nodeaddr", "nodehostname", "bcastaddr"}):
            message = f"NodeName=DEFAULT cannot have {KEYS['nodename'][key].name}. {REFUSES}"
            report.error(line, message, "Move it to the nodes' own lines.")


def _check_port(report: Report, line: Line) -> None:
    text = line.options().get("port")
    if text and not all(integer(port.lstrip("0"), 16) for port in re.split(r"[-,]", text.strip("[]"))):
        report.error(line, f'Port cannot be "{shorten(text)}". {REFUSES}', "Write a port from 1 to 65535, or a range.")


def _check_power_action(report: Report, line: Line) -> None:
    options = line.options()
    if options.get("location", "").lower() not in ("slurmctld", "slurmd"):
        message = f"This PowerAction does not say which daemon runs it. {REFUSES}"
        report.error(line, message, "Write Location=slurmctld or Location=slurmd.")
    if not options.get("program", "").lstrip(" ").startswith("/"):
        message = "This PowerAction has no Program with an absolute path. The daemon that runs it refuses to start."
        report.error(line, message, "Write Program=/path/to/the/program.")


def _check_state(report: Report, line: Line) -> None:
    state = line.options().get("state", "unknown")
    if state.lower() not in _STATES and not state.lower().startswith(("cloud", "drain", "fail")):
        fatal = line.key == "nodename"
        report.add(
            "error" if fatal else "warning",
            line,
            f'A node\'s State cannot be "{shorten(state)}". {REFUSES if fatal else "Slurm ignores the line."}',
            "Leave it out, or write UNKNOWN, DOWN, DRAIN, FAIL, FUTURE or CLOUD.",
        )


def _check_cpus(report: Report, line: Line, names: list[str]) -> None:
    node = report.config.nodes[names[0]]
    sockets, cores, threads, _ = layout_of(node)
    cpus = _number(node, "cpus") or _number(node, "procs")
    if cpus and cpus not in (sockets, sockets * cores, sockets * cores * threads):
        report.warning(
            line,
            f"CPUs={cpus} does not fit {sockets} socket(s) of {cores} core(s) with {threads} thread(s). "
            f"Slurm logs an error and uses {sockets * cores * threads}.",
            "Copy the layout from `slurmd -C` on the node.",
            names,
        )
    if "sockets" in node and "socketsperboard" in node:
        message = "Both Sockets and SocketsPerBoard are set. Slurm logs an error and ignores Sockets."
        report.warning(line, message, "Keep one.", names)


def _check_memory(report: Report, line: Line, names: list[str]) -> None:
    node = report.config.nodes[names[0]]
    memory = integer(node.get("realmemory", "")) or 0
    if "realmemory" not in node and report.schedules_memory:
        message = "There is no RealMemory, so Slurm assumes 1 MiB and refuses any job that asks for more."
        report.warning(line, message, "Set it to about 95% of what `slurmd -C` prints.", names)
    # Memory is sold in sizes of 2^n or 3 * 2^n, and the kernel always keeps part of it.
    elif memory >= 8192 and memory // (memory & -memory) in (1, 3):
        report.warning(
            line,
            f"RealMemory is exactly {memory // 1024} GiB. If that is all the machine has, slurmd reports less "
            "and the node is drained.",
            "Set it to about 95% of what `slurmd -C` prints.",
            names,
        )


def _number(node: Mapping[str, str], key: str) -> int:
    return integer(node.get(key, ""), 16) or 0
