"""The full sum, over the sets of columns that the first rows take. Every term is positive, so nothing cancels.

    F(S) = Σ_{j ∈ S} A[|S| − 1, j] F(S − j)        B(S) = Σ_{j ∉ S} A[|S|, j] B(S + j)

F(∅) = 1, and B(S) is the product of the other columns' weights for staying free once every row has one.
"""

import numpy as np

from cumulant.numerics.kernels import FloatRows, Floats, Out, bare_kernel, inlined, u
from cumulant.solving.pausing import Pausing

_SETS_A_STEP = 1 << 19


def sum_over_subsets(matrix: FloatRows, free: Floats, wants_beliefs: bool) -> Pausing[tuple[float, FloatRows]]:
    """Z, and its derivative by each entry."""
    count = 1 << len(free)
    chunks = [(begin, min(begin + _SETS_A_STEP, count)) for begin in range(0, count, _SETS_A_STEP)]
    later, earlier, slopes = np.zeros(count), np.zeros(count if wants_beliefs else 1), np.zeros_like(matrix)
    for begin, end in reversed(chunks):
        _backward(matrix, free, later, begin, end)
        yield
    earlier[0] = 1.0
    for begin, end in chunks if wants_beliefs else ():
        _forward(matrix, later, earlier, slopes, begin, end)
        yield
    return float(later[0]), slopes


@inlined
def _count(bits: int) -> int:
    count = 0
    while bits:
        bits, count = bits & (bits - 1), count + 1
    return count


@bare_kernel
def _backward(matrix: FloatRows, free: Floats, later: Out[Floats], begin: int, end: int) -> None:
    for taken in range(end - 1, begin - 1, -1):
        row, rest = _count(taken), (len(later) - 1) & ~taken
        total = 1.0 if row == len(matrix) else 0.0
        while rest and row <= len(matrix):
            bit = rest & -rest
            column, rest = u(_count(bit - 1)), rest ^ bit
            total = (
                total * free[column] if row == len(matrix) else total + matrix[u(row), column] * later[u(taken | bit)]
            )
        later[taken] = total


@bare_kernel
def _forward(
    matrix: FloatRows, later: Floats, earlier: Out[Floats], slopes: Out[FloatRows], begin: int, end: int
) -> None:
    for taken in range(begin, end):
        row, rest, weight = _count(taken), (len(later) - 1) & ~taken, earlier[taken]
        while rest and weight > 0 and row < len(matrix):
            bit = rest & -rest
            column, rest = u(_count(bit - 1)), rest ^ bit
            earlier[u(taken | bit)] += matrix[u(row), column] * weight
            slopes[u(row), column] += weight * later[u(taken | bit)]
