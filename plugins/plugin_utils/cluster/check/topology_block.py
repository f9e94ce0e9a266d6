"""The blocks of topology/block."""

import re

from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import shorten
from .topology_file import STOPS, WHOLE_FILE, Topology
from .values import leading_number

_LEVELS = 16


def check_blocks(topology: Topology) -> None:
    report, blocks = topology.report, topology.groups
    _check_levels(topology)
    size = _base_size(topology)
    may_be_short = report.release >= Release(25, 5)
    # Slurm names a larger block after those in it, and reads that name as a list.
    joins_names = len(blocks) > 1 and report.release >= Release(24, 11)
    for name, block in blocks.items():
        if joins_names and name.count("[") != name.count("]"):
            report.error(block.line, f'BlockName cannot be "{shorten(name)}". {STOPS}', "Remove the bracket.")
        if "nodes" not in block.options:
            if topology.complete and not may_be_short:
                message = f"The block {shorten(name)} has no Nodes. {STOPS}"
                report.error(block.line, message, "Add them, or remove the line.")
            continue
        count = len(block.nodes)
        size = size or count
        uneven = count < size if report.release >= Release(24, 5) else count != size
        if uneven and topology.can_count_nodes and not may_be_short:
            report.error(
                block.line,
                f"The block {shorten(name)} has {count} known node(s), but the size of a block is {size}. {STOPS}",
                "Correct its Nodes. The size is the first of BlockSizes, or else that of the first block.",
            )
    if blocks and not size and topology.can_count_nodes and report.release >= Release(24, 5):
        report.error(WHOLE_FILE, f"No block has a node of slurm.conf. {STOPS}", "Correct the lists of Nodes.")
    for partition, outside in topology.left_out():
        # A partition wholly outside the blocks is scheduled as if there were none.
        if outside != partition.nodes:
            report.warning(
                WHOLE_FILE,
                "A node is in no block, but others of its partition are. It gets only jobs that cannot use those.",
                "Add it to the Nodes of its block, or give it a partition of its own.",
                outside,
            )


def _base_size(topology: Topology) -> int:
    """The first of BlockSizes, or 0 if that is not set."""
    lines = [line for line in topology.report.config.topology.lines if line.key == "blocksizes"]
    if not lines:
        return 0
    sizes = [leading_number(item) for item in lines[-1].value.split(",") if item]
    if sizes and sizes[0] > 0 and set(sizes) <= {sizes[0] << level for level in range(_LEVELS)}:
        return sizes[0]
    topology.report.error(
        lines[-1],
        f'BlockSizes cannot be "{shorten(lines[-1].value)}". {STOPS}',
        "Write the nodes in one block, and then that number times powers of two, such as 18,36,144.",
    )
    return 0


def _check_levels(topology: Topology) -> None:
    for line in topology.report.config.topology.lines:
        if line.key == "blocklevels" and not all(
            level.isascii() and level.isdigit() and leading_number(level) < _LEVELS
            for level in filter(None, re.split("[-,]", line.value))
        ):
            message = f'BlockLevels cannot be "{shorten(line.value)}". {STOPS}'
            topology.report.error(line, message, f"Write numbers below {_LEVELS}, such as 0-2,4.")
