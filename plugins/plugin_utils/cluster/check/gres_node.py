"""The rules for all the gres.conf lines of one node, taken together and compared with its line in slurm.conf."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ....module_utils.slurm.config import GresLine
from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import shorten
from .gres_line import ENV_FLAGS, SHARED, SLURMD_REFUSES, cores_text, flags_of, links_text, parse_cores, parse_links
from .nodes import Layout
from .report import Severity

_INVALID = "slurmctld sets the node invalid and drains it."


@dataclass(frozen=True)
class Node:
    """All that the rules need to know of a node. Many nodes are alike, and are judged once."""

    release: Release
    lines: list[GresLine]
    # What slurm.conf's Gres= gives, by name and type.
    configured: dict[tuple[str, str | None], int]
    layout: Layout | None
    autodetect: str | None

    def named(self, name: str) -> list[GresLine]:
        return [line for line in self.lines if line.name == name]


class Problem(NamedTuple):
    """`gres` is the line at fault, or None for the node's line in slurm.conf."""

    severity: Severity
    gres: GresLine | None
    message: str
    fix: str


def judge_lines_together(node: Node) -> Iterator[Problem]:
    """What is wrong whatever slurm.conf says."""
    for name in dict.fromkeys(line.name for line in node.lines):
        yield from _judge_uniformity(node.named(name))
        yield from _judge_devices(node.named(name))
    yield from _judge_flag_sequence(node)
    yield from _judge_gpus(node)


def judge_against_slurm_conf(node: Node) -> Iterator[Problem]:
    for name in dict.fromkeys([*(name for name, _ in node.configured), *(line.name for line in node.lines)]):
        yield from _judge_counts(node, name)
    yield from _judge_detected_types(node)
    for line in node.lines:
        if node.layout and (problem := _judge_cores(node.release, node.layout, cores_text(line) or "")):
            yield problem._replace(gres=line)


def _judge_uniformity(lines: list[GresLine]) -> Iterator[Problem]:
    first, name = lines[0], shorten(lines[0].name)
    for line in lines[1:]:
        if bool(line.devices) != bool(first.devices):
            message = f"Some {name} lines of a node have File and some do not. {SLURMD_REFUSES}"
            yield Problem("error", line, message, "Give each a File.")
        elif (line.type is None) != (first.type is None):
            message = f"Some {name} lines of a node have Type and some do not. {SLURMD_REFUSES}"
            yield Problem("error", line, message, "Give each a Type, or none.")
        elif not line.devices and (line.type is None or line.name in SHARED):
            message = f"A node has more than one {name} line without File. {SLURMD_REFUSES}"
            fix = "Give each a File." if line.name == "gpu" else "Merge them into one line with the total Count."
            yield Problem("error", line, message, fix)


def _judge_devices(lines: list[GresLine]) -> Iterator[Problem]:
    seen: set[frozenset[str]] = set()
    # The slices of one card all list its /dev/nvidiaN, which Slurm allows in MultipleFiles.
    sliced = {path for line in lines for device in line.devices if "nvidia-cap" in device[-1] for path in device[:-1]}
    for line in lines:
        for device in filter(None, line.devices):
            if frozenset(device) in seen:
                effect = SLURMD_REFUSES if len(device) == 1 else "Two jobs would be given the same device."
                message = f"{shorten(','.join(device), 120)} is listed twice for one node. {effect}"
                yield Problem(
                    "error", line, message, "List each device once. A line without NodeName is for all nodes."
                )
                break
            if len(device) == 1 and device[0] in sliced:
                message = (
                    f"{shorten(device[0])} is listed as a whole GPU and as MIG slices. A job given it cannot use it."
                )
                yield Problem("error", line, message, "With MIG on, list only the instances.")
            seen.add(frozenset(device))


def _judge_flag_sequence(node: Node) -> Iterator[Problem]:
    """Slurm compares a line's Flags with those of the last line that set any, if that has the same Name."""
    old = node.release < Release(23, 2)
    # In these releases a Flags with no env flag is not compared, and leaves the default ones in place.
    lenient = old or node.release >= Release(26, 5)
    previous: tuple[str, frozenset[str]] | None = None
    for line in sorted(node.lines, key=lambda line: line.line.number):
        flags = flags_of(line, node.release)
        if line.name == "mps" and "all_sharing" not in flags:
            flags |= {"one_sharing"}
        flags = flags & {*ENV_FLAGS, "no_gpu_env"} if old else flags - {"all_sharing"}
        before = previous[1] if previous and previous[0] == line.name else None
        if "flags" in line.options and (flags & {*ENV_FLAGS, "no_gpu_env"} or not lenient):
            if before is not None and before != flags:
                message = f"Flags differs from that of the node's previous {shorten(line.name)} line. {SLURMD_REFUSES}"
                yield Problem("error", line, message, "Give all of them the same Flags.")
            previous = line.name, flags
        elif line.name == "gpu" and (not before or "flags" in line.options):
            # From 23.02 the default is marked as such, so that no written Flags equals it.
            previous = line.name, ENV_FLAGS if old else ENV_FLAGS | {"default"}


