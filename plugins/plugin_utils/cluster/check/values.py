"""Numbers, booleans and times, as Slurm reads them."""

import re

_INTEGER = re.compile(r"\s*([-+]?)(?:0x([0-9a-f]{1,30})|(0[0-7]{0,30})|([1-9][0-9]{0,30}))(k?)", re.I | re.ASCII)
_FLOAT = re.compile(r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)", re.I | re.ASCII)
_TIME = re.compile(r"-1|infinite|unlimited|[0-9]+-|-[0-9]+|(?:[0-9]+-)?[0-9]+(?::[0-9]+){0,2}", re.I | re.ASCII)
_BOOLEANS = {**dict.fromkeys(("yes", "up", "true", "1"), True), **dict.fromkeys(("no", "down", "false", "0"), False)}

TIME_FIX = "Write minutes, hours:minutes:seconds, days-hours:minutes:seconds or INFINITE."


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


def is_time(text: str) -> bool:
    return bool(_TIME.fullmatch(text))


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
