"""How the value of each of a job's options is read."""

import math
import os
import re
from datetime import timedelta

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import LIMIT

from gpuyard.core import units
from gpuyard.core.options import PathText, absolute
from gpuyard.core.run import Array, Claim, Code, Mount
from gpuyard.core.validate import CHECKPOINT_SIGNALS

# No Slurm can be set to take a higher one.
_LAST_INDEX = 4_000_000
# With so few MiB hardly a job starts, and so many GiB are usual.
_DOUBTFUL_MEMORY = 64


def parse_gpus(given: str | int) -> tuple[str | None, int]:
    text = str(given or 0)
    kind, _, count = text.strip().removeprefix("gpu:").rpartition(":")
    if not (count.isascii() and count.isdigit() and len(count) < 7):
        raise GpuyardError(f'"{text}" is not a number of GPUs. Write 2, or with a type a100:2.')
    return kind or None, int(count)


def parse_mount(text: str) -> Mount:
    source, *rest = text.split(":")
    mode = rest.pop().lower() if rest and rest[-1].lower() in ("ro", "rw") else "rw"
    if not source or len(rest) > 1:
        raise GpuyardError(f'"{text}" is not a mount. Write SOURCE, SOURCE:TARGET or SOURCE:TARGET:ro.')
    return Mount(source, rest[0] if rest else source, mode == "ro")


def absolute_mount(mount: Mount) -> Mount:
    """Start a relative source at the current folder. A target that is the same path follows it."""
    source = absolute(mount.source)
    return Mount(source, source if mount.source == mount.target else mount.target, mount.read_only)


def parse_claim(text: str) -> Claim:
    if not (found := re.fullmatch(r"([^:]+):(/[^:]*)(?::(ro|rw))?", text, re.IGNORECASE)):
        raise GpuyardError(f'"{text}" is not a claim to mount. Write NAME:/PATH or NAME:/PATH:ro.')
    return Claim(found[1], found[2], (found[3] or "").lower() == "ro")


def parse_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise GpuyardError(f'"{name}" is not set here. Write {name}=VALUE.')
    return name, value if equals else os.environ[name]


def parse_snapshot(given: bool | PathText) -> Code | None:
    return Code(absolute("." if given is True else given)) if given else None


def parse_choice(text: str) -> str | None:
    return text.lower() or None


def parse_secret(text: str) -> str:
    if "=" in text:
        name = text.partition("=")[0]
        raise GpuyardError(f"A command line is public. Export {name} in your shell, and give only its name here.")
    return text


def parse_array(given: str | int) -> Array:
    """A bare number is how many tasks there are. All else is sbatch's list of indices."""
    text = str(given)
    if (count := re.fullmatch(r"([0-9]{1,18})(%.*)?", text.strip())) and int(count[1]):
        return parse_indices(f"0-{int(count[1]) - 1}{count[2] or ''}", text)
    if count:
        raise _no_array(text)
    return parse_indices(text)


def parse_indices(text: str, written: str | None = None) -> Array:
    """Read sbatch's --array, in which a bare number is one index."""
    written = written or text
    listed, capped, cap = text.strip().partition("%")
    if capped and not re.fullmatch("0*[1-9][0-9]{0,8}", cap):
        raise _no_array(written)
    numbers: set[int] = set()
    for part in listed.removeprefix("[").removesuffix("]").split(","):
        found = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::(0*[1-9][0-9]{0,8}))?)?", part)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))):
            raise _no_array(written)
        numbers.update(span[: LIMIT + 1])
        if len(numbers) > LIMIT:
            raise GpuyardError(f'The array "{written}" has more tasks than the limit of {LIMIT:,} for a run. Split it.')
    if (last := max(numbers)) > _LAST_INDEX:
        raise GpuyardError(f'The array "{written}" has the index {last:,}, and the limit is {_LAST_INDEX:,}.')
    return Array(len(numbers), int(cap) if cap else None, () if last < len(numbers) else tuple(sorted(numbers)))


def _no_array(text: str) -> GpuyardError:
    return GpuyardError(
        f'"{text}" is not an array. Write 0-9 for ten tasks, 1,3,5 or 1-7:2 for some indices, '
        "and 0-9%2 to run two at once."
    )


def parse_signal(text: str) -> str:
    if (name := text.strip().upper().removeprefix("SIG")) not in CHECKPOINT_SIGNALS:
        raise GpuyardError(f'"{text}" cannot be the checkpoint signal. Choose from: {", ".join(CHECKPOINT_SIGNALS)}.')
    return name


def parse_time(given: str | timedelta) -> int:
    return math.ceil(given.total_seconds()) if isinstance(given, timedelta) else units.seconds(given)


def parse_time_limit(given: str | timedelta) -> int | None:
    """None is no limit, in any of sbatch's spellings."""
    is_none = isinstance(given, str) and re.fullmatch("unlimited|infinite|-1|0+([-:]0+){0,3}", given.strip().lower())
    return None if is_none else parse_time(given)


def is_all_memory(text: str) -> bool:
    return bool(re.fullmatch("0+([kmgt]b?)?", text.strip().lower()))


def parse_disk_size(size: int | str) -> int:
    """In MiB."""
    if str(size).strip().isdecimal():
        raise units.unit_in_doubt(str(size).strip())
    return units.mebibytes(str(size))


def parse_memory(given: str | int) -> int:
    """In MiB. As for sbatch, 0 is all that a node has."""
    if is_all_memory(str(given)):
        return 0
    size = units.mebibytes(str(given))
    if isinstance(given, str) and given.strip().isdigit() and size <= _DOUBTFUL_MEMORY:
        raise units.unit_in_doubt(given.strip())
    return size


def parse_notice(given: str | timedelta) -> int:
    """A bare number is seconds here, as in sbatch's --signal."""
    return parse_time(f"{given.strip()}s" if isinstance(given, str) and given.strip().isdigit() else given)