def _judge_gpus(node: Node) -> Iterator[Problem]:
    gpus = node.named("gpu")
    without_cores = [line for line in gpus if cores_text(line) is None]
    if node.autodetect:
        for line in gpus:
            if cores_text(line) is not None or links_text(line) is not None:
                message = "With AutoDetect, slurmd drops a GPU whose Cores or Links differ from what it detects."
                yield Problem("warning", line, message, "Remove them, or set AutoDetect=off for the node.")
        return
    if 0 < len(without_cores) < len(gpus):
        message = "Only some of a node's gpu lines have Cores. slurmctld logs an error and gives the rest all cores."
        yield Problem("warning", without_cores[0], message, "Use it on all or none.")
    render = [line for line in gpus if any("/dri/" in path for device in line.devices for path in device)]
    if render and not any("flags" in line.options for line in gpus):
        yield Problem(
            "warning",
            render[0],
            "With no Flags, Slurm sets both ROCR_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES. ROCm applies one after "
            "the other, which can hide a job's GPUs.",
            "Add Flags=amd_gpu_env, or intel_gpu_env for Intel GPUs.",
        )
    yield from _judge_each_gpu(node.release, gpus)


def _judge_each_gpu(release: Release, gpus: list[GresLine]) -> Iterator[Problem]:
    total, position = sum(len(line.devices) for line in gpus), 0
    for line in gpus:
        if not line.devices:
            message = "A gpu line needs File unless AutoDetect is on. slurmd discards these GPUs."
            yield Problem("error", line, message, "Add File=/dev/nvidiaN, one for each GPU.")
        if "env_uuid" in flags_of(line, release):
            yield Problem("warning", line, "env_uuid needs AutoDetect, which finds the UUIDs.", "Set AutoDetect=nvml.")
        links = parse_links(links_text(line) or "") if len(line.devices) == 1 else None
        if links and len(links) != total:
            message = f"Links has {len(links)} entries, but the node has {total} GPUs. Slurm misjudges which are close."
            yield Problem("warning", line, message, "Give one entry for each GPU of the node.")
        elif links and links.index(-1) != position:
            message = "The -1 in Links is not at this GPU's place among the lines, which is how Slurm numbers GPUs."
            yield Problem("warning", line, message, "Put the lines in PCI order, as Links is.")
        position += len(line.devices)


def _judge_counts(node: Node, name: str) -> Iterator[Problem]:
    wanted = {kind: count for (other, kind), count in node.configured.items() if other == name and count}
    lines = node.named(name)
    if name in SHARED:
        yield from _judge_shared(node, name, sum(wanted.values()))
    elif not wanted:
        if any(line.count for line in lines) and (name, None) not in node.configured:
            message = (
                f"gres.conf lists {shorten(name)} for a node whose Gres in slurm.conf has none. No job can get it."
            )
            fix = f"Add Gres={shorten(_as_gres(name, lines))} to the node's line, or narrow this line with NodeName."
            yield Problem("error" if name == "gpu" else "warning", lines[0], message, fix)
    elif name == "gpu" and node.autodetect:
        return
    elif not lines:
        if name == "gpu":
            message = f"slurm.conf gives the node GPUs, but gres.conf has no gpu line for it. {_INVALID}"
            yield Problem("error", None, message, "Add a gres.conf line with File for each GPU, or set AutoDetect.")
    elif all(line.devices for line in lines):
        yield from _judge_file_counts(name, lines, wanted)
        yield from _judge_letter_case(node.release, lines, wanted)


def _judge_file_counts(name: str, lines: list[GresLine], wanted: dict[str | None, int]) -> Iterator[Problem]:
    found: Counter[str | None] = Counter()
    for line in lines:
        found[None if None in wanted else (line.type or "").lower()] += len(line.devices)
    needed: Counter[str | None] = Counter()
    for kind, count in wanted.items():
        needed[None if None in wanted else (kind or "").lower()] += count
    if needed == found:
        return
    configured = ",".join(":".join(filter(None, (name, kind, str(count)))) for kind, count in wanted.items())
    both = f"slurm.conf has Gres={shorten(configured)}, but gres.conf lists {shorten(_as_gres(name, lines))}."
    fix = "Make the types and counts agree with each other and with the hardware."
    if needed - found:
        effect = _INVALID if name == "gpu" else "The rest have no device file."
        yield Problem("error" if name == "gpu" else "warning", lines[0], f"{both} {effect}", fix)
    else:
        yield Problem("warning", lines[0], f"{both} slurmd ignores the rest, so no job can get them.", fix)


