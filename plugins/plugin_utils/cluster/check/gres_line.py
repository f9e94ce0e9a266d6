"""The rules for one line of gres.conf, whichever node it is for."""

import functools
import re
from collections.abc import Iterator

from ....module_utils.slurm.config import GresLine, parse_count
from ....module_utils.slurm.release import OLDEST, Release
from ....module_utils.slurm.syntax import shorten
from .report import Verdict, nearest

SLURMD_REFUSES = "slurmd refuses to start."
SHARED = ("shard", "mps")
ENV_FLAGS = frozenset({"nvidia_gpu_env", "amd_gpu_env", "intel_gpu_env", "opencl_env"})

_FLAGS = {
    **dict.fromkeys((*sorted(ENV_FLAGS), "no_gpu_env", "countonly", "one_sharing", "all_sharing"), OLDEST),
    "explicit": Release(23, 2),
    "env_uuid": Release(26, 5),
}
_AUTODETECT = {
    **dict.fromkeys(("nvml", "rsmi", "oneapi", "off"), OLDEST),
    "nrt": Release(23, 11),
    "nvidia": Release(24, 11),
    "full": Release(26, 5),
}
_COMMON_DEVICES = ("/dev/kfd", "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")
_CORE_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5})(?::([1-9][0-9]{0,4}))?)?")
_MAX_CORES = 65535
_MAX_LINKS = 1023


def judge_line(gres: GresLine, release: Release) -> Iterator[Verdict]:
    options = gres.options
    if "autodetect" in options and gres.line.key == "name":
        yield "warning", "Slurm ignores AutoDetect on a Name line.", "Give it a line of its own, or put NodeName first."
    elif "autodetect" in options:
        yield from judge_autodetect(options["autodetect"], release)
    if not gres.name:
        if "autodetect" not in options or options.keys() & {"file", "files", "multiplefiles", "count"}:
            yield "error", "This line has no Name, so Slurm ignores the devices on it.", "Add Name=gpu."
        return
    yield from _judge_files(gres)
    yield from _judge_count(gres)
    yield from _judge_flags(gres, release)
    if (text := cores_text(gres)) is not None and parse_cores(text) is None:
        message = f'Cores cannot be "{shorten(text)}": Slurm misreads it or sets the node invalid.'
        yield "error", message, "Write rising ranges of core numbers, such as 0-31."
    if (text := links_text(gres)) is not None:
        if parse_links(text) is None:
            yield (
                "warning",
                "Links is not a list of link counts with exactly one -1. Slurm logs that and ignores it.",
                "Give the number of links to each GPU in PCI order: 0 for none, and -1 for this GPU itself.",
            )
        elif len(gres.devices) > 1:
            yield "warning", "Links describes one GPU, but this line has several.", "Write one line for each GPU."


def judge_autodetect(mode: str, release: Release) -> Iterator[Verdict]:
    known = [name for name, since in _AUTODETECT.items() if since <= release]
    # Slurm looks for each mode anywhere in the value, except "off".
    if mode.lower() == "off" or any(name in mode.lower() for name in known if name != "off"):
        return
    since = _AUTODETECT.get(mode.lower())
    problem = f"needs Slurm {since} or later" if since else "is not a mode"
    message = f"AutoDetect={shorten(mode)} {problem}. slurmd logs an error and detects no GPU."
    yield "error", message, f"Write one of {', '.join(known)}."


def flags_of(gres: GresLine, release: Release) -> frozenset[str]:
    """The flags that Slurm finds, which it does by looking for each anywhere in the value."""
    return _flags_in(gres.options.get("flags", "").lower(), release)


@functools.lru_cache(64)
def _flags_in(text: str, release: Release) -> frozenset[str]:
    return frozenset(flag for flag, since in _FLAGS.items() if since <= release and flag in text)


def cores_text(gres: GresLine) -> str | None:
    return gres.options.get("cores", gres.options.get("cpus"))


def links_text(gres: GresLine) -> str | None:
    return gres.options.get("link", gres.options.get("links"))


@functools.lru_cache(64)
def parse_cores(text: str) -> frozenset[int] | None:
    cores: set[int] = set()
    room = 2 * _MAX_CORES
    for piece in set(text.strip("[]").split(",")) - {""}:
        match = _CORE_RANGE.fullmatch(piece.strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            return None
        span = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        room -= len(span)
        if room < 0:
            return None
        cores.update(span)
    return frozenset(cores)


@functools.lru_cache(256)
def parse_links(text: str) -> tuple[int, ...] | None:
    pieces = [piece for piece in text.split(",") if piece]
    if not all(re.fullmatch(r"-[12]|[0-9]{1,4}", piece) for piece in pieces):
        return None
    links = tuple(map(int, pieces))
    return links if links.count(-1) == 1 and max(links) <= _MAX_LINKS else None


def _judge_files(gres: GresLine) -> Iterator[Verdict]:
    multiple = "multiplefiles" in gres.options
    if multiple and gres.options.keys() & {"file", "files"}:
        yield "error", f"File and MultipleFiles are on one line. {SLURMD_REFUSES}", "Keep one."
    elif multiple and len(gres.devices[0]) == 1:
        yield "error", f"MultipleFiles has only one file. {SLURMD_REFUSES}", "Write File instead."
    for path in (path for device in gres.devices for path in device):
        if not path.startswith("/") or "*" in path or "?" in path:
            message = f"{shorten(path)} is not a full path without wildcards, so it is not found. {SLURMD_REFUSES}"
            yield "error", message, "Write the devices out or as a range, such as /dev/nvidia[0-3]."
            break
        if gres.name == "gpu" and not multiple and path in _COMMON_DEVICES:
            yield (
                "error",
                f"{path} serves every GPU. As a File it counts as a GPU, and jobs on the others are refused it.",
                "List only each GPU's own device: /dev/nvidiaN or /dev/dri/renderDN.",
            )


def _judge_count(gres: GresLine) -> Iterator[Verdict]:
    text = gres.options.get("count")
    if text and parse_count(text) is None:
        message = f'Count cannot be "{shorten(text)}". {SLURMD_REFUSES}'
        yield "error", message, "Write a whole number, which may end in K, M, G, T or P."
    elif gres.devices and gres.count != len(gres.devices) and gres.name not in SHARED:
        message = f"Count={gres.count}, but the line has files for {len(gres.devices)}. {SLURMD_REFUSES}"
        yield "error", message, "Remove Count: Slurm counts the files."


def _judge_flags(gres: GresLine, release: Release) -> Iterator[Verdict]:
    flags = flags_of(gres, release)
    for item in gres.options.get("flags", "").split(","):
        if item and not any(flag in item.lower() for flag in flags):
            since = _FLAGS.get(item.lower())
            problem = f"needs Slurm {since} or later" if since else "is unknown"
            close = None if since else nearest(item, _FLAGS)
            message = f"The flag {shorten(item)} {problem}. Slurm ignores it without a word."
            yield "warning", message, f"Did you mean {close}?" if close else "Remove it."
    if "no_gpu_env" in flags and flags & ENV_FLAGS:
        yield "error", f"Flags has no_gpu_env beside another env flag. {SLURMD_REFUSES}", "Keep one of the two."
