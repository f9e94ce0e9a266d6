"""The one reader of `squeue` on hosts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..common.errors import GpuyardError
from ..common.process import output_of

Row = list[str]


def read(
    fields: Sequence[str],
    *filters: str,
    env: Mapping[str, str] | None = None,
    timeout: float = 60,
    program: str = "squeue",
) -> list[Row]:
    """Return one row for each job, also of hidden partitions. `fields` are those of `squeue --Format`.

    Only the last field may be free text, such as a job's name.
    """
    # A width of 0 turns off both padding and cutting.
    columns = ",".join(f"{field}:0|" for field in fields)
    return parse(output_of([program, "--all", "--noheader", *filters, f"--Format={columns}"], timeout, env), fields)


def parse(text: str, fields: Sequence[str]) -> list[Row]:
    rows = []
    for line in filter(str.strip, text.split("\n")):
        cells = line.split("|", len(fields) - 1)
        if len(cells) == len(fields):
            rows.append([cell.strip() for cell in (*cells[:-1], cells[-1].rstrip().removesuffix("|"))])
        # A line break in a job's name makes a line that is no job.
        elif not (rows and fields[-1] == "Name"):
            raise GpuyardError(f'squeue printed "{line[:200]}", which is not a job, so the queue is unknown.')
    return rows


def job_ids(*filters: str, env: Mapping[str, str] | None = None) -> list[str]:
    return [job for (job,) in read(["JobID"], *filters, env=env)]