def _judge_letter_case(release: Release, lines: list[GresLine], wanted: dict[str | None, int]) -> Iterator[Problem]:
    spellings = {(kind or "").lower(): kind for kind in wanted}
    for line in lines:
        if line.type and spellings.get(line.type.lower(), line.type) != line.type:
            strict = release >= Release(23, 11)
            message = f"Type={shorten(line.type)} differs from slurm.conf's in letter case. "
            message += f"{'' if strict else 'From 23.11, '}{_INVALID}"
            yield Problem("error" if strict else "warning", line, message, "Spell it the same in both files.")


def _judge_shared(node: Node, name: str, wanted: int) -> Iterator[Problem]:
    lines = node.named(name)
    if wanted and not any(other == "gpu" and count for (other, _), count in node.configured.items()):
        message = f"The node has {name} but no gpu in its Gres. {SLURMD_REFUSES}"
        yield Problem("error", None, message, f"Add the GPUs, as in Gres=gpu:2,{name}:{wanted}.")
    gpus = {path for line in node.named("gpu") for device in line.devices for path in device}
    for line in lines if gpus and not node.autodetect else ():
        if any(path not in gpus for device in line.devices for path in device):
            message = f"This {name} line has a File that no gpu line of the node has. slurmd discards it."
            yield Problem("error", line, message, "Use the File of one of the node's GPUs.")
    # Slurm divides a line's Count among its files and drops the remainder.
    found = sum(line.count - line.count % (len(line.devices) or 1) for line in lines)
    if lines and found != wanted:
        short = found < wanted
        effect = "slurmd cannot place the rest, and the node does not come up." if short else "The rest is ignored."
        message = f"slurm.conf gives the node {wanted} of {name}, but gres.conf gives it {found}. {effect}"
        fix = f"Make them agree, or remove the {name} lines: Slurm then spreads the count evenly."
        yield Problem("error" if short else "warning", lines[0], message, fix)


def _judge_detected_types(node: Node) -> Iterator[Problem]:
    """With AutoDetect, a type without a File has to be part of the name that the driver reports."""
    if node.autodetect not in ("nvml", "nvidia", "full"):
        return
    with_file = {(line.type or "").lower() for line in node.named("gpu") if line.devices}
    for name, kind in node.configured:
        if name != "gpu" or not kind or kind.lower() in with_file:
            continue
        spelled = re.sub(r"(rtx|gtx|tesla|geforce|quadro)(?=[a-z]*[0-9])", r"\1_", kind.lower())
        spelled = re.sub(r"(?<=[0-9]{4})(ti|super)$", r"_\1", spelled)
        if spelled != kind.lower():
            message = f"AutoDetect matches a type within the driver's name, and none holds {shorten(kind)}. {_INVALID}"
            yield Problem("error", None, message, f"Write {shorten(spelled)}, or list the GPUs with File in gres.conf.")
        elif node.autodetect == "nvidia" and re.search(r"[0-9]g\.[0-9]+gb", spelled):
            message = f"{shorten(kind)} is a MIG profile, which AutoDetect=nvidia cannot see. {_INVALID}"
            yield Problem("error", None, message, "Write AutoDetect=nvml, or list each instance with MultipleFiles.")


@functools.lru_cache(256)
def _judge_cores(release: Release, layout: Layout, text: str) -> Problem | None:
    """Judge a line's Cores=. Nodes that differ in other ways mostly share it, so the verdict is cached."""
    cores = parse_cores(text)
    if not cores:
        return None
    size, total = layout.cores_per_socket, layout.sockets * layout.cores_per_socket
    shown = f"Cores={shorten(text)}"
    per_socket = Counter(core // size for core in cores)
    first = min(cores) % total // size * size
    fix = f"Write Cores={first}-{first + size - 1}, or whichever socket the GPU is on; or leave Cores out."
    if not layout.stated:
        fix = "Give the node Sockets, CoresPerSocket and ThreadsPerCore from `slurmd -C`, or leave Cores out."
    strict = release >= Release(24, 11)
    if max(cores) >= total:
        effect = _INVALID if strict else f"Slurm logs an error and ignores it. From 24.11, {_INVALID}"
        message = f"{shown} goes past the node's {total} cores: it takes core numbers, not thread or CPU ids. {effect}"
        return Problem("error" if strict else "warning", None, message, fix)
    if any(count != size for count in per_socket.values()):
        message = f"{shown} is only part of a socket of {size} cores. {'' if strict else 'From 24.11, '}{_INVALID}"
        return Problem("error" if strict else "warning", None, message, fix)
    if 1 < len(per_socket) < layout.sockets and release >= Release(25, 11):
        message = f"{shown} covers {len(per_socket)} of {layout.sockets} sockets, but only one or all pass. {_INVALID}"
        return Problem("error" if layout.stated else "warning", None, message, fix)
    return None


def _as_gres(name: str, lines: list[GresLine]) -> str:
    counts: Counter[str | None] = Counter()
    for line in lines:
        counts[line.type] += len(line.devices) or line.count
    return ",".join(":".join(filter(None, (name, kind, str(count)))) for kind, count in counts.items())
