"""The report as plain text. The verdict comes last, where a terminal leaves it in view."""

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned

from gpuyard.burn_in.report.messages import card_rows, headline, node_rows, remarks
from gpuyard.burn_in.results import BurnIn
from gpuyard.formats.nccl.results import printable


def as_table(burn_in: BurnIn) -> str:
    lines = ["The GPUs are simulated, and so are their figures.", ""] if burn_in.simulated else []
    if cards := list(burn_in.cards()):
        lines += [*aligned(card_rows(cards)), ""]
    for search in burn_in.searches:
        lines += [f"NCCL pair search: {search.headline}", *aligned(search.rows()), ""]
    lines += [*aligned(node_rows(burn_in)), ""]
    lines += [f"{heading}: {text}" for heading, text in remarks(burn_in)]
    return "\n".join(map(printable, [*lines, headline(burn_in)]))
