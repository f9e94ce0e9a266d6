"""Is each key known to this release, in its right place, and is its value of the right kind?"""

import functools
import re
from collections.abc import Iterator

from ....module_utils.slurm.config import RECORD_KEYS, REPEATABLE_KEYS
from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import Line, shorten
from .known_keys import KEYS, RETIRED
from .report import REFUSES, Report, Verdict, nearest
from .values import expectation, integer

_HOMES = {
    "slurm.conf": "on a line of its own in slurm.conf",
    "cgroup.conf": "on a line of its own in cgroup.conf",
    "nodename": "on a NodeName line in slurm.conf",
    "partitionname": "on a PartitionName line in slurm.conf",
    "gres": "after Name or NodeName in gres.conf",
    "topology/tree": "at the start of a line in topology.conf, with TopologyPlugin=topology/tree",
    "topology/block": "at the start of a line in topology.conf, with TopologyPlugin=topology/block",
    "switchname": "on a SwitchName line in topology.conf",
}
_MEANT = {
    ("gres.conf", "shared"): "Remove it. GPUs are exclusive by default; to share them, configure the GRES shard.",
    ("gres", "shared"): "Remove it. GPUs are exclusive by default; to share them, configure the GRES shard.",
    ("gres", "nodename"): "Put NodeName first on the line, and only once.",
    ("gres", "uuid"): "Remove it. gres.conf names a GPU by File; only AutoDetect learns UUIDs.",
}
_LISTS = ("NodeName", "NodeAddr", "NodeHostname", "BcastAddr", "Nodes", "Switches", "File", "Files", "MultipleFiles")
_MOST_UNKNOWN = 500
_LONGEST_RANGE = 65536


def check_keys(report: Report) -> None:
    for file, lines in report.config.lines.items():
        check_lines(report, file, lines, report.config.gaps[file])


def check_lines(report: Report, file: str, lines: list[Line], gaps: list[Line]) -> None:
    """`file` is the part of KEYS that has the keys with which these lines may begin."""
    # Large files repeat the same few pairs.
    judge = functools.cache(functools.partial(_judge, report.release))

    @functools.cache
    def judge_options(section: str, pairs: tuple[tuple[str, str], ...]) -> list[Verdict]:
        return [*_repeats_in(pairs), *filter(None, (judge(section, *pair) for pair in pairs))]

    unknown: set[tuple[str, str]] = set()
    for line in gaps:
        _check_gap(report, file, line)
    earlier: dict[str, Line] = {}
    for line in lines:
        first = line.key
        section = _section_after(file, first)
        verdicts = [judge(file, *line.pairs[0])]
        if section:
            verdicts += judge_options(section, line.pairs[1:])
        elif first in KEYS[file]:
            _check_stands_alone(report, line)
            if first in earlier and not _repeatable(first, report.release):
                report.warning(
                    line,
                    f"{line.pairs[0][0]} is set more than once. Slurm uses the last value and drops the rest.",
                    f"Keep one: the first is at {earlier[first].file}:{earlier[first].number}.",
                )
            earlier.setdefault(first, line)
        for severity, message, fix in filter(None, verdicts):
            report.add(severity, line, message, fix)
        if first not in KEYS[file]:
            unknown.add((line.file, first))
        if len(unknown) > _MOST_UNKNOWN:
            message = f"Over {_MOST_UNKNOWN} different keys are unknown, so the rest were not looked up."
            report.error(line, message, "Make sure that this is a Slurm configuration file.")
            return


def _section_after(file: str, key: str) -> str | None:
    if file == "gres.conf":
        return "gres" if key in ("name", "nodename") else None
    return key if key in KEYS[file] and key in (*RECORD_KEYS, "switchname", "blockname") else None


def _check_gap(report: Report, file: str, line: Line) -> None:
    # A value may have "=" in it, as in `AuthInfo= ttl=60`. Only in a list of parameters may a key come before that.
    keys = KEYS[_section_after(file, line.key) or file]
    for key, value in line.pairs:
        name, equals, _ = value.partition("=")
        if equals and name.lower() in keys and "param" not in key.lower():
            report.error(
                line,
                f'{shorten(key)}= has no value, so Slurm takes the next pair, "{shorten(value)}", for it. '
                f"{name} is lost, and Slurm may refuse to start.",
                f"Give {shorten(key)} a value, or remove it.",
            )


