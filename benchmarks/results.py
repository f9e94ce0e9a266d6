"""A measured figure beside its target."""

from collections.abc import Sequence
from typing import NamedTuple

MET, MISSED, NOT_MEASURED = "met", "MISSED", "not measured"


class Row(NamedTuple):
    what: str
    measured: str
    target: str = ""
    verdict: str = ""


def ratio(what: str, part: float, whole: float, unit: str, limit: float) -> Row:
    if min(part, whole) <= 0:
        return Row(what, f"{part:.3g} / {whole:.3g} {unit}, which is noise", f"at most {limit:g}x", NOT_MEASURED)
    measured = f"{part:.3g} / {whole:.3g} {unit} = {part / whole:.2f}x"
    return Row(what, measured, f"at most {limit:g}x", verdict(part / whole <= limit))


def verdict(met: bool) -> str:
    return MET if met else MISSED


def table(rows: Sequence[Row]) -> str:
    lines = [Row("WORK", "MEASURED", "TARGET", "VERDICT"), *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
