"""The quadratic bound's pass. Summing out spin i at the point ξ, with λ = tanh(ξ) / ξ, gives

log 2cosh ξ + λ (Σⱼ J_ij² − ξ²) / 2        and        J_jk += λ J_ij J_ik.
"""

import math

import numpy as np

from cumulant.numerics.kernels import FloatRows, Floats, Out, bare_kernel
from cumulant.solving.pausing import Pausing

_BLOCK = 64  # rows between matrix products
_SMALL = 200  # spins that are one block


def layer(rows: FloatRows, points: Floats) -> tuple[float, float, FloatRows]:
    """Sum out spins that share no coupling, at these ξ. Returns the bound, its terms' sizes and what the rest gain."""
    slopes, squares = np.tanh(points) / points, np.einsum("ij,ij->i", rows, rows)
    value = np.logaddexp(points, -points) + slopes * (squares - points**2) / 2
    roots = rows * np.sqrt(slopes)[:, None]
    return float(value.sum()), float((2 * points + 1 + slopes * rows.shape[1] * squares).sum()), roots.T @ roots


def in_turn(rows: FloatRows, least: Floats) -> Pausing[tuple[float, float]]:
    """Sum out all but the last spin, in the upper triangle. Returns the bound and the sizes of its terms.

    The diagonal holds −D, and each ξ is raised from `least` until 1 / λ is the pivot of D − J. With fixed points, the
    error in one would grow in all that follow.
    """
    count = len(least)
    value, magnitude, slope, length = 0.0, 0.0, np.empty(count), _BLOCK if count > _SMALL else _SMALL
    for begin in range(0, count, length):
        end = min(begin + length, count)
        part, size = _sum_out(rows, least, slope, begin, end)
        value, magnitude = value + part, magnitude + size
        if not magnitude < 1e100:
            return math.inf, math.inf
        if end < count:
            rows[end:, end:] += (rows[begin:end, end:].T * slope[begin:end]) @ rows[begin:end, end:]
            yield
    return value, magnitude


@bare_kernel
def _sum_out(rows: Out[FloatRows], least: Floats, slope: Out[Floats], begin: int, end: int) -> tuple[float, float]:
    """Sum out the spins of a block, in the upper triangle. Returns their part of the bound, and its terms' sizes."""
    value, size = 0.0, 0.0
    for spin in range(begin, end):
        row, squares, length = rows[spin, spin + 1 :], 0.0, 0.0
        for k in range(len(row)):
            squares, length = squares + row[k] * row[k], length + abs(row[k])
        point, pivot = least[spin] + 1e-9, -rows[spin, spin]
        if pivot * np.tanh(point) > point:
            point = pivot
            for _ in range(5):  # Newton's method, from above
                mean = np.tanh(point)
                point = max(point - (point - pivot * mean) / (1 - pivot * (1 - mean * mean)), 1e-9)
        slope[spin] = np.tanh(point) / point
        value += point + np.log1p(np.exp(-2 * point)) + slope[spin] * (squares - point * point) / 2
        size += 2 * point + 1 + slope[spin] * length * length
        for later in range(spin + 1, end):
            target, source, scale = rows[later, later:], rows[spin, later:], slope[spin] * rows[spin, later]
            for k in range(len(source) * (scale != 0)):
                target[k] += scale * source[k]
    return value, size
