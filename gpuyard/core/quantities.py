"""Kubernetes's quantities, such as 500m, 1.5Gi and 2e3. Pure."""

import re
from fractions import Fraction

_UNITS = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_NUMBER = r"[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}"
_QUANTITY = re.compile(rf"\+?({_NUMBER})(?:([KMGTPE]i|[numkMGTPE]?)|[eE]([-+]?[0-9]{{1,2}}))")
_ATTEMPT = re.compile(rf"({_NUMBER}) ?([a-z]{{0,20}})")
_BYTES = re.compile(r"(?:([kmgtpe])(i?))?(?:b|bytes?)?")
_LARGEST = 2**63 - 1


def parse(text: str) -> Fraction | None:
    """Return the amount, or None for what is no quantity, is negative, or is more than Kubernetes can count."""
    if not (found := _QUANTITY.fullmatch(text)):
        return None
    amount = Fraction(found[1]) * (Fraction(10) ** int(found[3]) if found[3] else _UNITS[found[2]])
    return amount if amount <= _LARGEST else None


def meant(text: str, is_bytes: bool) -> str | None:
    """Return the quantity that a slip such as 2cores or 4GiB stands for, where that is plain."""
    # 1,5 has a decimal comma, while 1,500 may have either kind.
    found = _ATTEMPT.fullmatch(re.sub(r",(?=[0-9]{1,2}(?![0-9]))", ".", text.lower()))
    if not found:
        return None
    number, unit = found.groups()
    if not is_bytes:
        milli = re.fullmatch(r"m|(?:m|milli)(?:core|cpu)s?", unit)
        whole = re.fullmatch(r"|c|x|v?(?:core|cpu|gpu)s?", unit)
        guess = f"{number}m" if milli else number if whole else ""
    elif prefix := _BYTES.fullmatch(unit):
        guess = number + ((prefix[1] or "").upper() + (prefix[2] or ""))
        guess = guess.replace("K", "k") if guess.endswith("K") else guess
    else:
        return None
    return guess if parse(guess) is not None else None
