"""A sparse matrix of 2 × 2 blocks as A = L D Uᵀ, with no pivoting, and the entries of its inverse on that pattern.

    column j of L D = column j of A − Σ_k (column k of L) D_k U_jkᵀ      over the k < j in row j

U follows from Aᵀ in the same way, and a skew A has U = L. A factor keeps D, or Dᵀ, in place of its unit diagonal.
"""

from functools import partial
from typing import NamedTuple

from cumulant.methods.pfaffian.double_double import (
    NOTHING,
    ZERO,
    Block,
    add_times,
    get,
    inverse,
    minus,
    negated,
    put,
    size,
    transposed,
)  # fmt: skip
from cumulant.numerics.kernels import Floats, Ints, Longs, Out, i64, inlined, kernel, u

_LEAST_PIVOT = 1e-60  # stands in for 0


class Pattern(NamedTuple):
    """Of the lower triangle, with its fill. Each column's rows are in order, so the diagonal is first."""

    start: Longs
    row: Ints
    row_start: Longs
    column: Ints  # by rows
    place: Longs  # by rows: where the block is among the columns'
    is_long: bool  # whether to work in double-doubles


@inlined
def _update(pattern: Pattern, own: Floats, other: Floats, j: int, work: Floats) -> None:
    """Column j of L D, into `work` by row."""
    for at in range(pattern.start[j], pattern.start[j + 1]):
        put(work, i64(pattern.row[at]), get(own, at))
    for item in range(pattern.row_start[j], pattern.row_start[j + 1] - 1):
        k, first = pattern.column[item], pattern.place[item]
        scale = add_times(ZERO, negated(get(own, pattern.start[k])), transposed(get(other, first)), pattern.is_long)
        for at in range(first, pattern.start[k + 1]):
            i = i64(pattern.row[u(at)])
            put(work, i, add_times(get(work, i), get(own, at), scale, pattern.is_long))


@inlined
def _divide(pattern: Pattern, own: Floats, j: int, pivot: Block, work: Floats, sizes: Floats) -> float:
    """Finish column j. `sizes` gets the sums of |L| in its two halves. Returns the size of what the division missed."""
    reciprocal, missed, left, right = inverse(pivot, pattern.is_long), 0.0, 1.0, 1.0
    put(own, pattern.start[j], pivot)
    for at in range(pattern.start[j] + 1, pattern.start[j + 1]):
        whole = get(work, i64(pattern.row[at]))
        part = add_times(ZERO, whole, reciprocal, pattern.is_long)
        put(own, at, part)
        missed += size(add_times(whole, part, negated(pivot), pattern.is_long))
        left, right = left + abs(part[0][0]) + abs(part[2][0]), right + abs(part[1][0]) + abs(part[3][0])
    sizes[2 * j], sizes[2 * j + 1] = left, right
    return missed


@partial(kernel, _nrt=False)
def factorise(
    pattern: Pattern, factors: Out[Floats], is_skew: bool, begin: int, end: int, work: Out[Floats], sizes: Out[Floats]
) -> float:
    """Turn columns of A, and after them those of Aᵀ unless it is skew, into L and U.

    Returns the sum of what the divisions and pivots missed. `sizes` gets the column sums of |L|, and then of |U|.
    """
    missed, half = 0.0, 0 if is_skew else len(factors) // 2
    for j in range(begin, end):
        for side in range(1 if is_skew else 2):
            own, other = factors[side * half :], factors[(1 - side) * half :]
            _update(pattern, own, other, j, work)
            pivot = transposed(get(other, pattern.start[j])) if side else get(work, j)
            if is_skew:  # the other three entries were only rounding away from these
                is_zero = abs(pivot[1][0]) < _LEAST_PIVOT
                value, missed = (_LEAST_PIVOT, 0.0) if is_zero else pivot[1], missed + 2 * _LEAST_PIVOT * is_zero
                pivot = NOTHING, value, minus(value), NOTHING
            missed += _divide(pattern, own, j, pivot, work, sizes[side * len(sizes) // 2 :])
    return missed


@partial(kernel, _nrt=False)
def invert(pattern: Pattern, values: Out[Floats], begin: int, end: int, work: Out[Floats], place: Out[Longs]) -> None:
    """Turn the columns `end` to `begin` of a skew matrix's factor into those of its inverse Z, by Takahashi's

        Z_ij = −Σ_k Z_ik L_kj        Z_jj = D_j⁻¹ − Σ_k L_kjᵀ Z_kj        over the i, k > j in column j.

    `place` is 0 between calls.
    """
    for j in range(end - 1, begin - 1, -1):
        first, last, is_long = pattern.start[j], pattern.start[j + 1], pattern.is_long
        for at in range(first + 1, last):
            place[pattern.row[at]] = at
            put(work, at - first, ZERO)
        for at in range(first + 1, last):
            k, factor = pattern.row[at], negated(get(values, at))
            total = add_times(get(work, at - first), get(values, pattern.start[k]), factor, is_long)
            for known in range(pattern.start[k] + 1, pattern.start[k + 1]):
                other = place[u(pattern.row[u(known)])]
                if other:
                    entry = get(values, known)
                    put(work, other - first, add_times(get(work, other - first), entry, factor, is_long))
                    total = add_times(total, transposed(entry), get(values, other), is_long)
            put(work, at - first, total)
        own = inverse(get(values, first), is_long)
        for at in range(first + 1, last):
            own = add_times(own, negated(transposed(get(values, at))), get(work, at - first), is_long)
            put(values, at, get(work, at - first))
            place[pattern.row[at]] = 0
        put(values, first, (NOTHING, own[1], minus(own[1]), NOTHING))
