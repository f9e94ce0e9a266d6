"""Read what squeue and sacct list, and tell our jobs from the others. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard.backends.slurm import squeue
from gpuyard.backends.slurm.evidence import NEVER_SATISFIED, Entry
from gpuyard.backends.slurm.render import slurm_name

QUEUE_FIELDS = (
    *("ArrayJobID", "Name", "ArrayTaskID", "State", "exit_code", "NodeList", "StartTime", "Reason", "WorkDir"),
)
ACCOUNTING_FIELDS = ("JobName", "JobID", "State", "ExitCode", "NodeList", "Eligible", "WorkDir")

# A name and a folder may each hold the character that parts the fields.
_ACCOUNTING_LINE = re.compile(r"(.*?)\|(\d+)(?:_([^|]*))?\|([A-Z_]+)( by \d+)?\|([^|]*)\|([^|]*)(?:\|([^|]*)\|(.*))?")

Listed = tuple[tuple[str, int | None], Entry]


def parse_queue(text: str) -> Iterator[Listed]:
    """Yield each task by its job's name and its index."""
    for row in squeue.rows(text, QUEUE_FIELDS):
        code, nodes = _exit_code(row["exit_code"]), _nodes(row["NodeList"])
        entry = Entry(row["ArrayJobID"], row["State"], code, nodes, row["Reason"], row["StartTime"], row["WorkDir"])
        yield from (((row["Name"], index), entry) for index in _indices(row["ArrayTaskID"]))


def parse_accounting(text: str) -> Iterator[Listed]:
    for match in filter(None, map(_ACCOUNTING_LINE.fullmatch, text.split("\n"))):
        name, job_id, indices, state, by_whom, code, nodes, eligible, folder = match.groups("")
        # The accounts keep no final reason. Slurm itself cancels a job that was never eligible for this one.
        reason = NEVER_SATISFIED if (state, by_whom, eligible) == ("CANCELLED", "", "Unknown") else ""
        entry = Entry(job_id, state, _exit_code(code), _nodes(nodes), reason, folder=folder)
        yield from (((name, index), entry) for index in _indices(indices))


class Listing:
    """A job is ours by its name, which holds the run's id. Once renamed, it is ours by its id and its folder together.

    Neither would do alone: Slurm reuses ids, and a job that ours submits gets the same folder.
    """

    def __init__(self, listed: Iterable[Listed]) -> None:
        self._by_name: defaultdict[str, dict[int | None, Entry]] = defaultdict(dict)
        self._by_folder: defaultdict[str, list[tuple[int | None, Entry]]] = defaultdict(list)
        for (name, index), entry in listed:
            # A federation lists a job once more for each cluster that did not get it.
            if entry.state != "REVOKED" or index not in self._by_name[name]:
                self._by_name[name][index] = entry
            # The start of the path may be spelt through a link.
            folder = "/".join(entry.folder.split("/")[-3:])
            if len(parts := folder.split("/")) == 3 and name != slurm_name(parts[0], parts[2]):
                self._by_folder[folder].append((index, entry))

    def renamed(self, run_id: str, job: str, job_id: str) -> dict[int | None, Entry]:
        """`job_id` is "" where it is not known, as for a job that is being submitted."""
        found = sorted(self._by_folder[f"{run_id}/jobs/{job}"], key=lambda each: each[1].state != "REVOKED")
        return {index: entry for index, entry in found if job_id in ("", entry.id)}

    def tasks(self, run_id: str, job: str, job_id: str) -> dict[int | None, Entry]:
        """Return a job's entries by index. Tasks that were cancelled before they started may share one, with None."""
        return self.renamed(run_id, job, job_id) | self._by_name[slurm_name(run_id, job)]


def _exit_code(text: str) -> int | None:
    """Read CODE:SIGNAL, or the raw wait status that 22.05's squeue prints."""
    match = re.fullmatch(r"(\d+)(?::(\d+))?", text)
    if not match or int(match[1]) >= 1 << 16:
        return None
    code, signal = (int(match[1]), int(match[2])) if match[2] else (int(match[1]) >> 8, int(match[1]) & 127)
    # Slurm puts codes of its own where the signal belongs.
    return code or (128 + signal if 0 < signal < 32 else None if signal else 0)


def _nodes(text: str) -> str:
    return "" if text in ("None assigned", "(null)", "N/A") else text


def _indices(text: str) -> Sequence[int | None]:
    ranges = re.fullmatch(r"\[?([0-9][0-9,-]*[0-9]|[0-9])(?:%\d+)?\]?", text)
    return [int(index) for index in hostlist.expand(f"[{ranges[1]}]")] if ranges else [None]
