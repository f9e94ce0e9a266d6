"""Numbers, booleans and times, as Slurm reads them."""

import functools
import re

from ....module_utils.common.durations import slurm_seconds

_INTEGER = re.compile(r"\s*([-+]?)(?:0x([0-9a-f]{1,30})|(0[0-7]{0,30})|([1-9][0-9]{0,30}))(k?)", re.I | re.ASCII)
_FLOAT = re.compile(r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)", re.I | re.ASCII)
_LEADING_NUMBER = re.compile(r"\s*([-+]?)0*([0-9]{1,30})", re.ASCII)
_BOOLEANS = {**dict.fromkeys(("yes", "up", "true", "1"), True), **dict.fromkeys(("no", "down", "false", "0"), False)}

TIME_FIX = "Write minutes, hours:minutes:seconds or days-hours:minutes:seconds, up to 24,855 days; or INFINITE."
SUSPEND_FIX = "Write seconds, or INFINITE."
INFINITE = -1


@functools.lru_cache(256)
def integer(text: str, bits: int = 64) -> int | None:
    """Read an unsigned number as C does, where a leading 0 means octal. Return None if Slurm would refuse it."""
    if text.lower() in ("unlimited", "infinite"):
        return (1 << bits) - 1
    match = _INTEGER.fullmatch(text)
    if not match or match[1] == "-" or (match[5] and bits == 16):
        return None
    number = int(match[2], 16) if match[2] else int(match[3], 8) if match[3] else int(match[4])
    number *= 1024 if match[5] else 1
    return None if number >> bits else number


def boolean(text: str) -> bool | None:
    return _BOOLEANS.get(text.lower())


def leading_number(text: str) -> int:
    """Read as C's atoi does: the digits at the start, or 0."""
    match = _LEADING_NUMBER.match(text)
    return int(match[1] + match[2]) if match else 0


def seconds(text: str) -> int | None:
    """Read a time as Slurm does, into a signed 32-bit number that overflows. Return None if it is no time."""
    if text.lower() in ("-1", "infinite", "unlimited"):
        return INFINITE
    total = slurm_seconds(text)
    # Slurm also reads "5-" and "-5" as days.
    if total is None and (days := re.fullmatch(r"(-?[0-9]{1,18})-?", text)):
        total = int(days[1]) * 86400
    return None if total is None else (total + 2**31) % 2**32 - 2**31


def is_time(text: str) -> bool:
    """Is it a length of time, or INFINITE?"""
    total = seconds(text)
    return total is not None and total >= INFINITE


def is_suspend_time(text: str) -> bool:
    """Slurm reads any word as 0, and refuses only a number that does not fit in 32 bits without a sign."""
    return text == "-1" or 0 <= leading_number(text) < 2**32


def expectation(kind: str, text: str) -> str | None:
    """Say what a key of this kind needs, unless `text` is just that."""
    if kind == "boolean":
        return "yes or no" if boolean(text) is None else None
    if kind == "float":
        valid = _FLOAT.fullmatch(text) or text.lower() in ("unlimited", "infinite", "")
        return None if valid else "a number with no unit, such as 95 or 97.5"
    if kind.startswith("uint") and text and integer(text, int(kind[4:])) is None:
        limit = "" if kind == "uint64" else f" from 0 to {2 ** int(kind[4:]) - 1}"
        return f"a whole number{limit}, with no unit and no leading zero"
    return None
