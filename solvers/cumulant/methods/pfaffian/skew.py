"""The Pfaffian of a sparse skew matrix K, with a proved bound on its rounding.

The factorisation is exact for some K + E, and it bounds the sum e of E's entries' sizes. If K's least singular value is
σ, then |log Pf(K + E) − log Pf K| ≤ ½ e / (σ − e). A second factorisation proves a σ: K has the eigenvalues ±iσₖ, so
K + εI has no singular value below ε, and det K / det(K + εI) = Π σₖ² / (σₖ² + ε²) is at most (σ / ε)².
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from cumulant.methods.pfaffian import blocks, double_double
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats
from cumulant.numerics.rounding import EPSILON
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing

_BLOCK_PRODUCT = 0.3 * costs.GATHERED_ENTRY
_LONG_COST = 5  # of double-doubles over doubles
_PRODUCTS_A_STEP = 1.5e6
_UNDERFLOW = 1e-200  # more than all that it can have lost
_VAST = 1e100
_SHIFT = 0.25  # ε times the size of K⁻¹: a larger ε proves a larger σ, until many singular values lie below it
_LEAST_SHIFT = 20  # ε over e
_NUDGE = 16  # roundings, so that nearly every entry changes
_HARMLESS = 1e-10  # a rounding times the square of the factor's largest entry, which is about what inverting can lose


class Pfaffian(NamedTuple):
    sign: float
    log: float
    rounding: float  # of `log`
    slopes: Floats  # for each entry given, its value times the derivative of log Pf by it
    shift: float  # a good ε
    residual: float  # e
    noise: Floats  # how far `slopes` move if they are rounded in another way


class Skew:
    """Matrices with entries at [rows, columns] and their negatives opposite. The pivots are the pairs 2k, 2k + 1."""

    def __init__(self, rows: NDArray, columns: NDArray) -> None:
        pairs = int(max(rows.max(), columns.max())) // 2 + 1
        # SuperLU orders a Laplacian by minimum degree, and as nothing cancels there, its factor has all the fill.
        links = sparse.coo_array((np.ones(len(rows)), (rows >> 1, columns >> 1)), (pairs, pairs))
        laplacian = sparse.csgraph.laplacian(links + links.T) + 1e-6 * sparse.eye_array(pairs)
        found = splu(laplacian.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        lower, position = sparse.csc_array(found.L).sorted_indices(), found.perm_c.astype(np.int64)
        start, row = lower.indptr.astype(np.int64), lower.indices.astype(np.int32)
        column, (row_start, place) = ragged.row_of(start), ragged.group_by(row, pairs)
        self._pattern = blocks.Pattern(start, row, row_start, column[place], place.astype(np.int64), False)
        rows, columns = (2 * position[each >> 1] + (each & 1) for each in (rows, columns))
        self._signs, high, low = np.sign(rows - columns), np.maximum(rows, columns), np.minimum(rows, columns)
        self._places = 8 * np.searchsorted(column * np.int64(pairs) + row, (low >> 1) * pairs + (high >> 1))
        self._places += 2 * (high & 1) + (low & 1)
        products = np.cumsum(np.bincount(row, start[column + 1] - np.arange(len(row)) + 4))
        cuts = np.unique([0, *np.searchsorted(products, np.arange(0, products[-1], _PRODUCTS_A_STEP)), pairs]).tolist()
        self._chunks = list(itertools.pairwise(cuts))
        self._products, self.memory = float(products[-1]), 230.0 * len(row)

    def use_double_doubles(self, is_long: bool) -> None:
        self._pattern = self._pattern._replace(is_long=is_long)

    @property
    def _epsilon(self) -> float:
        return double_double.EPSILON if self._pattern.is_long else EPSILON

    @property
    def seconds(self) -> float:
        """For a Pfaffian and its proof."""
        return 5 * _BLOCK_PRODUCT * self._products * (_LONG_COST if self._pattern.is_long else 1)

    def pfaffian(self, values: Floats) -> Pausing[Pfaffian | None]:
        """None if the factorisation breaks down."""
        factor, pivots, residual = yield from self._factorise(values, 0.0)
        other = self._nudged(factor) if np.abs(factor).max() > math.sqrt(_HARMLESS / self._epsilon) else factor
        work, place = np.empty(8 * len(pivots)), np.zeros(len(pivots), np.int64)
        for each in (factor,) if other is factor else (factor, other):
            for begin, end in reversed(self._chunks):
                blocks.invert(self._pattern, each, begin, end, work, place)
                yield
            if not (np.abs(each).max() < _VAST and residual < _VAST):
                return None
        shift = max(_SHIFT / float(np.linalg.norm(factor)), _LEAST_SHIFT * residual)
        logs, slopes = np.log(np.abs(pivots[:, 1])), -self._signs * values * factor[self._places]
        sign, noise = float(np.sign(pivots[:, 1]).prod()), slopes + self._signs * values * other[self._places]
        return Pfaffian(sign, math.fsum(logs), _rounding(logs), slopes, shift, residual, noise)

    def _nudged(self, factor: Floats) -> Floats:
        """A copy with other last digits. A small pivot can spoil the inverse in a way that no node's sum shows."""
        copy = factor.reshape(-1, 2, 4).copy()
        with np.errstate(invalid="ignore"):  # a factor that has overflowed is refused later
            copy[:, int(self._pattern.is_long)] += (
                self._epsilon * copy[:, 0] * np.random.default_rng(0).uniform(-_NUDGE, _NUDGE, (len(copy), 4))
            )
        return copy.ravel()

    def radius(self, values: Floats, found: Pfaffian) -> Pausing[float]:
        """The log of a bound on |Pf K − what was found|."""
        if not found.residual < found.shift < 1:
            return math.inf
        _, pivots, residual = yield from self._factorise(values, found.shift)
        if not residual < found.shift / 2:
            return math.inf
        straight, crossed = pivots[:, 0] * pivots[:, 3], pivots[:, 1] * pivots[:, 2]
        logs = np.log(np.abs(straight - crossed) + 2 * EPSILON * (np.abs(straight) + np.abs(crossed)))
        ceiling = (math.fsum(logs) + _rounding(logs) + residual / found.shift) / 2  # of |Pf K|
        share = found.residual / found.shift
        least = found.shift * (math.exp(min(found.log - found.rounding - ceiling - share / 2, 0.0)) - share)
        loose = float(np.logaddexp(ceiling, found.log))
        if not least > 2 * found.residual:
            return loose
        drift = found.residual / (least - found.residual) / 2 + found.rounding
        return min(loose, found.log + math.log(math.expm1(drift)))

    def _factorise(self, values: Floats, shift: float) -> Pausing[tuple[Floats, NDArray, float]]:
        """The factors of K + shift · I, their pivots, and e."""
        pattern, diagonal = self._pattern, self._pattern.start[:-1]
        factors = np.empty((2 if shift else 1, len(pattern.row), 8))
        factors[0] = np.bincount(self._places, self._signs * values, factors[0].size).reshape(-1, 8)
        factors[0, diagonal, 1] = -factors[0, diagonal, 2]
        factors[1:] = -factors[0]
        factors[:, diagonal, 0] = factors[:, diagonal, 3] = shift
        work, sizes, missed = np.empty(8 * len(diagonal)), np.empty((len(factors), len(diagonal), 2)), 0.0
        for begin, end in self._chunks:
            missed += blocks.factorise(pattern, factors.ravel(), not shift, begin, end, work, sizes.ravel())
            yield
        # An entry of column j sums two products for each block of row j, each of which is a term of |L| |D| |Uᵀ|.
        roundings, pivots = 2.0 * np.diff(pattern.row_start) + 4, factors[0, diagonal, :4]
        most = np.maximum.reduceat(roundings[pattern.row], diagonal)
        products = np.einsum("k,ka,kab,kb->", most, sizes[0], np.abs(pivots).reshape(-1, 2, 2), sizes[-1])
        given = 2 * (np.abs(values) @ roundings[pattern.row[self._places >> 3]]) + 2 * shift * roundings.sum()
        return factors.ravel(), pivots, float(self._epsilon * (products + given) + 4 * missed + _UNDERFLOW)


def _rounding(logs: Floats) -> float:
    """Of a sum of logarithms of rounded numbers."""
    return 2 * EPSILON * float(np.abs(logs).sum() + len(logs))
