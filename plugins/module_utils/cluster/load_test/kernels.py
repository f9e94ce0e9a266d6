"""The PTX for each generation of NVIDIA's cards, and the data that its kernels take.

ptx/exercise.ptx has run on an H100. Leave it as it is, unless you can run the change there.
"""

from __future__ import annotations

import pkgutil
import random
import struct
from collections.abc import Callable
from typing import NamedTuple

THREADS = 256
WARP = 32
# 64 * ROUNDS stays below 2**24, so that a float holds every sum exactly.
ROUNDS = 2**16
HEAT_ROUNDS = 2**17
# The oldest compute capability that heat.ptx serves.
HEAT_NEEDS = 70


class Kernels(NamedTuple):
    # Holds fill, check and multiply.
    ptx: bytes
    # What multiply takes, from a seed and an error to plant in the answer.
    data: Callable[[int, int], bytes]
    # The floating-point operations of one warp in one round of multiply.
    operations: int


def for_capability(capability: int) -> Kernels:
    """`capability` is 90 for a card of compute capability 9.0."""
    if capability >= 80:
        return Kernels(source("exercise"), _fragments, 4 * 2 * 16 * 8 * 16)
    if capability >= 70:
        return Kernels(_with_memory_kernels("volta"), _matrices, 2 * 2 * 16 * 16 * 16)
    return Kernels(_with_memory_kernels("maxwell"), _factors, 8 * 2 * WARP)


def source(name: str) -> bytes:
    return pkgutil.get_data(__name__, f"ptx/{name}.ptx") or b""


def random_halves() -> bytes:
    """Return the four matrices that heat takes."""
    pick = random.Random(0).uniform
    return struct.pack("1024e", *(pick(-1, 1) for _ in range(1024)))


def _with_memory_kernels(name: str) -> bytes:
    """Add fill and check, which need no more than any card has."""
    text = source("exercise")
    return source(name) + text[text.index(b".visible .entry fill") : text.index(b".visible .entry multiply")]


def _fragments(seed: int, error: int) -> bytes:
    """Return each lane's share of A, B and ROUNDS * A x B, in the layout of mma.m16n8k16."""
    pick = random.Random(seed).randint
    a = [[pick(-2, 2) for _ in range(16)] for _ in range(16)]
    b = [[pick(-2, 2) for _ in range(8)] for _ in range(16)]
    data = b""
    for lane in range(WARP):
        group, at = lane // 4, lane % 4 * 2
        data += struct.pack("8e", *(a[group + r][at + c + i] for c in (0, 8) for r in (0, 8) for i in (0, 1)))
        data += struct.pack("4e8x", *(b[at + r + i][group] for r in (0, 8) for i in (0, 1)))
        sums = [sum(a[group + r][k] * b[k][at + i] for k in range(16)) for r in (0, 8) for i in (0, 1)]
        data += struct.pack("4f", *(ROUNDS * each + error for each in sums))
    return data


def _matrices(seed: int, error: int) -> bytes:
    """Return A by rows, B by columns, and ROUNDS * A x B by rows."""
    pick = random.Random(seed).randint
    rows, columns = ([[pick(-2, 2) for _ in range(16)] for _ in range(16)] for _ in range(2))
    sums = [sum(row[k] * column[k] for k in range(16)) for row in rows for column in columns]
    factors = struct.pack("512e", *(value for line in rows + columns for value in line))
    return factors + struct.pack("256f", *(ROUNDS * each + error for each in sums))


def _factors(seed: int, error: int) -> bytes:
    """Return two factors for each lane, and ROUNDS times their product."""
    pick = random.Random(seed).randint
    pairs = [(pick(1, 8), pick(-8, 8)) for _ in range(WARP)]
    return b"".join(struct.pack("3f4x", a, b, ROUNDS * a * b + error) for a, b in pairs)
