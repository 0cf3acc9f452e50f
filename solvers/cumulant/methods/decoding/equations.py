"""Gaussian elimination over GF(2). An equation is a Python integer, with a bit for each of its terms."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from cumulant.numerics.kernels import Ints
from cumulant.solving.pausing import Pausing


def packed(rows: NDArray, places: NDArray, count: int) -> list[int]:
    equations = [0] * count
    for row, place in zip(rows.tolist(), places.tolist(), strict=True):
        equations[row] ^= 1 << place
    return equations


def unpacked(equations: list[int], width: int) -> tuple[Ints, Ints]:
    """The row and place of each term."""
    size = width // 8 + 1
    octets = np.frombuffer(b"".join(each.to_bytes(size, "little") for each in equations), np.uint8)
    used = np.flatnonzero(octets)
    which, bits = np.nonzero(np.unpackbits(octets[used, None], axis=1, bitorder="little"))
    rows, places = np.divmod(used[which], size)
    return rows.astype(np.int32), (8 * places + bits).astype(np.int32)


def eliminated(equations: Iterable[int], least: int) -> Pausing[tuple[dict[int, int], list[int]]]:
    """Equations by their highest terms, which are distinct and from place `least` on, and those with no such term."""
    pivots: dict[int, int] = {}
    rest = []
    for equation in equations:
        while (top := equation.bit_length() - 1) in pivots:
            equation ^= pivots[top]
        if top >= least:
            pivots[top] = equation
        elif equation:
            rest.append(equation)
        yield
    return dict(sorted(pivots.items())), rest


def substituted(pivots: dict[int, int]) -> Pausing[None]:
    """Take each pivot out of the other equations."""
    earlier = 0
    for top in pivots:
        while shared := pivots[top] & earlier:
            pivots[top] ^= pivots[shared.bit_length() - 1]
        earlier |= 1 << top
        yield


def shortest_spans(pivots: dict[int, int], least: int) -> Pausing[list[int]]:
    """Equivalent equations whose lowest terms from `least` on are distinct too: the minimal trellis (Forney, 1988).

    It is never wider than the code's dimension or its dual's.
    """
    by_first: dict[int, int] = {}
    for equation in pivots.values():
        while (first := ((own := equation >> least) & -own).bit_length()) in by_first:
            equation ^= by_first[first]
        by_first[first] = equation
        yield
    return list(by_first.values())