def _repeatable(key: str, release: Release) -> bool:
    return key == "slurmctldhost" or (key in REPEATABLE_KEYS and release >= Release(24, 5))


def _check_stands_alone(report: Report, line: Line) -> None:
    if len(line.pairs) > 1:
        key, other = line.pairs[0][0], shorten(line.pairs[1][0])
        fix = "Put NodeName first on the line." if line.key == "autodetect" else "Give each key a line of its own."
        report.error(line, f"{other} follows {key}, which must be alone on its line. {REFUSES}", fix)


def _repeats_in(pairs: tuple[tuple[str, str], ...]) -> Iterator[Verdict]:
    seen = set()
    for key, _ in pairs:
        if key.lower() in seen:
            yield (
                "warning",
                f"{shorten(key)} is on this line more than once. Slurm uses the last value and drops the rest.",
                "Keep one. Several values go in one list, with commas.",
            )
        seen.add(key.lower())


def _judge(release: Release, section: str, name: str, value: str) -> Verdict | None:
    key = KEYS[section].get(name.lower())
    if key is None:
        return (
            "error",
            f"{shorten(name)} is not a key that Slurm {release} takes here. {REFUSES}",
            _hint(release, section, name.lower()[:64]),
        )
    if release < key.since:
        return (
            "error",
            f"{key.name} needs Slurm {key.since} or later. Slurm {release} refuses to start.",
            "Remove it until every daemon is upgraded.",
        )
    if key.removed and release >= key.removed:
        return "error", f"{key.name} was removed in Slurm {key.removed}. {REFUSES}", "Remove it."
    if key.defunct and release >= key.defunct:
        later = f" From {key.removed} it is fatal." if key.removed else ""
        return "warning", f"{key.name} is obsolete in Slurm {release}, which logs that and starts.{later}", "Remove it."
    if expected := expectation(key.kind, value):
        unit = " Sizes are in MiB." if "Mem" in key.name or key.name == "TmpDisk" else ""
        return "error", f'{key.name} cannot be "{shorten(value)}". {REFUSES}', f"Write {expected}.{unit}"
    if key.kind.startswith("uint") and re.fullmatch(r"0+[1-7][0-7]+", value):
        return "warning", f"Slurm reads {key.name}={value} as octal: {integer(value)}.", "Drop the leading zero."
    if key.name == "FrontendName":
        return "warning", "Slurm refuses FrontendName unless it was built with --enable-front-end.", "Remove it."
    return _judge_ranges(release, key.name, value) if key.name in _LISTS else None


def _judge_ranges(release: Release, key: str, value: str) -> Verdict | None:
    if release < Release(23, 11) and re.search(r"\][^][,\s]+(?:[,\s]|$)", value):
        message = f"{key}={shorten(value)} has text after a range, which needs Slurm 23.11 or later. {REFUSES}"
        return "error", message, "Write the names out, with commas."
    for first, last in re.findall(r"[\[,]([0-9]{1,18})-([0-9]{1,18})(?=[],])", value):
        if int(last) - int(first) >= _LONGEST_RANGE and "[" in value:
            return "error", f"{key} has a range of over {_LONGEST_RANGE:,} names. {REFUSES}", "Split it."
    return None


@functools.lru_cache(maxsize=1024)
def _hint(release: Release, section: str, name: str) -> str:
    if advice := _MEANT.get((section, name)) or RETIRED.get(name):
        return advice
    homes = [home for other, home in _HOMES.items() if name in KEYS[other]]
    if homes:
        return f"It belongs {' or '.join(homes)}. To continue a line, end it with a backslash."
    current = (key.name for key in KEYS[section].values() if not (key.removed and release >= key.removed))
    close = nearest(name, current)
    return f"Did you mean {close}?" if close else "Remove it, or correct its spelling."
