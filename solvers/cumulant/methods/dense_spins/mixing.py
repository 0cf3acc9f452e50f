"""The best points ξ for the quadratic bound at any temperature, from the problem that is dual to it.

The spins' correlations are V Vᵀ, for a triangular V with unit rows. Its diagonal sech ξ is the deviation that a spin
has left given those summed out after it, and that caps the spin's entropy. So

    log Z ≤ max over V of tr(J V Vᵀ) / 2 + Σ H((1 + tanh ξ) / 2),

which in the cold is the semidefinite relaxation. One row at a time has a closed form, as in the mixing method (Wang,
Chang and Kolter, 2017). With g the row of J V left of the diagonal, and b the entry on it,

    |g| = ξ + |b| sinh ξ,    the row is (g tanh ξ / |g|, ± sech ξ),    and its multiplier is D = |g| / tanh ξ.

The quadratic bound's pass is then a Cholesky factorisation of D − J, with the pivots ξ / tanh ξ.
"""

import numpy as np
from scipy.special import entr

from cumulant.numerics.kernels import FloatRows, Floats, Out, SingleRows, bare_kernel, inner
from cumulant.solving.pausing import Pausing

_BLOCK = 64  # rows between matrix products
_PRODUCTS_A_STEP = 500_000_000
_OVERSHOOT = 1.6  # of each step: faster up to a point, and unstable at 2


class Mixing:
    """Its own order is the reverse of the couplings', so the constant spin comes first and the layer last."""

    def __init__(self, couplings: FloatRows, start: SingleRows) -> None:
        """`couplings` has no columns for the layer. `start` is the others' V, which may have only its first columns."""
        self._couplings, self.sweeps, self._energy = couplings[::-1, ::-1].astype(np.float32), 0, 0.0
        (count, self._core), width = couplings.shape, start.shape[1]
        self._rows = np.concatenate([start, np.zeros((count - self._core, width), np.float32)])
        self._points, self._multipliers = np.zeros(count), np.zeros(count)
        self._blocks = [*_cut(self._core, count, _PRODUCTS_A_STEP // start.size + 1), *_cut(1, self._core, _BLOCK)]

    @property
    def points(self) -> Floats:
        return self._points[:0:-1].copy()

    @property
    def multipliers(self) -> Floats:
        return self._multipliers[:0:-1].copy()

    @property
    def value(self) -> float:
        """About that of V. No quadratic bound is lower."""
        means = np.tanh(self._points[1:])
        return self._energy + float((entr((1 + means) / 2) + entr((1 - means) / 2)).sum())

    def branching(self) -> tuple[int, SingleRows] | None:
        """The spin outside the layer with the most energy at stake, counted from the end, and V without it."""
        if self._core < 2:
            return None
        rows = self._rows[: self._core]
        spin = 1 + int((self._multipliers[1 : self._core] * (1 - rows[1:, 0] ** 2)).argmax())
        rows = np.delete(rows, spin, axis=0)
        rows = np.delete(rows, spin, axis=1) if spin < rows.shape[1] else rows
        return spin, np.ascontiguousarray(rows)

    def sweep(self) -> Pausing[None]:
        self.sweeps, self._energy, couplings, rows = self.sweeps + 1, 0.0, self._couplings, self._rows
        for begin, end in self._blocks:
            if begin < self._core:
                pulls = couplings[:, begin:end].T @ rows[:, :end]
            else:
                pulls = couplings[begin:end] @ rows[: self._core]
            step = _OVERSHOOT if self.sweeps > 1 else 1.0
            self._energy += _update(couplings, rows, pulls, begin, step, self._points, self._multipliers)
            yield
        self._energy += float(couplings[:, 0] @ rows[:, 0]) / 2


def _cut(begin: int, end: int, length: int) -> list[tuple[int, int]]:
    return [(first, min(first + length, end)) for first in range(begin, end, length)]


@inner
def _point(length: float, own: float) -> float:
    """The ξ of length = ξ + own · sinh ξ, by Newton's method from above."""
    point = min(length, np.arcsinh(length / own))
    for _ in range(4):
        point -= (point + own * np.sinh(point) - length) / (1 + own * np.cosh(point))
    return point


@bare_kernel
def _update(
    couplings: SingleRows, rows: Out[SingleRows], pulls: Out[SingleRows], begin: int, step: float,
    points: Out[Floats], multipliers: Out[Floats],
) -> float:  # fmt: skip
    """Move a block's rows in turn, given theirs of J V. Returns their part of the energy as it was."""
    energy = 0.0
    for spin in range(begin, begin + len(pulls)):
        pull, row, left = pulls[spin - begin, : spin + 1], rows[spin], min(spin, pulls.shape[1])
        squares, own = 1e-24, pull[spin] if spin < len(pull) else 0.0
        for k in range(len(pull)):
            energy += pull[k] * row[k] / 2
        for k in range(left):
            squares += pull[k] * pull[k]
        points[spin] = _point(np.sqrt(squares), abs(own)) if own else np.sqrt(squares)
        mean = np.tanh(points[spin])
        multipliers[spin], scale, squares = np.sqrt(squares) / mean, mean / np.sqrt(squares), 0.0
        for k in range(left):
            pull[k] = row[k] + step * (scale * pull[k] - row[k])
            squares += pull[k] * pull[k]
        if spin < len(pull):
            pull[spin] = row[spin] + step * (np.copysign(np.sqrt(1 - mean * mean), own) - row[spin])
            scale = 1 / np.sqrt(squares + pull[spin] * pull[spin] + 1e-30)
        else:
            scale = mean / np.sqrt(squares + 1e-30)
        for k in range(len(pull)):
            row[k], pull[k] = scale * pull[k], scale * pull[k] - row[k]
        for later in range(spin + 1, min(begin + len(pulls), couplings.shape[1])):
            target, coupling = pulls[later - begin], couplings[spin, later]
            for k in range(len(pull) * (coupling != 0)):
                target[k] += coupling * pull[k]
    return energy
