"""Ask squeue, or sinfo, for fields by name, and read the rows back whatever text they hold. Pure."""

from collections.abc import Iterator, Mapping, Sequence

from gpuyard.core.request import NotAnswered

Row = Mapping[str, str]

# Ends each field. A listing with other users' jobs needs a random mark, since they could put this one in a name.
MARK = "|~gpuyard~|"


def format_option(fields: Sequence[str], mark: str = MARK) -> str:
    """The first field has to be one word, such as an id."""
    return "--noheader --Format='{}'".format(",".join(f"{name}:0{mark}" for name in fields))


def rows(text: str, fields: Sequence[str], mark: str = MARK, strict: bool = False) -> Iterator[Row]:
    """Unless `strict`, lines without a field may follow the rows, as from a site's wrapper."""
    *cells, rest = text.split(mark)
    if len(cells) % len(fields) or (strict and rest.strip()):
        raise NotAnswered(f"Slurm's answer is not in the form that was asked for: {text[:200]!r}")
    for start in range(0, len(cells), len(fields)):
        # A heading, such as "CLUSTER: NAME", may stand in front of a row.
        first, *others = cells[start : start + len(fields)]
        yield dict(zip(fields, map(str.strip, [first.rpartition("\n")[2], *others]), strict=True))
